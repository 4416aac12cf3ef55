"""Small generated data sets in the publishers' layouts."""

import numpy as np
from PIL import Image

COLUMNS = ["Bald", "Blond_Hair", "Male", "Smiling"]
CLASSES = ["n01440764", "n01484850", "n02002724", "n07615774"]


def write_mnist(folder, sizes=(600, 200)):
    """Returns the images and labels of the train and test files."""
    folder.mkdir(parents=True)
    rng, written = np.random.default_rng(0), []
    for prefix, size in zip(("train", "t10k"), sizes, strict=True):
        arrays = {
            "images-idx3": rng.integers(0, 256, (size, 28, 28), np.uint8),
            "labels-idx1": (np.arange(size) % 10).astype(np.uint8),
        }
        for name, array in arrays.items():
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / f"{prefix}-{name}-ubyte").write_bytes(header + array.tobytes())
        written.append(tuple(arrays.values()))
    return written


def write_celeba(folder, size=96, consecutive_splits=False):
    """Blond images are red and male ones blue. Returns the signs [size, 4] and the partitions."""
    (folder / "img_align_celeba").mkdir(parents=True)
    rng = np.random.default_rng(0)
    signs, partitions = rng.choice([-1, 1], (size, len(COLUMNS))), np.arange(size) % 4 % 3
    partitions = np.sort(partitions) if consecutive_splits else partitions
    names = [f"{index + 1:06}.jpg" for index in range(size)]
    for name, (_, blond, male, _) in zip(names, signs, strict=True):
        pixels = rng.integers(0, 40, (20, 16, 3)) + [200 * (blond > 0), 0, 200 * (male > 0)]  # noqa: RUF005
        Image.fromarray(pixels.astype(np.uint8)).save(folder / "img_align_celeba" / name)
    rows = [f"{n} {' '.join(f'{s:2}' for s in row)}" for n, row in zip(names, signs, strict=True)]
    (folder / "list_attr_celeba.txt").write_text(
        "\n".join([str(size), " ".join(COLUMNS) + " ", *rows, ""])
    )
    (folder / "list_eval_partition.txt").write_text(
        "".join(f"{name} {part}\n" for name, part in zip(names, partitions, strict=True))
    )
    return signs, partitions


def write_imagenet(folder, classes=CLASSES, sizes=(22, 2)):
    """An image's red level is 40 times its class, and its green and blue are noise."""
    rng = np.random.default_rng(0)
    for split, size in zip(("train", "val"), sizes, strict=True):
        for label, name in enumerate(classes):
            (folder / split / name).mkdir(parents=True)
            for index in range(size):
                pixels = rng.integers(0, 256, (12, 10, 3), np.uint8)
                pixels[..., 0] = 40 * label
                Image.fromarray(pixels).save(folder / split / name / f"{name}_{index}.png")


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))
