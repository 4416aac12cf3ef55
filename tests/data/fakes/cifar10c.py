import numpy as np

CONFIG = "cifar10c_did"
ESSENTIAL = "cifar-10-batches-bin/data_batch_3.bin"


def write_batch(path, size, seed):
    """Returns the images [size, 32, 32, 3] and their labels."""
    images = np.random.default_rng(seed).integers(0, 256, (size, 32, 32, 3), np.uint8)
    labels = np.arange(size) % 10
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for image, label in zip(images, labels, strict=True):
            file.write(bytes([label]) + b"".join(image[..., c].tobytes() for c in range(3)))
    return images, labels


def write(root, size=20):
    for number in range(1, 6):
        write_batch(root / f"cifar-10-batches-bin/data_batch_{number}.bin", size, number)
    write_batch(root / "cifar-10-batches-bin/test_batch.bin", size, 6)
    return {}


def change_test(root):
    write_batch(root / "cifar-10-batches-bin/test_batch.bin", 20, 7)
