"""Photographs: listing, decoding, cropping and normalising."""

import dataclasses
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.images import pixels
from rdbench_jax.errors import UserError
from rdbench_jax.models import BACKBONES
from rdbench_jax.models.classifier import Backbone, Colour

# Pillow can't read HEIC. It is listed so that such a photograph is named, not silently left out.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".heic"),
    *(".tif", ".tiff", ".ppm", ".pgm"),
)
_MOST_LISTED = 50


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


def _file(source: Encoded) -> pixels.File:
    return source if isinstance(source, str) else io.BytesIO(source.read_bytes())


def is_turned(source: Encoded) -> bool:
    return pixels.is_turned(_file(source))


def decode_some(sources: Sequence[Encoded], framing: pixels.Framing) -> pixels.Decoded:
    return pixels.decode_files(list(map(_file, sources)), framing)


def _decode_or_refuse(sources: Sequence[Encoded], framing: pixels.Framing) -> np.ndarray:
    squares, damaged = decode_some(sources, framing)
    if damaged:
        raise UnreadableImage(f"The image {_fault(sources[damaged[0]])}. Put a good copy there.")
    return squares


def decode(source: Encoded, size: int, crop: float = 1.0, upright: bool = True) -> np.ndarray:
    """An image file's `central_square`."""
    return _decode_or_refuse([source], pixels.Framing(size, crop, upright))[0]


class ImageFiles:
    """Rows that are decoded when they are asked for."""

    def __init__(self, sources: Sequence[Encoded], framing: pixels.Framing) -> None:
        self._sources, self._framing = sources, framing

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        squares = _decode_or_refuse([self._sources[row] for row in indices.flat], self._framing)
        return squares.reshape(*indices.shape, *squares.shape[1:])
