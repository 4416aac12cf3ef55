"""Reads a user's `.npz` of features, and refuses one that cannot be audited."""

import math
import re
import zipfile
import zlib
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rdbench_jax.data.features.repeats import find_sources
from rdbench_jax.data.splitting import TEST, TRAIN, part_named, random_share
from rdbench_jax.data.tabular.labelling import (
    MOST_CLASSES,
    MOST_GROUPS,
    MOST_VALUES,
    predicted_classes,
)
from rdbench_jax.errors import UserError, unknown

MOST_BYTES = 4 * 2**30
MOST_ATTRIBUTES = 50
UNNAMED = "attributes"  # the one attribute of a file that gives it no name
_LARGEST_FEATURE = 1e15  # its square must fit in float32
_MOST_SPELLINGS = 10  # of a value, on average
_FAR = 1000  # times a column's range
_KEYS = ("features", "labels", "attributes", "split", "predictions", "names")
_ATTRIBUTE_NAMES = "attribute_names"
_ZERO_FRACTION = re.compile(r"^(-?\d+)\.0+$")
_TEST_SHARE = 0.3
_SAVE = "np.savez(FILE, features=..., labels=..., attributes=...)"


class Column(NamedTuple):
    codes: np.ndarray  # int32 [N]
    names: tuple[str, ...]


class FeatureFile(NamedTuple):
    features: np.ndarray  # float32 [N, D]
    labels: Column
    each_attribute: dict[str, Column]  # by name
    split: np.ndarray | None
    predictions: np.ndarray | None  # of the user's own head, numbered as the labels are
    names: np.ndarray | None  # of the examples
    notes: list[str]
    sources: np.ndarray  # [N]; copies of an example share a number

    @property
    def attributes(self) -> Column | None:
        """One attribute, whose values are the combinations of all the attributes' values."""
        if not self.each_attribute:
            return None
        codes, values = zip(*self.each_attribute.values(), strict=True)
        shape = [len(names) for names in values]
        _check_groups(", ".join(self.each_attribute), self.labels, math.prod(shape))
        combined = np.asarray(np.ravel_multi_index(codes, shape), np.int32)
        return Column(combined, tuple(" & ".join(names) for names in product(*values)))


def _check_groups(key: str, labels: Column, values: int) -> None:
    if (groups := len(labels.names) * values) > MOST_GROUPS:
        raise UserError(
            f"The classes and {key[:80]} make {groups:,} groups; the limit is {MOST_GROUPS:,}. "
            "Merge values, or choose fewer attributes."
        )


def _header(archive: zipfile.ZipFile, member: str) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(member) as file:
        is_first_format = np.lib.format.read_magic(file) == (1, 0)
        formats = np.lib.format
        read = formats.read_array_header_1_0 if is_first_format else formats.read_array_header_2_0
        shape, _, dtype = read(file)
    return shape, dtype


def _declared_bytes(archive: zipfile.ZipFile, member: str, path: Path) -> int:
    """From the array's header, so that nothing large or pickled is read."""
    shape, dtype = _header(archive, member)
    if dtype.hasobject:
        raise UserError(
            f"{path}: {member.removesuffix('.npy')} holds pickled Python objects, which are never "
            "loaded. Save words as np.asarray(values, str), and numbers as a rectangular array."
        )
    return math.prod(shape) * max(dtype.itemsize, 4)  # narrower numbers become float32


def _names_the_attributes(archive: zipfile.ZipFile, members: dict[str, str]) -> bool:
    """Beside a single attribute, an array of that name may just as well list its values."""
    if not {"attributes", _ATTRIBUTE_NAMES} <= members.keys():
        return False
    shape, dtype = _header(archive, members[_ATTRIBUTE_NAMES])
    is_one_name = math.prod(shape) == 1 and not dtype.hasobject
    return is_one_name or math.prod(_header(archive, members["attributes"])[0][1:]) > 1


def _read_arrays(
    path: Path, picked: Sequence[str], notes: list[str]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The known and the `picked` arrays, and the names of the others."""
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            members: dict[str, str] = {}
            for member in archive.namelist():
                key = member.removesuffix(".npy").strip().lower()
                if members.setdefault(key, member) != member:
                    raise UserError(f"{path} holds {key} twice, in different spellings. Keep one.")
            keys = [*_KEYS, *(name.strip().lower() for name in picked)]
            keys += [_ATTRIBUTE_NAMES] * _names_the_attributes(archive, members)
            others = sorted(members.keys() - keys)
            if missing := [key for key in _KEYS[:2] if key not in members]:
                found = ", ".join(sorted(members)[:8]) or "nothing"
                raise UserError(f"{path} has no {missing[0]}; it holds {found}. Write {_SAVE}.")
            if others and not picked:
                notes.append(
                    f"Not read: {', '.join(others)}. The names read: {', '.join(_KEYS)}, and any "
                    "that is chosen as an attribute."
                )
            wanted = {key: members[key] for key in keys if key in members}
            size = sum(_declared_bytes(archive, member, path) for member in wanted.values())
            if size > MOST_BYTES:
                raise UserError(
                    f"{path} unpacks to {size / 2**30:.1f} GiB; the limit is "
                    f"{MOST_BYTES // 2**30}. Audit a random sample of its rows."
                )
            return {
                key: np.lib.format.read_array(archive.open(member), allow_pickle=False)
                for key, member in wanted.items()
            }, others
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise UserError(
            f"{path} is no .npz file, or is truncated. Write it with {_SAVE}."
        ) from error


def as_features(array: np.ndarray) -> np.ndarray:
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


def _column(key: str, values: np.ndarray, most: int, notes: list[str]) -> Column:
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
    if len(distinct) > _MOST_SPELLINGS * most:
        raise UserError(f"{key} has {len(distinct):,} values; the limit is {most:,}.")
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
    if len(first) > most:
        raise UserError(f"{key} has {len(first):,} values; the limit is {most:,}.")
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


def _parts(column: Column) -> np.ndarray:
    parts = [*map(part_named, column.names)]
    if None in parts:
        raise UserError(
            f"split has the value {column.names[parts.index(None)]!r}, which names no split. "
            "Write train, val or test, or 0, 1 or 2."
        )
    return np.array(parts)[column.codes]


def _by_name(arrays: dict[str, np.ndarray], size: int) -> dict[str, np.ndarray]:
    """Takes `attributes` out of the arrays, as one vector for each of its columns."""
    if (table := arrays.pop("attributes", None)) is None:
        return {}
    if table.ndim != 2 or len(table) != size or not table.size:
        table = _vector("attributes", table, size)[:, None]
    width = table.shape[1]
    unnamed = np.arange(width) if width > 1 else np.array(UNNAMED)
    names = [as_word(name).strip() for name in arrays.pop(_ATTRIBUTE_NAMES, unnamed).ravel()]
    if not len(names) == len({name.lower() for name in names if name}) == width:
        raise UserError(
            f"{_ATTRIBUTE_NAMES} must give each of the {width:,} columns of attributes a name of "
            f"its own, but has {len(names):,} entries: {', '.join(names[:8])}."
        )
    return dict(zip(names, table.T, strict=True))


def _pick(
    offered: dict[str, np.ndarray], picked: Sequence[str], unread: list[str]
) -> dict[str, np.ndarray]:
    names = {name.lower(): name for name in offered}
    if missing := [name for name in picked if name.strip().lower() not in names]:
        if not offered and not unread:
            raise UserError(f"The file has no attribute, such as {missing[0]!r}. Write {_SAVE}.")
        raise unknown("attribute", missing[0], [*offered, *unread])
    return {name: offered[name] for name in (names[wish.strip().lower()] for wish in picked)}


def _attributes(
    vectors: dict[str, np.ndarray], labels: Column, may_skip: bool, notes: list[str]
) -> dict[str, Column]:
    if len(vectors) > MOST_ATTRIBUTES:
        raise UserError(
            f"There are {len(vectors):,} attributes; the limit is {MOST_ATTRIBUTES}. Choose some "
            "by name. If they are one-hot columns, save their argmax."
        )
    columns = {}
    for name, values in vectors.items():
        key = name if name == UNNAMED else f"the attribute {name!r}"
        column = _column(key, values, MOST_VALUES, notes)
        _check_groups(key, labels, len(column.names))
        if len(column.names) > 1:
            columns[name] = column
            notes += _note_stand_ins(key, column)
        elif may_skip:
            notes.append(f"Left out {key}, which is always {column.names[0]!r}.")
        else:
            raise _only_one_value(key, column)
    if vectors and not columns:
        raise _only_one_value(key, column)
    return columns


def _only_one_value(key: str, column: Column) -> UserError:
    return UserError(f"Every entry of {key} is {column.names[0]!r}. It needs at least two values.")


def read_features(path: Path, attributes: Sequence[str] = ()) -> FeatureFile:
    """`attributes` picks columns of the array `attributes`, or other arrays, by their names."""
    notes: list[str] = []
    arrays, unread = _read_arrays(path, attributes, notes)
    features = as_features(arrays.pop("features"))
    offered = _by_name(arrays, len(features))
    vectors = {key: _vector(key, array, len(features)) for key, array in arrays.items()}
    labels = _column("labels", vectors["labels"], MOST_CLASSES, notes)
    if len(labels.names) < 2:
        raise _only_one_value("labels", labels)
    notes += _note_stand_ins("labels", labels)
    if attributes:
        others = {key: values for key, values in vectors.items() if key not in _KEYS}
        offered = _pick(others | offered, attributes, unread)
    columns = _attributes(offered, labels, not attributes, notes)
    split = predictions = None
    if "split" in vectors:
        split = _parts(_column("split", vectors["split"], MOST_CLASSES, notes))
    if "predictions" in vectors:
        guesses = _column("predictions", vectors["predictions"], MOST_CLASSES, notes)
        predictions = predicted_classes("predictions", *guesses, labels.names)
    groups = labels.codes * MOST_VALUES + next((column.codes for column in columns.values()), 0)
    sources = find_sources(features, groups, notes)
    names = vectors.get("names")
    return FeatureFile(features, labels, columns, split, predictions, names, notes, sources)


def seeded_split(groups: np.ndarray) -> np.ndarray:
    """Holds out 30% of every group."""
    held_out = random_share(groups, _TEST_SHARE, np.random.RandomState(0))
    return np.where(held_out, TEST, TRAIN)
