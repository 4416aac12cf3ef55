"""Keeps arrays that are slow to make on disk, until the files that they came from change.

Of the processes that share a cache, one makes an array while the others wait. All then map its file
into memory, so a machine holds it once.
"""

import contextlib
import fcntl
import hashlib
import logging
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from rdbench_jax._platform.caches import cache_folder, mark_used, trim

_log = logging.getLogger(__name__)


def _checksum(file: BinaryIO) -> bytes:
    """Of the header, which can be damaged and still describe an array. It ends the file."""
    file.seek(0)
    start = file.read(10)  # The last two bytes give the length of the rest.
    return zlib.crc32(start + file.read(int.from_bytes(start[8:], "little"))).to_bytes(4)


def _load(entry: Path) -> np.ndarray | None:
    # An entry that is missing, cut short or damaged in its header is made again.
    with contextlib.suppress(OSError, ValueError), entry.open("rb") as file:
        # The lock lasts as long as the map, and keeps any process from trimming the entry.
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_SH)
        file.seek(-4, os.SEEK_END)
        if file.read() != _checksum(file):
            return None
        layout = np.load(entry, mmap_mode="r", allow_pickle=False)
        mark_used(entry)
        return np.asarray(np.memmap(file, layout.dtype, "r", layout.offset, layout.shape))
    return None


def _store(entry: Path, array: np.ndarray) -> None:
    # Older versions, and a draft that a kill left behind. Whoever has mapped one keeps it.
    for stale in entry.parent.iterdir():
        stale.unlink(missing_ok=True)
    draft = entry.with_suffix(".tmp")
    try:
        with draft.open("w+b") as file:
            np.save(file, np.asarray(array, order="C"))
            checksum = _checksum(file)
            file.seek(0, os.SEEK_END)
            file.write(checksum)
        draft.replace(entry)
    finally:
        draft.unlink(missing_ok=True)


def _warn(error: OSError) -> None:
    _log.warning(f"Note: the images weren't cached ({error}). Set RDBENCH_CACHE_DIR.")


def cached(source: str, kind: str, version: str, make: Callable[[], np.ndarray]) -> np.ndarray:
    """`make()`, or its stored result, read-only. A source and kind keep only the latest version."""
    name = hashlib.sha256(ascii(source).encode()).hexdigest()[:16]
    entry = cache_folder("images") / f"{name}-{kind}" / f"{version}.npy"
    if (stored := _load(entry)) is not None:
        return stored
    with contextlib.ExitStack() as stack:
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(open(f"{entry.parent}.lock", "a")), fcntl.LOCK_EX)
        except OSError as error:
            _warn(error)
            return make()
        if (stored := _load(entry)) is not None:
            return stored
        array = make()
        try:
            _store(entry, array)
        except OSError as error:
            _warn(error)
        stored = _load(entry)
    trim()
    return array if stored is None else stored
