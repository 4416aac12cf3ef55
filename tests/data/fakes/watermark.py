from PIL import Image

from tests.fake_data import CLASSES, write_imagenet

CONFIG = "watermark_bfr"
ESSENTIAL = f"imagenet/train/{CLASSES[0]}/{CLASSES[0]}_0.png"


def write(root):
    write_imagenet(root / "imagenet")
    return {"data.image_size": 8}


def change_test(root):
    Image.new("RGB", (10, 12), "lime").save(next(root.glob("imagenet/val/*/*.png")))
