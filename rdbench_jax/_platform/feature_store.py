"""Keeps a backbone's features on disk, each under a digest of the example that it came from."""

import contextlib
import hashlib
import io
import logging
import uuid
import zipfile
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from rdbench_jax._platform.caches import cache_folder, mark_used, trim
from rdbench_jax._platform.hosts import progress_bar

KEY = np.dtype("S16")

_BATCHES_IN_A_PART = 8  # An interruption loses no more than these.

_log = logging.getLogger(__name__)


def content_keys(contents: Iterable[bytes]) -> np.ndarray:
    """A key for each example: [N]."""
    return np.array([hashlib.sha256(each).digest()[: KEY.itemsize] for each in contents], KEY)


def _read_part(path: Path, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """None if it has none of the sorted `keys`, or is gone or damaged: they are computed again."""
    # A damaged header raises errors of many kinds.
    with contextlib.suppress(Exception), zipfile.ZipFile(path) as part:

        def read(name: str) -> np.ndarray:
            # Only a member that is read to its end is checked against its checksum.
            return np.load(io.BytesIO(part.read(f"{name}.npy")), allow_pickle=False)

        stored = read("keys")
        positions = np.searchsorted(keys, stored).clip(max=len(keys) - 1)
        if (wanted := keys[positions] == stored).any():
            return positions[wanted], read("features")[wanted]
    return None


class FeatureStore:
    """One folder of parts that never change, so that any number of processes can add to it."""

    def __init__(self, name: str) -> None:
        self._folder, self._can_write = cache_folder("features") / name, True

    def count_missing(self, keys: np.ndarray) -> int:
        """It reads no features, so a damaged part may pass for a sound one."""
        missing = np.unique(keys)
        for path in self._folder.glob("*.npz"):
            with contextlib.suppress(Exception), np.load(path, allow_pickle=False) as part:
                missing = missing[~np.isin(missing, part["keys"])]
        return len(missing)

    def find(self, keys: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions in the sorted, distinct `keys`, each time with their stored features."""
        for path in sorted(self._folder.glob("*.npz")):
            if found := _read_part(path, keys):
                mark_used(path)
                yield found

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


def complete(
    stores: Sequence[FeatureStore],
    keys: np.ndarray,
    width: int,
    compute: Callable[[np.ndarray, list[int]], Generator[Sequence[np.ndarray], None, None]],
    title: str,
    unit: str,
) -> list[np.ndarray]:
    """Each store's features [N, width] of `keys`. What it lacks is computed under a progress bar.

    `compute` takes positions in `keys` and in `stores`. A batch at a time and in order, it yields
    those examples' features for each of those stores.
    """
    keys, rows, copies = np.unique(keys, return_index=True, return_inverse=True)
    features = [np.empty((len(keys), width), np.float32) for _ in stores]
    is_missing = np.ones((len(stores), len(keys)), bool)
    for store, own, lacks in zip(stores, features, is_missing, strict=True):
        for positions, found in store.find(keys):
            own[positions], lacks[positions] = found, False
    if len(missing := np.flatnonzero(is_missing.any(axis=0))):
        lacking, done, kept = np.flatnonzero(is_missing.any(axis=1)).tolist(), 0, 0
        with (
            progress_bar(title, len(keys) - len(missing), len(keys), unit) as bar,
            contextlib.closing(compute(rows[missing], lacking)) as batches,
        ):
            for number, batch in enumerate(batches, start=1):
                positions = missing[done : done + len(batch[0])]
                done += len(positions)
                for index, computed in zip(lacking, batch, strict=True):
                    features[index][positions] = computed
                bar.update(len(positions))
                if number % _BATCHES_IN_A_PART == 0 or done == len(missing):
                    new, kept = missing[kept:done], done
                    for index in lacking:
                        stores[index].add(keys[new], features[index][new])
        trim()
    return [features.pop(0)[copies] for _ in stores]
