"""Measures the search for copies on real photographs: python -m benchmarks.copies FOLDER.

It counts the pairs that are taken for copies, beside those of a 64-bit perceptual hash, and the
share of altered photographs that find their original. --pairs lists the former, to be looked at.
"""

import argparse
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.fft
from PIL import Image

from rdbench_jax.data.images.class_folders import images_under
from rdbench_jax.data.images.near_copies import lookalikes
from rdbench_jax.data.images.pixels import thumbnail

_ALTERED, _HASH_DISTANCE = 200, 4
# How each copy is made, and its JPEG quality.
_CHANGES: dict[str, tuple[Callable[[Image.Image], Image.Image], int]] = {
    "quality 75": (lambda image: image, 75),
    "quality 40": (lambda image: image, 40),
    "half the size": (lambda image: image.resize((image.width // 2, image.height // 2)), 85),
    "squashed to 224 px": (lambda image: image.resize((224, 224)), 85),
}


def _hash_pairs(files: list[str]) -> int:
    """Those whose signs of the lowest 8 x 8 frequencies differ in few places."""
    greys = np.float32([Image.open(file).convert("L").resize((32, 32)) for file in files])
    low = scipy.fft.dctn(greys, axes=(1, 2))[:, :8, :8].reshape(-1, 64)
    hashes = np.packbits(low > np.median(low, axis=1, keepdims=True), axis=1).view(np.uint64)
    distances = (np.bitwise_count(hashes[:row] ^ own) for row, own in enumerate(hashes))
    return sum(int(np.sum(own <= _HASH_DISTANCE)) for own in distances)


def _altered(file: str, change: str) -> np.ndarray:
    alter, quality = _CHANGES[change]
    alter(Image.open(file).convert("RGB")).save(content := io.BytesIO(), "JPEG", quality=quality)
    return thumbnail(content)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.copies", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", action="store_true")
    arguments = parser.parse_args()
    files = list(map(str, images_under(arguments.folder)))
    keys = lookalikes(thumbnails := np.stack([*map(thumbnail, files)]))
    sizes = np.bincount(keys)
    pairs = np.sum(sizes * (sizes - 1) // 2)
    print(f"{len(files):,} photographs: {pairs:,} pairs, and {_hash_pairs(files):,} by the hash")
    for key in np.flatnonzero(sizes > 1) if arguments.pairs else ():
        print(*np.array(files)[keys == key])
    rows = np.random.RandomState(0).permutation(len(files))[:_ALTERED]
    for change in _CHANGES:
        keys = lookalikes(np.concatenate([thumbnails, [_altered(files[r], change) for r in rows]]))
        print(f"{change}: {np.mean(keys[rows] == keys[len(files) :]):.1%} are found")
