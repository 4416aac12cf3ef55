"""Opens a set of photographs: decoded once and cached if they fit in memory, else streamed."""

import hashlib
import os
import zlib
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import PIL

from rdbench_jax.data.array_cache import cached
from rdbench_jax.data.dataset import Rows
from rdbench_jax.data.images import Encoded, ImageFiles
from rdbench_jax.data.prefetch import prefetch
from rdbench_jax.data.tfds import Records
from rdbench_jax.errors import UserError

_DECODER_VERSION = 2  # Raise it whenever `images.decode` changes its pixels.
_CHUNK = 128
# All pictures of one size are equally long in these formats, so a checksum stands for the length.
_UNCOMPRESSED = (".bmp", ".pgm", ".ppm", ".tif", ".tiff")


def _survey(paths: Sequence[str]) -> tuple[np.ndarray, str]:
    """The files' lengths, and a digest that changes whenever any file does."""
    lengths = np.empty(len(paths), np.int64)
    digest = hashlib.sha256()
    for row, path in enumerate(paths):
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(f"The image {path} is missing. Unpack the images again.") from None
        is_raw = path.lower().endswith(_UNCOMPRESSED)
        lengths[row] = zlib.crc32(Path(path).read_bytes()) if is_raw else status.st_size
        # A copy can keep the length and the modification time, but not the change time.
        digest.update(
            ascii((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
        )
    return lengths, digest.hexdigest()


def _decode_all(images: Sequence[Encoded], size: int, crop: float) -> np.ndarray:
    files, pixels = ImageFiles(images, size, crop), np.empty((len(images), size, size, 3), np.uint8)
    starts = range(0, len(images), _CHUNK)

    def read(position: int) -> np.ndarray:
        return files[np.arange(starts[position], min(starts[position] + _CHUNK, len(images)))]

    with prefetch(read, len(starts), streamed=True) as chunks:
        for start, chunk in zip(starts, chunks, strict=True):
            pixels[start : start + _CHUNK] = chunk
    return pixels


def _open(
    splits: Sequence[Sequence[Encoded]],
    source: str,
    contents: str,
    size: int,
    memory_limit_mb: int,
    crop: float,
) -> list[Rows]:
    images = [image for split in splits for image in split]
    version = f"{_DECODER_VERSION} {PIL.__version__} {contents}"
    version = hashlib.sha256(version.encode()).hexdigest()[:32]
    if len(images) * size * size * 3 <= memory_limit_mb * 2**20:
        source = source if crop == 1 else f"{source} {crop}"
        pixels = cached(source, f"{size}px", version, lambda: _decode_all(images, size, crop))
        return list(np.split(pixels, np.cumsum([len(split) for split in splits])[:-1]))

    # Each host checks its share by decoding it to single pixels, which are cached like any others.
    rank, hosts = jax.process_index(), jax.process_count()
    share = images[rank::hosts]
    cached(f"{source} {rank}/{hosts}", "1px", version, lambda: _decode_all(share, 1, 1.0))
    return [ImageFiles(split, size, crop) for split in splits]


def open_images(
    folder: Path,
    splits: Sequence[Sequence[str]],
    size: int,
    memory_limit_mb: int,
    crop: float = 1.0,
) -> tuple[list[Rows], np.ndarray]:
    """Each split's images, and all files' lengths. A bad file is named before training starts.

    `crop` is the share of an image's short side that its central square keeps.
    """
    source = str(folder.resolve())
    paths = [[os.path.join(source, name) for name in split] for split in splits]
    lengths, contents = _survey([path for split in paths for path in split])
    return _open(paths, source, contents, size, memory_limit_mb, crop), lengths


def open_record_images(
    splits: Sequence[Records], size: int, memory_limit_mb: int, crop: float = 1.0
) -> list[Rows]:
    """`open_images` for the splits of a TFDS set."""
    contents = " ".join(split.version() for split in splits)
    images = [split.images() for split in splits]
    return _open(images, str(splits[0].folder), contents, size, memory_limit_mb, crop)
