"""Joins CelebA's two tables: the publisher's text files, or Kaggle's CSV copies of them."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rdbench_jax.errors import UserError, unknown

if TYPE_CHECKING:
    import pandas as pd

_IMAGE = "image_id"


class Annotations(NamedTuple):
    images: list[str]  # file names, sorted
    partitions: np.ndarray  # 0, 1, 2 for train, validation, test
    columns: dict[str, np.ndarray]  # by the table's own spelling, in the order asked for; 0 or 1


def find_columns(wanted: list[str], known: list[str]) -> list[str]:
    """The `known` spelling of each name, which may be in any letter case."""
    by_lower = {name.lower(): name for name in known}
    for name in wanted:
        if name.lower() not in by_lower:
            raise unknown("CelebA column", name, known)
    return [by_lower[name.lower()] for name in wanted]


def _by_image(path: Path, names: list[str] | None) -> "pd.DataFrame":
    from rdbench_jax.tables import read_table

    table = read_table(path, wanted=[_IMAGE], names=names)
    table = table.set_index(table.pop(_IMAGE).str.strip())
    for image in table.index[table.index.duplicated()]:
        raise UserError(f"{path}: {image} is listed twice. Remove one.")
    return table.sort_index()


def _values(path: Path, column: "pd.Series", allowed: tuple[int, ...]) -> np.ndarray:
    import pandas as pd

    values = pd.to_numeric(column.str.strip(), errors="coerce")
    for image in column.index[~values.isin(allowed)]:
        raise UserError(
            f"{path}: {image} has the value {column[image]!r}, which must be one of {allowed}. "
            "Correct it, or download the file again."
        )
    return values.to_numpy(np.int32)


def read_annotations(attribute_path: Path, partition_path: Path, wanted: list[str]) -> Annotations:
    """The `wanted` columns may be in any letter case."""
    attributes = _by_image(attribute_path, None)
    has_header = partition_path.suffix == ".csv"
    partitions = _by_image(partition_path, None if has_header else [_IMAGE, "partition"])
    if len(strays := attributes.index.symmetric_difference(partitions.index)):
        short = partition_path if strays[0] in attributes.index else attribute_path
        raise UserError(
            f"{short} lacks images that the other table has, such as {strays[0]}. It is truncated "
            "or from another copy: download it again."
        )
    columns = {
        name: _values(attribute_path, attributes[name], (-1, 0, 1)).clip(0)
        for name in find_columns(wanted, list(attributes))
    }
    (partition,) = find_columns(["partition"], list(partitions))
    parts = _values(partition_path, partitions[partition], (0, 1, 2))
    return Annotations(attributes.index.tolist(), parts, columns)
