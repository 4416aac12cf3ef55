"""Reads a user's `.npz` of features, and refuses one that cannot be audited."""

import math
import re
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rdbench_jax.data.features.repeats import find_sources
from rdbench_jax.data.splitting import random_share
from rdbench_jax.errors import UserError

TRAIN, VALIDATION, TEST = 0, 1, 2

MOST_BYTES = 4 * 2**30
MOST_CLASSES = 100  # and as many attribute values
MOST_GROUPS = 1000
_LARGEST_FEATURE = 1e15  # its square must fit in float32
_FAR = 1000  # times a column's range
_KEYS = ("features", "labels", "attributes", "split", "predictions", "names")
_SPLITS = {"0": 0, "1": 1, "2": 2, "train": 0, "val": 1, "valid": 1, "validation": 1, "test": 2}
_ZERO_FRACTION = re.compile(r"^(-?\d+)\.0+$")
_TEST_SHARE = 0.3
_SAVE = "np.savez(FILE, features=..., labels=..., attributes=...)"


class Column(NamedTuple):
    codes: np.ndarray  # int32 [N]
    names: tuple[str, ...]


class FeatureFile(NamedTuple):
    features: np.ndarray  # float32 [N, D]
    labels: Column
    attributes: Column | None
    split: np.ndarray | None
    predictions: np.ndarray | None  # of the user's own head, numbered as the labels are
    names: np.ndarray | None  # of the examples
    notes: list[str]
    sources: np.ndarray  # [N]; copies of an example share a number


def _declared_bytes(archive: zipfile.ZipFile, member: str, path: Path) -> int:
    """From the array's header, so that nothing large or pickled is read."""
    with archive.open(member) as file:
        is_first_format = np.lib.format.read_magic(file) == (1, 0)
        formats = np.lib.format
        read = formats.read_array_header_1_0 if is_first_format else formats.read_array_header_2_0
        shape, _, dtype = read(file)
    if dtype.hasobject:
        raise UserError(
            f"{path}: {member.removesuffix('.npy')} holds pickled Python objects, which are never "
            "loaded. Save words as np.asarray(values, str), and numbers as a rectangular array."
        )
    return math.prod(shape) * max(dtype.itemsize, 4)  # narrower numbers become float32


def _read_arrays(path: Path, notes: list[str]) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            members: dict[str, str] = {}
            for member in archive.namelist():
                key = member.removesuffix(".npy").strip().lower()
                if members.setdefault(key, member) != member:
                    raise UserError(f"{path} holds {key} twice, in different spellings. Keep one.")
            others = sorted(members.keys() - _KEYS)
            if missing := [key for key in _KEYS[:2] if key not in members]:
                found = ", ".join(sorted(members)[:8]) or "nothing"
                raise UserError(f"{path} has no {missing[0]}; it holds {found}. Write {_SAVE}.")
            if others:
                notes.append(f"Not read: {', '.join(others)}. The names read: {', '.join(_KEYS)}.")
            wanted = {key: members[key] for key in _KEYS if key in members}
            size = sum(_declared_bytes(archive, member, path) for member in wanted.values())
            if size > MOST_BYTES:
                raise UserError(
                    f"{path} unpacks to {size / 2**30:.1f} GiB; the limit is "
                    f"{MOST_BYTES // 2**30}. Audit a random sample of its rows."
                )
            return {
                key: np.lib.format.read_array(archive.open(member), allow_pickle=False)
                for key, member in wanted.items()
            }
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise UserError(
            f"{path} is no .npz file, or is truncated. Write it with {_SAVE}."
        ) from error


def _features(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "fiub":
        raise UserError(
            f"features must be numbers, not {array.dtype}. A .npz file can't hold bfloat16: "
            "convert to float32 before saving."
        )
    if array.ndim != 2 or not array.size:
        raise UserError(
            f"features must be numbers [examples, features], not of the shape {array.shape}. "
            "Average over any spatial or token axes first."
        )
    usable = (array.max(axis=1) < np.float64(_LARGEST_FEATURE)) & (
        array.min(axis=1) > np.float64(-_LARGEST_FEATURE)
    )
    if not usable.all():
        raise UserError(
            f"features are NaN, infinite or beyond {_LARGEST_FEATURE:g} in {np.sum(~usable):,} "
            f"rows, first in row {usable.argmin()}. Export them again, or leave those rows out."
        )
    if np.can_cast(array.dtype, np.float32):
        return array.astype(np.float32, copy=False)
    # float32 would round away the variation of a column far from 0, such as a time stamp. No
    # figure depends on where 0 lies.
    low, high = array.min(axis=0).astype(float), array.max(axis=0).astype(float)
    origin = np.where(np.abs(low) > _FAR * (high - low), low, 0)
    return np.subtract(array, origin, out=np.empty(array.shape, np.float32), casting="same_kind")


def _vector(key: str, array: np.ndarray, size: int) -> np.ndarray:
    if array.shape not in ((size,), (size, 1)):
        raise UserError(
            f"{key} must have one entry for each of the {size:,} rows of features, but has the "
            f"shape {array.shape}."
        )
    return array.reshape(size)


def as_word(entry: object) -> str:
    return entry.decode(errors="replace") if isinstance(entry, bytes) else str(entry)


def _key(word: str) -> str:
    """Equal for words that differ only in case or padding, and for 1 and 1.0."""
    return _ZERO_FRACTION.sub(r"\1", word.strip().casefold())


def _column(key: str, values: np.ndarray, notes: list[str]) -> Column:
    """Whole numbers or words, in sorted order. Spellings of one value are merged."""
    if values.dtype.kind == "f":
        if not np.isfinite(values).all():
            missing = np.sum(~np.isfinite(values))
            raise UserError(f"{key} is missing in {missing:,} rows. Fill them or leave them out.")
        if (values != values.round()).any():
            raise UserError(f"{key} must be whole numbers or words. Bin fractions, or take argmax.")
        if np.abs(values).max() >= np.float64(2**63):
            raise UserError(f"{key} has numbers too large to be classes. Number them from 0.")
    if values.dtype.kind in "fb":
        values = values.astype(np.int64)
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) > MOST_GROUPS:
        raise UserError(f"{key} has {len(distinct):,} values; the limit is {MOST_CLASSES}.")
    words = list(map(as_word, distinct))
    first: dict[str, str] = {}
    merged = [first.setdefault(_key(word), word.strip()) for word in words]
    if "" in first:
        missing = np.isin(codes, [i for i, word in enumerate(merged) if not word]).sum()
        raise UserError(f"{key} is empty in {missing:,} rows. Fill them or leave them out.")
    if len(first) < len(words):
        notes.append(
            f"Values of {key} that differ only in case, padding or number format were merged."
        )
    if len(first) > MOST_CLASSES:
        raise UserError(f"{key} has {len(first):,} values; the limit is {MOST_CLASSES}.")
    names = tuple(first.values())
    return Column(np.array([names.index(word) for word in merged], np.int32)[codes], names)


def _note_stand_ins(key: str, column: Column) -> list[str]:
    """Counts values that may mean "missing". Of two values, -1 is just the negative one."""
    stand_ins = {"nan", "<na>", "none"} | ({"-1"} if len(column.names) > 2 else set())
    return [
        f"{key} is {name!r} in {count:,} rows, which counts as a value of its own, not as missing."
        for name, count in zip(column.names, np.bincount(column.codes), strict=True)
        if name.casefold() in stand_ins
    ]


def _translate(key: str, column: Column, meanings: dict[str, int]) -> np.ndarray:
    for name in column.names:
        if _key(name) not in meanings:
            raise UserError(f"{key} has the value {name!r}, not one of {', '.join(meanings)}.")
    return np.array([meanings[_key(name)] for name in column.names])[column.codes]


def read_features(path: Path) -> FeatureFile:
    notes: list[str] = []
    arrays = _read_arrays(path, notes)
    features = _features(arrays.pop("features"))
    vectors = {key: _vector(key, array, len(features)) for key, array in arrays.items()}
    names = vectors.pop("names", None)
    columns = {key: _column(key, values, notes) for key, values in vectors.items()}
    labels, attributes = columns["labels"], columns.get("attributes")
    for key, column in (("labels", labels), ("attributes", attributes)):
        if column and len(column.names) < 2:
            raise UserError(
                f"All {key} are {column.names[0]!r}. An audit needs at least two values."
            )
    if attributes and (groups := len(labels.names) * len(attributes.names)) > MOST_GROUPS:
        raise UserError(f"There are {groups:,} groups; the limit is {MOST_GROUPS:,}. Merge values.")
    for key, column in (("labels", labels), ("attributes", attributes)):
        notes += _note_stand_ins(key, column) if column else []
    classes = {_key(name): code for code, name in enumerate(labels.names)}
    split, predictions = (
        _translate(key, columns[key], meanings) if key in columns else None
        for key, meanings in (("split", _SPLITS), ("predictions", classes))
    )
    groups = labels.codes * MOST_CLASSES + (attributes.codes if attributes else 0)
    sources = find_sources(features, groups, notes)
    return FeatureFile(features, labels, attributes, split, predictions, names, notes, sources)


def seeded_split(groups: np.ndarray) -> np.ndarray:
    """Holds out 30% of every group."""
    held_out = random_share(groups, _TEST_SHARE, np.random.RandomState(0))
    return np.where(held_out, TEST, TRAIN)
