"""Keeps arrays that are slow to make on disk, until the files that they came from change."""

import contextlib
import hashlib
import logging
import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np

from rdbench_jax._platform.caches import cache_folder

_log = logging.getLogger(__name__)


def _store(entry: Path, array: np.ndarray) -> None:
    draft = entry.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        # Older versions, and drafts that a kill left behind.
        for stale in entry.parent.iterdir():
            stale.unlink(missing_ok=True)
        with draft.open("wb") as file:
            np.save(file, array)
        draft.replace(entry)
    except FileNotFoundError:
        pass  # Another process took the draft for a leftover, and is writing its own.
    except OSError as error:
        _log.warning(f"Note: the images weren't cached ({error}). Set RDBENCH_CACHE_DIR.")
        with contextlib.suppress(OSError):
            draft.unlink()


def cached(source: str, kind: str, version: str, make: Callable[[], np.ndarray]) -> np.ndarray:
    """`make()`, or its stored result. Only the latest version of a source and kind is kept."""
    name = hashlib.sha256(ascii(source).encode()).hexdigest()[:16]
    entry = cache_folder("images") / f"{name}-{kind}" / f"{version}.npy"
    # An entry that is missing or cut short is made again.
    with contextlib.suppress(OSError, ValueError, EOFError):
        return np.load(entry, allow_pickle=False)
    array = make()
    _store(entry, array)
    return array
