"""Reads a file's features a few rows at a time, exactly as they were saved. It needs no labels."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from rdbench_jax.data.features.file import MOST_BYTES
from rdbench_jax.errors import UserError

_SAVE = "np.savez(FILE, features=...)"


def is_features_file(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".npy") and not path.is_dir()


class StoredArray(NamedTuple):
    """An open array, whose `file` stands at its next row."""

    file: IO[bytes]
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype

    def pieces(self, rows: int) -> Iterator[np.ndarray]:
        starts = range(0, self.shape[0], rows)
        if self.by_column:
            whole = self._read(self.shape[::-1]).T
            return (whole[start : start + rows] for start in starts)
        return (self._read((min(rows, self.shape[0] - s), *self.shape[1:])) for s in starts)

    def _read(self, shape: tuple[int, ...]) -> np.ndarray:
        if len(content := self.file.read(size := math.prod(shape) * self.dtype.itemsize)) < size:
            raise EOFError
        return np.frombuffer(content, self.dtype).reshape(shape)


def _open_array(file: IO[bytes], what: str) -> StoredArray:
    formats = np.lib.format
    try:
        is_first_format = formats.read_magic(file) == (1, 0)
        read = formats.read_array_header_1_0 if is_first_format else formats.read_array_header_2_0
        array = StoredArray(file, *read(file))
    except ValueError as error:
        raise EOFError from error
    if array.dtype.hasobject:
        raise UserError(
            f"{what} holds pickled Python objects, which are never loaded. Save words as "
            "np.asarray(values, str), and numbers as a rectangular array."
        )
    if array.by_column and math.prod(array.shape) * array.dtype.itemsize > MOST_BYTES:
        raise UserError(
            f"{what} is saved column by column, and has over {MOST_BYTES // 2**30} GiB. Save "
            "np.ascontiguousarray of it."
        )
    return array


def _open_arrays(path: Path, stack: contextlib.ExitStack) -> dict[str, StoredArray]:
    if path.suffix.lower() == ".npy":
        return {"features": _open_array(stack.enter_context(path.open("rb")), str(path))}
    archive, arrays = stack.enter_context(zipfile.ZipFile(path)), {}
    for member in archive.namelist():
        if (key := member.removesuffix(".npy").strip().lower()) in arrays:
            raise UserError(f"{path} holds {key} twice, in different spellings. Keep one.")
        if key in ("features", "names"):
            arrays[key] = _open_array(stack.enter_context(archive.open(member)), f"{path}: {key}")
    if "features" not in arrays:
        raise UserError(f"{path} has no array named features. Write it with {_SAVE}.")
    return arrays


@contextlib.contextmanager
def open_features(path: Path) -> Iterator[tuple[StoredArray, StoredArray | None]]:
    """The arrays `features` [N, D] and `names` of a .npz file, or the one array of a .npy file."""
    try:
        with contextlib.ExitStack() as stack:
            arrays = _open_arrays(path, stack)
            features, names = arrays["features"], arrays.get("names")
            if len(features.shape) != 2 or not all(features.shape):
                raise UserError(
                    f"{path} must hold features [examples, features], not an array of the shape "
                    f"{list(features.shape)}."
                )
            if names and names.shape not in ((size := features.shape[0],), (size, 1)):
                raise UserError(f"{path} needs one of its names for each of its {size:,} rows.")
            yield features, names
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(
            f"{path} is no NumPy file, or is truncated or damaged. Write it with {_SAVE}."
        ) from error
