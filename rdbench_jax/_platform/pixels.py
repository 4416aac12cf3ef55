"""Turns image files into squares of pixels. Workers import it, so it must not import JAX."""

import contextlib
import io
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

File = str | io.BytesIO

# What turns a picture upright, by its EXIF orientation. `ImageOps.exif_transpose` would also
# rewrite the other tags, and fails on odd ones.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PILLOWS_ERRORS = (OSError, SyntaxError, ValueError, struct.error, Image.DecompressionBombError)


class Framing(NamedTuple):
    """The arguments of `central_square`."""

    size: int
    crop: float
    upright: bool


class Decoded(NamedTuple):
    squares: np.ndarray  # uint8 [N, size, size, 3]
    damaged: list[int]  # the positions of the files that are missing or unreadable


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255, which turns nearly all of it white.
        levels = np.asarray(image)
        levels = np.where(levels == image.info.get("transparency", -1), 65535, levels)
        image = Image.fromarray(np.rint(levels / 257).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _turn(image: Image.Image) -> Image.Transpose | None:
    with contextlib.suppress(*_PILLOWS_ERRORS):  # Damaged tags don't spoil the picture.
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def is_turned(file: File) -> bool:
    """Whether its EXIF tag says that it isn't stored upright."""
    with contextlib.suppress(*_PILLOWS_ERRORS), Image.open(file) as image:
        return _turn(image) is not None
    return False


def central_square(image: Image.Image, size: int, crop: float, upright: bool) -> np.ndarray:
    """`crop` of the short side wide, as uint8 RGB [size, size, 3]."""
    rgb = _as_rgb(image)  # first, since loading a TIFF turns it and drops its tag
    if upright and (turn := _turn(image)) is not None:
        rgb = rgb.transpose(turn)
    side = max(round(crop * min(rgb.size)), 1)
    left, top = (rgb.width - side) // 2, (rgb.height - side) // 2
    square = rgb.crop((left, top, left + side, top + side))
    return np.asarray(square.resize((size, size), Image.Resampling.BILINEAR))


def decode_files(files: Sequence[File], framing: Framing) -> Decoded:
    squares, damaged = np.zeros((len(files), framing.size, framing.size, 3), np.uint8), []
    for row, file in enumerate(files):
        try:
            with Image.open(file) as image:
                squares[row] = central_square(image, *framing)
        except _PILLOWS_ERRORS:
            damaged.append(row)
    return Decoded(squares, damaged)
