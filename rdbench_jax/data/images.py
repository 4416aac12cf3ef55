"""Photographs: decoding, cropping and normalising."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
from PIL import Image

from rdbench_jax.errors import UserError

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


def normalize_photos(inputs: Mapping[str, jax.Array]) -> jax.Array:
    return (inputs["image"] / 255 - _IMAGENET_MEAN) / _IMAGENET_STD


def decode(path: str, size: int) -> np.ndarray:
    """The central square as uint8 RGB [size, size, 3]."""
    try:
        with Image.open(path) as image:
            side = min(image.size)
            left, top = (image.width - side) // 2, (image.height - side) // 2
            square = image.convert("RGB").crop((left, top, left + side, top + side))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(
            f"The image {path} is unreadable: it is truncated, damaged or no image. "
            "Replace it with a good copy."
        ) from error
    return np.asarray(square.resize((size, size), Image.Resampling.BILINEAR))


class ImageFiles:
    """Rows that are decoded when they are asked for."""

    def __init__(self, paths: Sequence[str], size: int) -> None:
        self._paths, self._size = paths, size

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        pixels = np.stack([decode(self._paths[row], self._size) for row in indices.flat])
        return pixels.reshape(indices.shape + pixels.shape[1:])
