from PIL import Image

from tests.fake_data import write_celeba

CONFIG = "celeba_bfr"
ESSENTIAL = "celeba/img_align_celeba/000001.jpg"


def write(root):
    write_celeba(root / "celeba")
    return {"data.image_size": 8}


def change_test(root):
    Image.new("RGB", (16, 20), "lime").save(root / "celeba/img_align_celeba/000003.jpg")
