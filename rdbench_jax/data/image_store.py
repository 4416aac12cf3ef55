"""Opens a set of photographs: decoded once and cached if they fit in memory, else streamed."""

import contextlib
import hashlib
import logging
import os
import uuid
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import PIL

from rdbench_jax.caches import cache_folder
from rdbench_jax.data.dataset import Rows
from rdbench_jax.data.images import ImageFiles
from rdbench_jax.data.prefetch import prefetch
from rdbench_jax.errors import UserError

_DECODER_VERSION = 1  # Raise it whenever `images.decode` changes its pixels.
_CHUNK = 128

_log = logging.getLogger(__name__)


def _survey(paths: Sequence[str]) -> tuple[np.ndarray, str]:
    """The files' lengths, and a digest that changes whenever any file or the decoder does."""
    lengths = np.empty(len(paths), np.int64)
    digest = hashlib.sha256(f"{_DECODER_VERSION} {PIL.__version__}".encode())
    for row, path in enumerate(paths):
        try:
            status = os.stat(path)
        except FileNotFoundError:
            raise UserError(f"The image {path} is missing. Unpack the images again.") from None
        lengths[row] = status.st_size
        # A copy can keep the length and the modification time, but not the change time.
        digest.update(
            ascii((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
        )
    return lengths, digest.hexdigest()[:32]


def _decode_all(paths: Sequence[str], size: int) -> np.ndarray:
    files, pixels = ImageFiles(paths, size), np.empty((len(paths), size, size, 3), np.uint8)
    starts = range(0, len(paths), _CHUNK)

    def read(position: int) -> np.ndarray:
        return files[np.arange(starts[position], min(starts[position] + _CHUNK, len(paths)))]

    with prefetch(read, len(starts), streamed=True) as chunks:
        for start, chunk in zip(starts, chunks, strict=True):
            pixels[start : start + _CHUNK] = chunk
    return pixels


def _store(entry: Path, pixels: np.ndarray) -> None:
    draft = entry.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        # Older versions, and drafts that a kill left behind.
        for stale in entry.parent.iterdir():
            stale.unlink(missing_ok=True)
        with draft.open("wb") as file:
            np.save(file, pixels)
        draft.replace(entry)
    except FileNotFoundError:
        pass  # Another process took the draft for a leftover, and is writing its own.
    except OSError as error:
        _log.warning(f"Note: the images weren't cached ({error}). Set RDBENCH_CACHE_DIR.")
        with contextlib.suppress(OSError):
            draft.unlink()


def _decode_once(paths: Sequence[str], size: int, source: str, version: str) -> np.ndarray:
    name = hashlib.sha256(ascii(source).encode()).hexdigest()[:16]
    entry = cache_folder("images") / f"{name}-{size}px" / f"{version}.npy"
    # An entry that is missing or cut short is made again.
    with contextlib.suppress(OSError, ValueError, EOFError):
        return np.load(entry, allow_pickle=False)
    pixels = _decode_all(paths, size)
    _store(entry, pixels)
    return pixels


def open_images(
    folder: Path, splits: Sequence[Sequence[str]], size: int, memory_limit_mb: int
) -> tuple[list[Rows], np.ndarray]:
    """Each split's images, and all files' lengths. A bad file is named before training starts."""
    source = str(folder.resolve())
    paths = [os.path.join(source, name) for split in splits for name in split]
    lengths, version = _survey(paths)
    ends = np.cumsum([len(split) for split in splits])
    if len(paths) * size * size * 3 <= memory_limit_mb * 2**20:
        return list(np.split(_decode_once(paths, size, source, version), ends[:-1])), lengths

    # Each host checks its share by decoding it to single pixels, which are cached like any others.
    rank, hosts = jax.process_index(), jax.process_count()
    _decode_once(paths[rank::hosts], 1, f"{source} {rank}/{hosts}", version)
    return [
        ImageFiles(paths[end - len(s) : end], size) for s, end in zip(splits, ends, strict=True)
    ], lengths
