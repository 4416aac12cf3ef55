"""Keeps a backbone's features on disk, each under a digest of the example that it came from."""

import contextlib
import logging
import uuid
import zipfile
from collections.abc import Iterator

import numpy as np

from rdbench_jax._platform.caches import cache_folder

KEY = np.dtype("S16")

_log = logging.getLogger(__name__)


class FeatureStore:
    """One folder of parts that never change, so that any number of processes can add to it."""

    def __init__(self, name: str) -> None:
        self._folder, self._can_write = cache_folder("features") / name, True

    def find(self, keys: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions in the sorted, distinct `keys`, each time with their stored features."""
        for path in sorted(self._folder.glob("*.npz")):
            # A damaged part fails its checksum, and what it held is computed again.
            with (
                contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
                path.open("rb") as file,
                np.load(file, allow_pickle=False) as part,
            ):
                stored = part["keys"]
                positions = np.searchsorted(keys, stored).clip(max=len(keys) - 1)
                if (wanted := keys[positions] == stored).any():
                    yield positions[wanted], part["features"][wanted]

    def add(self, keys: np.ndarray, features: np.ndarray) -> None:
        if not self._can_write:
            return
        draft = self._folder / f"{uuid.uuid4().hex}.tmp"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                np.savez(file, keys=keys, features=features)
            draft.replace(draft.with_suffix(".npz"))
        except OSError as error:
            _log.warning(f"Note: the features aren't cached ({error}). Set RDBENCH_CACHE_DIR.")
            self._can_write = False
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
