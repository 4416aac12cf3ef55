"""Photographs: decoding, cropping and normalising."""

import io
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from PIL import Image

from rdbench_jax.data.dataset import Rows
from rdbench_jax.errors import UserError

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
_MOST_BYTES_IN_MEMORY = 2**31


def normalize_photos(inputs: Mapping[str, jax.Array]) -> jax.Array:
    return (inputs["image"] / 255 - _IMAGENET_MEAN) / _IMAGENET_STD


def decode(path: Path, size: int) -> tuple[np.ndarray, int]:
    """The central square as uint8 RGB [size, size, 3], and a checksum of the file."""
    try:
        content = path.read_bytes()
        with Image.open(io.BytesIO(content)) as image:
            side = min(image.size)
            left, top = (image.width - side) // 2, (image.height - side) // 2
            square = image.convert("RGB").crop((left, top, left + side, top + side))
    except FileNotFoundError as error:
        raise UserError(f"The image {path} is missing. Unpack the images again.") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(
            f"The image {path} is unreadable: it is truncated, damaged or no image. "
            "Replace it with a good copy."
        ) from error
    return np.asarray(square.resize((size, size), Image.Resampling.BILINEAR)), zlib.crc32(content)


def _in_parallel(work: Callable[[int], None], count: int) -> None:
    def run(chunk: np.ndarray) -> None:
        for index in chunk.tolist():
            work(index)

    workers = os.cpu_count() or 1
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(run, np.array_split(np.arange(count), 16 * workers)))


class ImageFiles:
    """Rows that are decoded when they are asked for."""

    def __init__(self, paths: Sequence[Path], size: int) -> None:
        self._paths, self._size = paths, size

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        flat = indices.ravel()
        pixels = np.empty((len(flat), self._size, self._size, 3), np.uint8)

        def fill(row: int) -> None:
            pixels[row], _ = decode(self._paths[flat[row]], self._size)

        _in_parallel(fill, len(flat))
        return pixels.reshape(indices.shape + pixels.shape[1:])


def open_images(splits: Sequence[Sequence[Path]], size: int) -> tuple[list[Rows], np.ndarray]:
    """Each split's images, and all files' checksums. Every file is checked before training."""
    paths = [path for split in splits for path in split]
    fits = len(paths) * size * size * 3 <= _MOST_BYTES_IN_MEMORY
    kept_size = size if fits else 1
    pixels = np.empty((len(paths), kept_size, kept_size, 3), np.uint8)
    checksums = np.empty(len(paths), np.uint32)

    def fill(row: int) -> None:
        pixels[row], checksums[row] = decode(paths[row], kept_size)

    _in_parallel(fill, len(paths))
    if fits:
        return list(np.split(pixels, np.cumsum([len(split) for split in splits[:-1]]))), checksums
    return [ImageFiles(split, size) for split in splits], checksums
