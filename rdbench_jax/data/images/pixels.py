"""Turns image files into squares of pixels."""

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


# What an image's levels are. Pillow reads only the upper byte of 16-bit colour.
BYTES, INTEGERS, FLOATS, UPPER_BYTES = range(4)
_SAMPLE_FORMAT, _UNSIGNED = 339, (1,)  # in a TIFF
_THUMBNAIL_SIDE = 16


class Framing(NamedTuple):
    """How `central_square` makes a square of a picture."""

    size: int
    crop: float = 1.0  # the share that is kept of the short side, or with `squash` of each side
    upright: bool = True  # turns the picture as its EXIF tag says
    white: int = 0  # in whole numbers of over 8 bits; by default that of 16 bits
    squash: bool = False
    resample: str = ""  # a filter that resizes the whole picture before it is cropped


class Decoded(NamedTuple):
    squares: np.ndarray  # uint8 [N, size, size, 3]
    damaged: list[int]  # the positions of the files that are missing or unreadable


def _kind(image: Image.Image) -> int:
    if image.mode == "F" or image.mode.startswith("I"):
        return FLOATS if image.mode == "F" else INTEGERS
    is_cut = any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    return UPPER_BYTES if is_cut else BYTES


def _levels(image: Image.Image) -> np.ndarray:
    levels = np.asarray(image)
    if image.format == "TIFF" and levels.dtype == np.int32:  # Pillow has no unsigned mode for it.
        is_unsigned = image.tag_v2.get(_SAMPLE_FORMAT, _UNSIGNED) == _UNSIGNED  # type: ignore[attr-defined]
        return levels.view(np.uint32) if is_unsigned else levels
    return levels


def float_white(peak: np.ndarray) -> np.ndarray:
    """Floats run to 1 or to 255, and resampling overshoots a little."""
    return np.where(peak <= 1.25, 1, 255)


def level_range(file: File | Image.Image) -> tuple[float, float, float]:
    """Its kind of levels, and the lowest and the highest. An image of bytes isn't decoded."""
    with contextlib.suppress(*_PILLOWS_ERRORS), contextlib.ExitStack() as stack:
        image = file if isinstance(file, Image.Image) else stack.enter_context(Image.open(file))
        if (kind := _kind(image)) != BYTES:
            levels = _levels(image.convert("RGB") if kind == UPPER_BYTES else image)
            return kind, float(levels.min()), float(levels.max())
    return BYTES, 0, 255


def _as_rgb(image: Image.Image, white: int) -> Image.Image:
    # Pillow's own conversion clips at 255: most of 16 bits turns white, and floats black.
    if (kind := _kind(image)) in (INTEGERS, FLOATS):
        levels = _levels(image).astype(float)
        top = float_white(levels.max()) if kind == FLOATS else white or 2**16 - 1
        levels = np.where(levels == image.info.get("transparency", np.nan), top, levels)
        image = Image.fromarray(np.rint(levels * (255 / top)).clip(0, 255).astype(np.uint8))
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


def short_side(file: File) -> int:
    """In pixels, or 0 if it is unreadable. Only the header is read."""
    with contextlib.suppress(*_PILLOWS_ERRORS), Image.open(file) as image:
        return min(image.size)
    return 0


def _picture(image: Image.Image, upright: bool, white: int) -> Image.Image:
    rgb = _as_rgb(image, white)  # first, since loading a TIFF turns it and drops its tag
    turn = _turn(image) if upright else None
    return rgb if turn is None else rgb.transpose(turn)


def thumbnail(file: File, white: int = 0) -> np.ndarray:
    """The whole picture, upright and squashed to a few pixels. It is black if it is unreadable."""
    side = _THUMBNAIL_SIDE
    with contextlib.suppress(*_PILLOWS_ERRORS), Image.open(file) as image:
        image.draft(None, (8 * side, 8 * side))  # A JPEG decodes much faster at a smaller scale.
        small = _picture(image, True, white).resize((2 * side, 2 * side), Image.Resampling.BILINEAR)
        return np.asarray(small.reduce(2))
    return np.zeros((side, side, 3), np.uint8)


def central_square(image: Image.Image, framing: Framing) -> np.ndarray:
    """`crop` of the short side wide, or with `squash` of each side, as uint8 [size, size, 3]."""
    size, crop, upright, white, squash, resample = framing
    rgb = _picture(image, upright, white)
    if resample:  # as transformers and timm do it, to the pixel
        short = round(size / crop)
        sides = [short if squash else int(short * side / min(rgb.size)) for side in rgb.size]
        left, top = ((side - size) // 2 for side in sides)
        resized = rgb.resize((sides[0], sides[1]), Image.Resampling[resample.upper()])
        return np.asarray(resized.crop((left, top, left + size, top + size)))
    if squash:
        x, y = (side * (1 - crop) / 2 for side in rgb.size)
        box = x, y, rgb.width - x, rgb.height - y
        return np.asarray(rgb.resize((size, size), Image.Resampling.BILINEAR, box))
    side = max(round(crop * min(rgb.size)), 1)
    left, top = (rgb.width - side) // 2, (rgb.height - side) // 2
    square = rgb.crop((left, top, left + side, top + side))
    return np.asarray(square.resize((size, size), Image.Resampling.BILINEAR))


def decode_files(files: Sequence[File], framing: Framing) -> Decoded:
    squares, damaged = np.zeros((len(files), framing.size, framing.size, 3), np.uint8), []
    for row, file in enumerate(files):
        try:
            with Image.open(file) as image:
                squares[row] = central_square(image, framing)
        except _PILLOWS_ERRORS:
            damaged.append(row)
    return Decoded(squares, damaged)
