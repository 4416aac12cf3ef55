"""Keeps a backbone's features on disk, each under a digest of the example that it came from."""

import contextlib
import hashlib
import logging
import uuid
import zipfile
from collections.abc import Callable, Generator, Iterable, Iterator

import numpy as np

from rdbench_jax._platform.caches import cache_folder
from rdbench_jax._platform.progress_bar import progress_bar

KEY = np.dtype("S16")

_BATCHES_IN_A_PART = 8  # An interruption loses no more than these.

_log = logging.getLogger(__name__)


def content_keys(contents: Iterable[bytes]) -> np.ndarray:
    """A key for each example: [N]."""
    return np.array([hashlib.sha256(each).digest()[: KEY.itemsize] for each in contents], KEY)


class FeatureStore:
    """One folder of parts that never change, so that any number of processes can add to it."""

    def __init__(self, name: str) -> None:
        self._folder, self._can_write = cache_folder("features") / name, True

    def complete(
        self,
        keys: np.ndarray,
        width: int,
        compute: Callable[[np.ndarray], Generator[np.ndarray, None, None]],
        title: str,
        unit: str,
    ) -> np.ndarray:
        """The features [N, width] of `keys`. What isn't stored is computed under a progress bar.

        `compute` takes positions in `keys`, and yields their features in order, a batch at a time.
        """
        keys, rows, copies = np.unique(keys, return_index=True, return_inverse=True)
        features, is_missing = np.empty((len(keys), width), np.float32), np.ones(len(keys), bool)
        for positions, found in self.find(keys):
            features[positions], is_missing[positions] = found, False
        if not len(missing := np.flatnonzero(is_missing)):
            return features[copies]
        done = kept = 0
        with (
            progress_bar(title, len(keys) - len(missing), len(keys), unit) as bar,
            contextlib.closing(compute(rows[missing])) as batches,
        ):
            for number, batch in enumerate(batches, start=1):
                features[missing[done : done + len(batch)]] = batch
                done += len(batch)
                bar.update(len(batch))
                if number % _BATCHES_IN_A_PART == 0 or done == len(missing):
                    self.add(keys[missing[kept:done]], features[missing[kept:done]])
                    kept = done
        return features[copies]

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
