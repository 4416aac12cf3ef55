"""Keeps arrays that are slow to make on disk, until the files that they came from change.

Of the processes that share a cache, one makes an array while the others wait. All then map its file
into memory, so a machine holds it once.
"""

import contextlib
import fcntl
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from rdbench_jax._platform.caches import cache_folder

_log = logging.getLogger(__name__)


def _load(entry: Path) -> np.ndarray | None:
    # An entry that is missing or cut short is made again.
    with contextlib.suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(entry, mmap_mode="r", allow_pickle=False))
    return None


def _store(entry: Path, array: np.ndarray) -> None:
    # Older versions, and a draft that a kill left behind. Whoever has mapped one keeps it.
    for stale in entry.parent.iterdir():
        stale.unlink(missing_ok=True)
    draft = entry.with_suffix(".tmp")
    try:
        with draft.open("wb") as file:
            np.save(file, array)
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
        return array if (stored := _load(entry)) is None else stored
