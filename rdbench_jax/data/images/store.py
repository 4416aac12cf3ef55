"""Opens a set of photographs: decoded once and cached if they fit in memory, else streamed."""

import functools
import hashlib
import math
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np
import PIL

from rdbench_jax._platform.prefetch import prefetch
from rdbench_jax.data.dataset import Rows
from rdbench_jax.data.images.cache import cached
from rdbench_jax.data.images.decoding import Encoded, ImageFiles, decode_some, unusable
from rdbench_jax.data.images.pixels import Framing
from rdbench_jax.data.tfds import Records

Result = TypeVar("Result")

_DECODER_VERSION = 3  # Raise it whenever `central_square` changes its pixels.
_CHUNK = 128
_ONE_PIXEL = Framing(1, 1.0, False)  # enough to show that a file can be decoded
# All pictures of one size are equally long in these formats, so a checksum stands for the length.
_UNCOMPRESSED = (".bmp", ".pgm", ".ppm", ".tif", ".tiff")


def _status(path: Encoded) -> tuple[int, ...]:
    try:
        status = os.stat(str(path))
    except (FileNotFoundError, NotADirectoryError):
        return (-1,)
    # A copy can keep the length and the modification time, but not the change time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _survey(paths: Sequence[str]) -> tuple[np.ndarray, str]:
    """The lengths, or -1 if missing, and a digest that changes whenever any of `paths` does."""
    lengths, digest = np.empty(len(paths), np.int64), hashlib.sha256()
    # In parallel, because a cluster's file system is slow to answer for each file.
    for row, status in enumerate(in_chunks(_status, paths)):
        lengths[row] = status[0]
        digest.update(ascii((paths[row], *status)).encode())
    return lengths, digest.hexdigest()


def files_version(paths: Sequence[str]) -> str:
    return _survey(paths)[1]


def decoded_version(version: str) -> str:
    """Changes with the files' `version`, and with the decoder."""
    version = f"{_DECODER_VERSION} {PIL.__version__} {version}"
    return hashlib.sha256(version.encode()).hexdigest()[:32]


def _map_chunks(
    function: Callable[[Sequence[Encoded]], Result], images: Sequence[Encoded]
) -> Iterator[Result]:
    def read(position: int) -> Result:
        return function(images[position * _CHUNK : (position + 1) * _CHUNK])

    with prefetch(read, math.ceil(len(images) / _CHUNK), streamed=True) as chunks:
        yield from chunks


def in_chunks(function: Callable[[Encoded], Result], images: Sequence[Encoded]) -> Iterator[Result]:
    """`map`, on all cores."""
    for chunk in _map_chunks(lambda some: list(map(function, some)), images):
        yield from chunk


def are_usable(images: Sequence[Encoded]) -> np.ndarray:
    usable = np.ones(len(images), bool)
    decode = functools.partial(decode_some, framing=_ONE_PIXEL)
    for position, chunk in enumerate(_map_chunks(decode, images)):
        usable[[position * _CHUNK + row for row in chunk.damaged]] = False
    return usable


def _decode_all(images: Sequence[Encoded], framing: Framing) -> np.ndarray:
    pixels, damaged = np.empty((len(images), framing.size, framing.size, 3), np.uint8), []
    decode = functools.partial(decode_some, framing=framing)
    for position, chunk in enumerate(_map_chunks(decode, images)):
        start = position * _CHUNK
        pixels[start : start + _CHUNK] = chunk.squares
        damaged += [images[start + row] for row in chunk.damaged]
    if damaged:
        raise unusable(
            damaged, "Put good copies there, or leave them out with --config.data.skip_damaged."
        )
    return pixels


def _open(
    splits: Sequence[Sequence[Encoded]],
    source: str,
    contents: str,
    memory_limit_mb: int,
    framing: Framing,
) -> list[Rows]:
    images = [image for split in splits for image in split]
    version, (size, crop, upright, white, squash, resample) = decoded_version(contents), framing
    if len(images) * size * size * 3 <= memory_limit_mb * 2**20:
        source = (source if crop == 1 else f"{source} {crop}") + " upright" * upright
        source += f" {white}" if white else ""
        source += (" squashed" if squash else "") + resample
        pixels = cached(source, f"{size}px", version, lambda: _decode_all(images, framing))
        return list(np.split(pixels, np.cumsum([len(split) for split in splits])[:-1]))

    # Each host checks its share by decoding it to single pixels, which are cached like any others.
    rank, hosts = jax.process_index(), jax.process_count()
    share = images[rank::hosts]
    cached(f"{source} {rank}/{hosts}", "1px", version, lambda: _decode_all(share, _ONE_PIXEL))
    return [ImageFiles(split, framing) for split in splits]


def open_images(
    folder: Path, splits: Sequence[Sequence[str]], framing: Framing, memory_limit_mb: int
) -> tuple[list[Rows], np.ndarray]:
    """Each split's images, and all files' lengths. Bad files are named before training starts."""
    source = str(folder.resolve())
    paths = [[os.path.join(source, name) for name in split] for split in splits]
    every_path = [path for split in paths for path in split]
    lengths, contents = _survey(every_path)
    images = _open(paths, source, contents, memory_limit_mb, framing)
    for row, path in enumerate(every_path):
        if path.lower().endswith(_UNCOMPRESSED):
            lengths[row] = zlib.crc32(Path(path).read_bytes())
    return images, lengths


def open_record_images(
    splits: Sequence[Records],
    size: int,
    memory_limit_mb: int,
    crop: float = 1.0,
    upright: bool = True,
) -> list[Rows]:
    """`open_images` for the splits of a TFDS set."""
    contents = " ".join(split.version() for split in splits)
    images = [split.images() for split in splits]
    return _open(
        images, str(splits[0].folder), contents, memory_limit_mb, Framing(size, crop, upright)
    )
