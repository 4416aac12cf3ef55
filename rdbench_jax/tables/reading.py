"""Opens a table of any format, and takes out the rows that hold no data."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rdbench_jax.errors import UserError
from rdbench_jax.tables.celeba import is_celeba, open_celeba
from rdbench_jax.tables.coco import read_coco
from rdbench_jax.tables.delimited import open_delimited
from rdbench_jax.tables.excel import open_excel
from rdbench_jax.tables.frames import FRAME, open_frame
from rdbench_jax.tables.header import UNNAMED, Columns, name_columns
from rdbench_jax.tables.numerals import note_doubtful_points
from rdbench_jax.tables.parquet import open_parquet
from rdbench_jax.tables.source import (
    MOST_CELLS,
    MOST_COLUMNS,
    MOST_MEGABYTES,
    Batch,
    Source,
    check_limit,
)

_LOGGER = logging.getLogger(__name__)
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class Table(NamedTuple):
    """A table that is read as it is used. Each batch has an Arrow string array for each name."""

    names: list[str]
    batches: Iterator[Batch]


def _rows_like(batch: Batch, row: Sequence[str]) -> np.ndarray:
    """Padding aside. It looks at later columns only in the rows that still match."""
    matches = np.arange(len(batch[0]))
    for index, (column, cell) in enumerate(zip(batch, row, strict=True)):
        cells = pc.ascii_trim_whitespace(column.take(matches) if index else column)
        matches = matches[pc.equal(cells, cell.strip()).to_numpy(zero_copy_only=False)]
        if not len(matches):
            break
    return matches


def _without_rows_like(batch: Batch, row: Sequence[str]) -> Batch:
    if not len(matches := _rows_like(batch, row)):
        return batch
    kept = np.delete(np.arange(len(batch[0])), matches)
    return [column.take(kept) for column in batch]


def _without_totals(path: Path, batch: Batch) -> Batch:
    last = [column[-1].as_py().strip() for column in batch]
    index = next(index for index, cell in enumerate([*last, "end"]) if cell)
    figures = last[index + 1 :]
    if (
        any(figures)
        and _TOTAL.fullmatch(last[index])
        and all(re.fullmatch(r"[-+\d.,\s]*", cell) for cell in figures)
        and pc.sum(pc.equal(batch[index], batch[index][-1])).as_py() == 1
    ):
        _LOGGER.warning(f"Note: left out the last row of {path.name}, which holds totals.")
        return [column[:-1] for column in batch]
    return batch


def _without_padding(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Keeps the empty rows between others. Those at the end are a spreadsheet's padding."""
    waiting = 0
    for batch in batches:
        size = len(batch[0])
        filled = np.delete(np.arange(size), _rows_like(batch, [""] * len(batch)))
        if len(filled):
            gap, end = pa.array([""] * waiting, pa.string()), filled[-1] + 1
            yield [pa.concat_arrays([gap, column[:end]]) for column in batch]
        waiting = size - end if len(filled) else waiting + size


def _records(path: Path, source: Source, keep_empty: bool) -> Iterator[Batch]:
    """Leaves out what people and spreadsheets add: blank rows, repeated headers and totals."""
    previous, repeats = None, 0
    for batch in _without_padding(source.batches) if keep_empty else source.batches:
        if not keep_empty:
            batch = _without_rows_like(batch, [""] * len(batch))
        rows = len(batch[0])
        if len(batch) > 1 and not any(cell.strip().isdecimal() for cell in source.header):
            batch = _without_rows_like(batch, source.header)
        repeats += rows - len(batch[0])
        if len(batch[0]):
            if previous:
                yield previous
            previous = batch
    if repeats:
        _LOGGER.warning(f"Note: left out {repeats:,} row(s) of {path.name} that repeat its header.")
    if previous:
        yield _without_totals(path, previous)


def _checked(path: Path, batches: Iterator[Batch], columns: Columns) -> Iterator[Batch]:
    cells = size = 0
    for batch in batches:
        if not cells:
            note_doubtful_points(columns.names, batch)
        cells += len(batch) * len(batch[0])
        size += sum(column.nbytes - 4 * len(column) for column in batch)
        check_limit(path, cells, MOST_CELLS, "cells")
        check_limit(path, size / 1e6, MOST_MEGABYTES, "MB of text")
        for first, other in columns.twins:
            if not batch[first].equals(batch[other]):
                raise UserError(
                    f"{path}: columns {first + 1} and {other + 1} are both named "
                    f"{columns.names[first]!r}, and they differ. Rename one."
                )
        yield batch
    if not cells:
        raise UserError(f"{path} has a header but no rows.")


@contextlib.contextmanager
def _open_source(
    path: Path, wanted: Sequence[str], names: list[str] | None, only_wanted: bool, keep_empty: bool
) -> Iterator[Source]:
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "doesn't exist"
        raise UserError(f"{path} {problem}. Give the path of a table.")
    with path.open("rb") as file:
        start = file.read(16_384)
    is_parquet = start.startswith(b"PAR1\x15") or path.suffix.lower() == ".parquet"
    is_json = re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]', start)
    if not start:
        raise UserError(f"{path} is empty.")
    if names and (is_parquet or is_json):
        raise UserError(f"{path} names its own columns, so it takes no list of names.")
    if is_parquet:
        with open_parquet(path, wanted, only_wanted) as source:
            yield source
        return
    if is_json:
        yield read_coco(path)
        return
    check_limit(path, path.stat().st_size / 1e6, MOST_MEGABYTES, "MB")
    if start.startswith(b"PK\x03\x04"):
        reader = open_excel(path, wanted, names)
    elif is_celeba(path, start):
        reader = open_celeba(path, names)
    else:
        reader = open_delimited(path, wanted, names)
    with reader as source:
        yield Source(source.header, _records(path, source, keep_empty))


@contextlib.contextmanager
def open_table(
    path: str | os.PathLike[str] | pd.DataFrame,
    *,
    wanted: Sequence[str] = (),
    names: Sequence[str] | None = None,
    only_wanted: bool = False,
    keep_empty: bool = False,
) -> Iterator[Table]:
    """Opens a table to be read in batches, with the cells and errors of `read_table`.

    Args:
        path: the table, in any format that `read_table` takes, or a DataFrame.
        wanted: columns that must be there, as in `read_table`.
        names: the columns of a file without a header.
        only_wanted: whether the other columns may be left out, which speeds up Parquet.
        keep_empty: whether a row of empty cells between others is a row. A blank line never is.

    Returns:
        A context manager that gives the `Table`. Read its batches within the `with` block.
    """
    wanted, given = list(wanted), list(names) if names else None
    if isinstance(path, pd.DataFrame):
        path, opening = FRAME, open_frame(path, wanted, given, only_wanted)
    else:
        path = Path(path).expanduser()
        opening = _open_source(path, wanted, given, only_wanted, keep_empty)
    try:
        with opening as source:
            check_limit(path, len(source.header), MOST_COLUMNS, "columns")
            columns = name_columns(path, source.header, wanted)
            yield Table(columns.names, _checked(path, source.batches, columns))
    except UnicodeDecodeError as error:
        raise UserError(
            f'{path} is not UTF-8 text. Unpack it, or save it as UTF-8 (in Excel, as "CSV UTF-8").'
        ) from error


def read_table(
    path: str | os.PathLike[str], *, wanted: Sequence[str] = (), names: Sequence[str] | None = None
) -> pd.DataFrame:
    """Reads all columns as text, exactly as written: "" if empty, and NA or null as words.

    Titles above the header, blank rows and a last row of totals are left out. A repeated name
    gets a number, as in `score.1`.

    Args:
        path: CSV, TSV, Parquet, Excel, CelebA's attribute file or COCO instance annotations.
        wanted: columns that must be there. They are found in any letter case, and come back
            spelt as here.
        names: the columns of a file without a header.

    Returns:
        The rows and columns in the file's order, less any column without a name or a value.

    Raises:
        UserError: naming the cause, if the file is missing, damaged, ambiguous or too large.
    """
    with open_table(path, wanted=wanted, names=names) as table:
        chunks = zip(*table.batches, strict=True)
        arrow = pa.table([pa.chunked_array(column) for column in chunks], names=table.names)
    frame = arrow.to_pandas()
    spare = [name for name in frame if name.startswith(UNNAMED) and (frame[name] == "").all()]
    return frame.drop(columns=[name for name in spare if name not in wanted])
