"""Photographs: listing, decoding, cropping and normalising."""

import contextlib
import dataclasses
import io
import os
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import jax
import numpy as np
from ml_collections import ConfigDict
from PIL import ExifTags, Image

from rdbench_jax.errors import UserError
from rdbench_jax.models import BACKBONES
from rdbench_jax.models.classifier import Backbone, Colour

# Pillow can't read HEIC. It is listed so that such a photograph is named, not silently left out.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".heic"),
    *(".tif", ".tiff", ".ppm", ".pgm"),
)
_MOST_LISTED = 50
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


class UnreadableImage(UserError):
    """One image is missing or damaged."""


class _Readable(Protocol):
    def read_bytes(self) -> bytes: ...


# A path, or anything that gives an image file's content and prints as its name.
Encoded = str | _Readable


@dataclasses.dataclass(frozen=True)
class Normalization:
    """A `Prepare` for photographs. Equal ones share compiled programs."""

    mean: Colour
    std: Colour

    @classmethod
    def of(cls, config: ConfigDict) -> "Normalization":
        """The one that the config's backbone was trained with."""
        return cls(*BACKBONES.get(config.model, Backbone).pixel_statistics(config.backbone.weights))

    def __call__(self, inputs: Mapping[str, jax.Array]) -> jax.Array:
        mean, std = np.array([self.mean, self.std], np.float32)
        return (inputs["image"] / 255 - mean) / std


normalize_photos = Normalization(*Backbone.pixel_statistics(""))  # ImageNet's


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def list_images(folder: Path) -> list[str]:
    """The sorted names of a folder's images, without hidden files, subfolders or other files."""
    with os.scandir(folder) as entries:
        return sorted(
            entry.name
            for entry in entries
            if is_image_name(entry.name) and not (entry.name.startswith(".") or entry.is_dir())
        )


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255, which turns nearly all of it white.
        levels = np.asarray(image)
        levels = np.where(levels == image.info.get("transparency", -1), 65535, levels)
        image = Image.fromarray(np.rint(levels / 257).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _fault(source: Encoded) -> str:
    if isinstance(source, str) and not os.path.exists(source):
        return f"{source} is missing"
    return f"{source} is unreadable: it is truncated, damaged or no image"


def list_some(entries: Sequence[str], separator: str) -> str:
    more = len(entries) - _MOST_LISTED
    rest = [f"and {more:,} more (only the first {_MOST_LISTED} are listed)"] * (more > 0)
    return separator.join([*entries[:_MOST_LISTED], *rest])


def unusable(sources: Sequence[Encoded], remedy: str) -> UserError:
    """Lists the images that `decode` refused."""
    faults = list_some([_fault(source) for source in sources], "\n  ")
    return UserError(f"{len(sources):,} image(s) can't be used:\n  {faults}\n{remedy}")


def _file(source: Encoded) -> str | io.BytesIO:
    return source if isinstance(source, str) else io.BytesIO(source.read_bytes())


def _turn(image: Image.Image) -> Image.Transpose | None:
    with contextlib.suppress(*_PILLOWS_ERRORS):  # Damaged tags don't spoil the picture.
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def is_turned(source: Encoded) -> bool:
    """Whether its EXIF tag says that it isn't stored upright."""
    with contextlib.suppress(*_PILLOWS_ERRORS), Image.open(_file(source)) as image:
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


def decode(source: Encoded, size: int, crop: float = 1.0, upright: bool = True) -> np.ndarray:
    """An image file's `central_square`."""
    file = _file(source)
    try:
        with Image.open(file) as image:
            return central_square(image, size, crop, upright)
    except _PILLOWS_ERRORS as error:
        raise UnreadableImage(f"The image {_fault(source)}. Put a good copy there.") from error


class ImageFiles:
    """Rows that are decoded when they are asked for."""

    def __init__(
        self, sources: Sequence[Encoded], size: int, crop: float = 1.0, upright: bool = True
    ) -> None:
        self._sources, self._size, self._framing = sources, size, (crop, upright)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        rows = [decode(self._sources[row], self._size, *self._framing) for row in indices.flat]
        return np.array(rows, np.uint8).reshape(*indices.shape, self._size, self._size, 3)
