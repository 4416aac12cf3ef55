"""Tiny photographs of noise."""

import zlib

import numpy as np
from PIL import Image


def write_photo(path, seed=0):
    """The pixels depend on the path's last three parts, so no two photographs are alike."""
    rng = np.random.default_rng([seed, zlib.crc32("/".join(path.parts[-3:]).encode())])
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(0, 256, (12, 10, 3), np.uint8)).save(path)
