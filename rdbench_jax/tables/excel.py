"""Excel workbooks. Formulas give the values that were saved with them."""

import contextlib
import itertools
import logging
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rdbench_jax.errors import UserError
from rdbench_jax.tables import header
from rdbench_jax.tables.source import (
    CELLS_PER_BATCH,
    MOST_COLUMNS,
    Batch,
    Source,
    check_limit,
    to_batch,
)

_MOST_UNZIPPED_MEGABYTES = 300

_Rows = Iterator[list[str]]


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl share no error type.
        raise UserError(
            f"{path} is damaged, or is a zip archive but no Excel workbook. "
            "Unpack it, or save it again as .xlsx or CSV."
        ) from error


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # Excel's own precision
    return "" if value is None else str(value)


def _rows(path: Path, sheet: Any) -> _Rows:
    sheet.reset_dimensions()  # Some programs record the wrong ones.
    with _reading(path):
        for values in sheet.iter_rows(values_only=True):
            row = list(map(_text, values))
            while row and not row[-1].strip():
                row.pop()
            check_limit(path, len(row), MOST_COLUMNS, "columns")
            yield row


def _pad(row: list[str], width: int) -> list[str]:
    return row + [""] * (width - len(row))


def _sample(path: Path, sheet: Any) -> list[list[str]]:
    rows = list(itertools.islice(filter(None, _rows(path, sheet)), header.SAMPLE_ROWS))
    width = max(map(len, rows), default=0)
    return [_pad(row, width) for row in rows]


def _batches(path: Path, rows: _Rows, width: int) -> Iterator[Batch]:
    while block := list(itertools.islice(rows, CELLS_PER_BATCH // width)):
        if stray := next((row[-1] for row in block if len(row) > width), None):
            raise UserError(
                f"{path} has the cell {stray[:40]!r} to the right of the table. "
                "Remove it, or give its column a name."
            )
        yield to_batch([_pad(row, width) for row in block], width)


def _source(path: Path, book: Any, wanted: Sequence[str], names: list[str] | None) -> Source:
    samples = {sheet.title: rows for sheet in book.worksheets if (rows := _sample(path, sheet))}
    if not samples:
        raise UserError(f"{path} is empty.")
    found = {
        title: header.count_found(rows[header.find_header(rows, wanted)], wanted)
        for title, rows in samples.items()
    }
    title, *others = (title for title in found if found[title] == max(found.values()))
    if others:
        logging.getLogger(__name__).warning(
            f"Note: read the sheet {title!r} of {path.name}, and not {others[0]!r}."
        )
    columns, titles, start = header.find_top(samples[title], wanted, names)
    header.note_titles(path, titles)
    records = _rows(path, book[title])
    for _ in range(start):
        next(filter(None, records))
    return Source(columns, _batches(path, records, len(columns)))


@contextlib.contextmanager
def open_excel(path: Path, wanted: Sequence[str], names: list[str] | None) -> Iterator[Source]:
    import openpyxl

    # Given a path, openpyxl would judge the file by its suffix.
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it can't keep
        with _reading(path):
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            check_limit(path, size / 1e6, _MOST_UNZIPPED_MEGABYTES, "MB once unzipped")
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with contextlib.closing(book):
            yield _source(path, book, wanted, names)
