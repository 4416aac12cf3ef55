"""Knows photographs by their bytes, and finds those that can't be decoded."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core.notes import note
from rdbench_jax.data.copies import by_split
from rdbench_jax.data.images.cache import cached
from rdbench_jax.data.images.decoding import Encoded, is_turned, list_some, unusable
from rdbench_jax.data.images.depth import find_white
from rdbench_jax.data.images.pixels import level_range
from rdbench_jax.data.images.store import are_usable, decoded_version, files_version, in_chunks
from rdbench_jax.data.splitting import SPLIT_NAMES
from rdbench_jax.data.tfds import Records


class Checked(NamedTuple):
    """For each split, the rows to use, and a digest of each of their files."""

    rows: list[np.ndarray]
    digests: list[np.ndarray]
    upright: bool  # Some photograph is to be turned. If none is, their cached pixels still serve.


class _Listing(NamedTuple):
    images: Sequence[Encoded]
    source: str
    version: str  # changes whenever any image does


def _digest(image: Encoded) -> int:
    # A file that can't be read is reported when it is decoded. Until then it is like no other.
    content = ascii(image).encode()
    with contextlib.suppress(OSError):
        content = (Path(image) if isinstance(image, str) else image).read_bytes()
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def _digests(listing: _Listing) -> np.ndarray:
    def read() -> np.ndarray:
        return np.fromiter(in_chunks(_digest, listing.images), np.uint64)

    return cached(listing.source, "digests", listing.version, read)


def _usable(listing: _Listing) -> np.ndarray:
    version = decoded_version(listing.version)
    return cached(listing.source, "usable", version, lambda: are_usable(listing.images))


def _turned(listing: _Listing) -> np.ndarray:
    def read() -> np.ndarray:
        return np.fromiter(in_chunks(is_turned, listing.images), bool)

    return cached(listing.source, "turned", decoded_version(listing.version), read)


def _list_files(folder: Path, names: Sequence[str]) -> tuple[_Listing, np.ndarray]:
    """Sorted, so that every split of the same files shares a cache; and where each name is."""
    source = str(folder.resolve())
    distinct, places = np.unique(np.array(names, object), return_inverse=True)
    paths = [os.path.join(source, name) for name in distinct]
    return _Listing(paths, source, files_version(paths)), places


def _check(
    config: ConfigDict, listing: _Listing, places: Sequence[np.ndarray], names: Sequence[Encoded]
) -> Checked:
    rows = [np.arange(len(split)) for split in places]
    if config.data.get("skip_damaged", False):
        usable = _usable(listing)
        rows = [np.flatnonzero(usable[split]) for split in places]
        for title, split, kept in zip(SPLIT_NAMES, places, rows, strict=True):
            if len(split) and not len(kept):
                remedy = f"Replace them: the {title} split has no other."
                raise unusable([listing.images[place] for place in split], remedy)
        if len(lost := np.flatnonzero(~usable[np.concatenate(places)])):
            note(
                f"left out {len(lost):,} missing or damaged image(s), as data.skip_damaged asks: "
                f"{list_some([str(names[row]) for row in lost.tolist()], ', ')}."
            )
    digests = _digests(listing)
    turned = _turned(listing) if config.data.get("upright") else np.zeros(len(digests), bool)
    # Once it is turned a photograph is another, so no run resumes with the other pixels.
    digests = np.where(turned, ~digests, digests)
    by_row = [digests[split[kept]] for split, kept in zip(places, rows, strict=True)]
    return Checked(rows, by_row, bool(turned.any()))


def file_digests(folder: Path, names: Sequence[str]) -> np.ndarray:
    listing, places = _list_files(folder, names)
    return _digests(listing)[places]


def of_each_file(
    folder: Path, names: Sequence[str], kind: str, read: Callable[[Any], Any]
) -> np.ndarray:
    """`read` of each file's path, cached as `kind` until a file changes."""
    (paths, source, version), places = _list_files(folder, names)
    found = cached(
        source, kind, decoded_version(version), lambda: np.array([*in_chunks(read, paths)])
    )
    return found[places]


def file_white(folder: Path, names: Sequence[str], known: int) -> int:
    return find_white(of_each_file(folder, names, "levels", level_range), names, known)


def check_files(config: ConfigDict, folder: Path, splits: Sequence[Sequence[str]]) -> Checked:
    """Applies `data.skip_damaged` to the files of the training, validation and test splits."""
    names = [name for split in splits for name in split]
    listing, places = _list_files(folder, names)
    return _check(config, listing, by_split(places, splits), names)


def check_records(config: ConfigDict, splits: Sequence[Records]) -> Checked:
    """`check_files` for the splits of a TFDS set."""
    images = [image for split in splits for image in split.images()]
    version = "-".join(split.version() for split in splits)
    listing = _Listing(images, str(splits[0].folder), version)
    return _check(config, listing, by_split(np.arange(len(images)), splits), images)
