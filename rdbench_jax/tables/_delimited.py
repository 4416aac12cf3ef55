"""CSV, TSV and their kin.

Python's strict reader defines the result and words the errors. Arrow's is many times faster but
lets stray quotes swallow rows, so it only gets blocks whose quoting is regular.
"""

import contextlib
import csv
import io
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rdbench_jax.errors import UserError
from rdbench_jax.tables import _header
from rdbench_jax.tables._source import Batch, Source, is_blank, to_batch

_SEPARATORS = ",;\t|"
_SAMPLE_CHARACTERS = 1_000_000
_BLOCK_CHARACTERS = 4_000_000
_LONGEST_LINE = 16_000_000


class _Layout(NamedTuple):
    separator: str
    header: list[str]
    titles: list[list[str]]
    lines_above: int  # the lines before the first row of data
    padded: bool  # whether spaces follow the separators
    quoted: bool  # False if quotes are ordinary characters


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def _read_lines(path: Path, file: TextIO, size: int) -> str:
    text, rest = file.read(size), file.readline(_LONGEST_LINE)
    if len(rest) == _LONGEST_LINE:
        raise UserError(f"{path} has a line of over {_LONGEST_LINE:,} characters. Is it a table?")
    return text + rest


def _has_regular_quotes(text: str, separator: str) -> bool:
    """Whether every cell that opens a quote closes it just before the cell's end."""
    if '"' not in text:
        return True
    ends = rf"\x{ord(separator):02x}\r\n"
    cell = rf'(?:"(?:[^"]|"")*"|[^"{ends}][^{ends}]*)?'
    pattern = rf"\A{cell}(?:[{ends}]{cell})*\z"
    return pc.match_substring_regex(pa.scalar(text.encode()), pattern).as_py()


def _are_quotes_plain(lines: Sequence[str], width: int) -> bool:
    """Many programs write TSV without quoting, so a quote there may open no quoted cell."""
    rectangular = all(line.count("\t") == width - 1 for line in lines if line.strip())
    return rectangular and not _has_regular_quotes("".join(lines), "\t")


def _try_layout(
    lines: Sequence[str], separator: str, wanted: Sequence[str], names: Sequence[str] | None
) -> tuple[tuple[float, ...], _Layout] | None:
    """How well the separator suits the file's first lines, and the layout that it implies."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    numbered = ((row, reader.line_num) for row in reader if not is_blank(row))
    sample = list(itertools.islice(numbered, _header.SAMPLE_ROWS))
    if not sample:
        return None
    rows, ends = [row for row, _ in sample], [0, *(end for _, end in sample)]
    if names is None:
        first = _header.find_header(rows, wanted)
        header, titles, lines_above = rows[first], rows[:first], ends[first + 1]
    else:
        first, titles = _header.find_first_record(rows, names)
        header, lines_above = list(names), ends[first]
        first = min(first, len(rows) - 1)
    top = "".join(lines[ends[first] : ends[first + 1]]).strip()
    padded = separator != "\t" and 0 < len(rows[first]) - 1 <= top.count(f"{separator} ")
    if padded and names is None:  # The spaces may lie within quoted names.
        padded = f"{separator} " in re.sub(r'"[^"]*"', '""', top)
    quoted = separator != "\t" or not _are_quotes_plain(lines[lines_above:], len(header))
    fitting = sum(len(row) == len(header) for row in rows) / len(rows)
    merit = (_header.count_found(header, wanted), len(header) > 1, fitting, len(rows[first]))
    return merit, _Layout(separator, header, titles, lines_above, padded, quoted)


def _find_layout(
    path: Path, lines: Sequence[str], wanted: Sequence[str], names: Sequence[str] | None
) -> _Layout:
    trials = [_try_layout(lines, separator, wanted, names) for separator in _SEPARATORS]
    if None in trials:
        raise UserError(f"{path} is empty.")
    (found, _, fitting, width), layout = max(filter(None, trials), key=lambda trial: trial[0])
    # Cells may hold spaces, so they separate only where one column can't be what was asked for.
    if width == 1 and (spaced := _try_layout([*map(str.strip, lines)], " ", wanted, names)):
        (spaced_found, _, spaced_fitting, _), spaced_layout = spaced
        if spaced_fitting > fitting if names else spaced_found > found:
            return spaced_layout._replace(padded=True)
    return layout


def _parse_quickly(block: str, layout: _Layout) -> Batch | None:
    """None if the block needs the strict reader."""
    if layout.separator == " ":  # Arrow would see empty cells in a run of spaces.
        return None
    has_quotes = layout.quoted and '"' in block
    if has_quotes and (layout.padded or not _has_regular_quotes(block, layout.separator)):
        return None
    data = f"\n{block}".encode()  # Arrow would drop a byte-order mark that starts a cell.
    columns = [str(index) for index in range(len(layout.header))]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                column_names=columns, block_size=len(data) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                quote_char='"' if layout.quoted else False,
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(columns, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    batch = [column.combine_chunks() for column in table.columns]
    return [pc.ascii_ltrim(column, " ") for column in batch] if layout.padded else batch


def _parse_strictly(
    path: Path, block: str, file: TextIO, layout: _Layout, lines_above: int
) -> tuple[Batch, int]:
    """Also takes from `file` the rest of a row that the block cuts. Returns the lines read."""
    lines, width = _lines(block), len(layout.header)
    reader = csv.reader(
        itertools.chain(lines, iter(file.readline, "")),
        delimiter=layout.separator,
        skipinitialspace=layout.padded,
        quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
        strict=True,
    )
    rows = []
    while reader.line_num < len(lines):
        line = lines_above + reader.line_num + 1
        try:
            row = next(reader)
        except csv.Error as error:
            raise UserError(
                f"{path}, line {line:,}: a cell opens a quote that doesn't close at the cell's "
                'end. Put the whole cell in quotes, and write "" for each quote within it.'
            ) from error
        if len(row) == width:
            rows.append(row)
        elif len(row) > width and is_blank(row[width:]):
            rows.append(row[:width])
        elif not is_blank(row):
            remedy = (
                f"Put quotes around any cell that holds {layout.separator!r}, such as a decimal."
                if len(row) > width
                else "Complete or remove the line. The file may be cut short."
            )
            raise UserError(
                f"{path}, line {line:,} has {len(row)} cell(s), but the table has {width} "
                f"column(s). {remedy}"
            )
    return to_batch(rows, width), reader.line_num


def _count_lines(block: str) -> int:
    returns = block.count("\r") - block.count("\r\n") if "\r" in block else 0
    return block.count("\n") + returns


def _batches(path: Path, file: TextIO, layout: _Layout) -> Iterator[Batch]:
    file.seek(0)
    for _ in range(layout.lines_above):
        file.readline()
    lines_above = layout.lines_above
    while block := _read_lines(path, file, _BLOCK_CHARACTERS):
        if (batch := _parse_quickly(block, layout)) is not None:
            lines_above += _count_lines(block)
        else:
            batch, lines = _parse_strictly(path, block, file, layout, lines_above)
            lines_above += lines
        yield batch


@contextlib.contextmanager
def open_delimited(
    path: Path, wanted: Sequence[str], names: Sequence[str] | None
) -> Iterator[Source]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * _LONGEST_LINE))
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = _lines(_read_lines(path, file, _SAMPLE_CHARACTERS))
        layout = _find_layout(path, lines, wanted, names)
        if layout.titles:
            logging.getLogger(__name__).warning(_header.describe_titles(path, layout.titles))
        yield Source(layout.header, _batches(path, file, layout))
