"""Reads CelebA's two tables: the publisher's text files, or Kaggle's CSV copies of them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rdbench_jax.data.lines import numbered_lines
from rdbench_jax.errors import UserError, unknown

# No name or value in these tables holds a separator or a quote, so one pattern reads every form.
_CELL = re.compile(r"""[^\s,;|"']+""")
_IMAGE_NAME = re.compile(r".+\.(jpe?g|png)", re.IGNORECASE)
_SIGNS = {"1": 1, "+1": 1, "-1": 0, "0": 0}
_PARTITIONS = {"0": 0, "1": 1, "2": 2}


class _Table(NamedTuple):
    path: Path
    preamble: list[list[str]]  # the lines above the first image: a title, a count, a header
    rows: dict[str, tuple[int, list[str]]]  # image name -> line number, cells

    def column(self, index: int, width: int, codes: Mapping[str, int]) -> dict[str, int]:
        values = {}
        for name, (line, cells) in self.rows.items():
            if len(cells) != width:
                raise UserError(
                    f"{self.path}, line {line}: {name} has {len(cells)} cells, not {width}. "
                    "Correct the line or, if the file is truncated, download it again."
                )
            code = codes.get(cells[index].removesuffix(".0"))
            if code is None:
                raise UserError(
                    f"{self.path}, line {line}: {name} has the value {cells[index]!r}, which must "
                    f"be one of {', '.join(codes)}. Correct it, or download the file again."
                )
            values[name] = code
        return values


def _read_table(path: Path) -> _Table:
    table = _Table(path, [], {})
    for number, line in numbered_lines(path):
        cells = _CELL.findall(line)
        if not cells:
            continue
        if image := next(filter(_IMAGE_NAME.fullmatch, cells), None):
            if image in table.rows:
                raise UserError(f"{path}, line {number}: {image} is listed twice. Remove one.")
            table.rows[image] = (number, cells)
        elif table.rows:
            raise UserError(
                f"{path}, line {number}: expected an image's file name, found {cells[0][:40]!r}. "
                "Remove the line or, if the file is truncated, download it again."
            )
        else:
            table.preamble.append(cells)
    if not table.rows:
        raise UserError(
            f"{path} has no line with an image's file name, such as 000001.jpg. "
            "It is empty, truncated or another file: download it again."
        )
    return table


def _column_names(table: _Table) -> list[str]:
    if not table.preamble:
        raise UserError(f"{table.path} has no header with the columns' names. Download it again.")
    *above, header = table.preamble
    for cells in above:
        if len(cells) == 1 and cells[0].isdecimal() and int(cells[0]) != len(table.rows):
            raise UserError(
                f"{table.path} announces {cells[0]} images but lists {len(table.rows)}. It is "
                "truncated: download it again. If you cut it on purpose, correct the count."
            )
    # The publisher's header leaves the first column unnamed, and so does pandas with its index.
    image, (line, cells) = next(iter(table.rows.items()))
    lower = [name.lower() for name in header]
    unnamed = len(cells) - len(header)
    position = lower.index("image_id") + unnamed if "image_id" in lower else 0
    if unnamed not in (0, 1) or position != cells.index(image):
        raise UserError(
            f"{table.path}: the header's {len(header)} names don't fit the {len(cells)} cells of "
            f"line {line}. Give each column a one-word name, the file names' being image_id, and "
            "leave no cell empty."
        )
    names = ["image_id" if index == position else "" for index in range(unnamed)] + header
    if len({name.lower() for name in names}) != len(names):
        raise UserError(f"{table.path} names a column twice. Correct its header.")
    return names


def find_columns(wanted: list[str], known: list[str]) -> list[str]:
    """The `known` spelling of each name, which may be in any letter case."""
    by_lower = {name.lower(): name for name in known}
    for name in wanted:
        if name.lower() not in by_lower:
            raise unknown("CelebA column", name, known)
    return [by_lower[name.lower()] for name in wanted]


class Annotations(NamedTuple):
    images: list[str]  # file names, sorted
    partitions: np.ndarray  # 0, 1, 2 for train, validation, test
    columns: dict[str, np.ndarray]  # by the table's own spelling, in the order asked for; 0 or 1


def read_annotations(attribute_path: Path, partition_path: Path, wanted: list[str]) -> Annotations:
    """Joins the tables by file name. The `wanted` columns may be in any letter case."""
    attributes, partitions = _read_table(attribute_path), _read_table(partition_path)
    names = _column_names(attributes)
    known = [name for name in names if name.lower() not in ("", "image_id")]
    columns = {
        name: attributes.column(names.index(name), len(names), _SIGNS)
        for name in find_columns(wanted, known)
    }
    # The publisher's partition file has no header, though a user's may have a title.
    has_header = any(
        {"image_id", "partition"} <= {*map(str.lower, c)} for c in partitions.preamble[-1:]
    )
    layout = (
        [name.lower() for name in _column_names(partitions)] if has_header else ["", "partition"]
    )
    split_of = partitions.column(layout.index("partition"), len(layout), _PARTITIONS)

    for table, other in ((attributes, partitions), (partitions, attributes)):
        if missing := other.rows.keys() - table.rows.keys():
            raise UserError(
                f"{table.path} lacks {len(missing):,} of the images in {other.path.name}, such as "
                f"{min(missing)}. It is truncated or from another copy: download it again."
            )
    images = sorted(attributes.rows)

    def in_order(values: Mapping[str, int]) -> np.ndarray:
        return np.array([values[image] for image in images], np.int32)

    return Annotations(
        images, in_order(split_of), {name: in_order(values) for name, values in columns.items()}
    )
