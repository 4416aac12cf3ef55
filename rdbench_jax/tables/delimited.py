"""CSV, TSV and their kin. Arrow parses every row of data.

The rest is what Arrow can't do: find the separator and the header, stop at a stray quote that would
swallow rows, drop padding and spare cells, and name the line at fault. DuckDB's reader needs such
help too: alone it misreads padded and titled files, and it refuses mixed line ends.
"""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rdbench_jax.errors import UserError
from rdbench_jax.tables import header
from rdbench_jax.tables.source import Batch, Source, is_blank

_SEPARATORS = ",;\t|"
_SAMPLE_CHARACTERS = 1_000_000
_BLOCK_CHARACTERS = 4_000_000
_LONGEST_LINE = 16_000_000
_LINE_END = r"(?:\r\n?|\n|$)"


class _Dialect(NamedTuple):
    separator: str
    padded: bool = False  # whether spaces follow the separators
    quoted: bool = True  # False if quotes are ordinary characters

    def cell_pattern(self) -> str:
        ends = rf"{self.separator}\r\n"
        padding, space = (" *", " ") if self.padded else ("", "")
        quotable = f'{padding}(?:"[^"]*(?:""[^"]*)*"|[^"{space}{ends}][^{ends}]*)?'
        return quotable if self.quoted else f"[^{ends}]*"


class _Layout(NamedTuple):
    found: int  # of the wanted columns
    fitting: float  # the share of rows as wide as the header
    width: int  # of the table's first row
    dialect: _Dialect
    top: header.Top
    lines_above: int  # the lines before the first row of data


def _read_lines(path: Path, file: TextIO, size: int) -> str:
    text, rest = file.read(size), file.readline(_LONGEST_LINE)
    if len(rest) == _LONGEST_LINE:
        raise UserError(f"{path} has a line of over {_LONGEST_LINE:,} characters. Is it a table?")
    return text + rest


def _count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def _unclosed_rest(text: str, dialect: _Dialect) -> str:
    """All from the first row in which a cell's opening quote doesn't close at the cell's end."""
    if not dialect.quoted or '"' not in text:
        return ""
    cell = dialect.cell_pattern()
    sound_rows = rf"\A(?:{cell}(?:[{dialect.separator}]{cell})*{_LINE_END})*"
    return pc.replace_substring_regex(pa.scalar(text.encode()), sound_rows, "").as_py().decode()


def _are_whole_rows(lines: Sequence[str], width: int) -> bool:
    return all(line.count("\t") == width - 1 for line in lines if line.strip())


def _try_layout(
    path: Path, lines: list[str], separator: str, wanted: Sequence[str], names: Sequence[str] | None
) -> _Layout:
    # Titles and wrong separators give rows of any width, and Arrow reads only one, given ahead.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    numbered = ((row, reader.line_num) for row in reader if not is_blank(row))
    sample = list(itertools.islice(numbered, header.SAMPLE_ROWS))
    if not sample:
        raise UserError(f"{path} is empty.")
    rows, ends = [row for row, _ in sample], [0, *(end for _, end in sample)]
    top = header.find_top(rows, wanted, names)
    first = min(top.height, len(rows) - 1) if names else top.height - 1
    text, width = "".join(lines[ends[first] : ends[first + 1]]).strip(), len(top.header)
    padded = separator != "\t" and 0 < len(rows[first]) - 1 <= text.count(f"{separator} ")
    if padded and names is None:  # The spaces may lie within quoted names.
        padded = f"{separator} " in re.sub(r'"[^"]*"', '""', text)
    dialect, below = _Dialect(separator, padded or separator == " "), lines[ends[top.height] :]
    # Many programs write TSV without quoting, so a quote there may open no quoted cell.
    if separator == "\t" and _are_whole_rows(below, width):
        dialect = dialect._replace(quoted=not _unclosed_rest("".join(below), dialect))
    fitting = sum(len(row) == width for row in rows) / len(rows)
    found = header.count_found(top.header, wanted)
    return _Layout(found, fitting, len(rows[first]), dialect, top, ends[top.height])


def _find_layout(
    path: Path, file: TextIO, wanted: Sequence[str], names: Sequence[str] | None
) -> _Layout:
    lines = io.StringIO(_read_lines(path, file, _SAMPLE_CHARACTERS), newline="").readlines()
    trials = (_try_layout(path, lines, separator, wanted, names) for separator in _SEPARATORS)
    layout = max(trials, key=lambda it: (it.found, len(it.top.header) > 1, it.fitting, it.width))
    # Cells may hold spaces, so they separate only where one column can't be what was asked for.
    if layout.width > 1:
        return layout
    spaced = _try_layout(path, [*map(str.strip, lines)], " ", wanted, names)
    return max(layout, spaced, key=lambda it: it.fitting if names else it.found)


def _parse(block: str, dialect: _Dialect, width: int) -> Batch:
    data = f"\n{block}".encode()  # Arrow would drop a byte-order mark that starts a cell.
    data = data.replace(b"\0", b"\xff")  # Arrow 18 misses separators after NUL. UTF-8 has no FF.
    columns = dict.fromkeys(map(str, range(width)), pa.string())
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(column_names=columns, block_size=len(data) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator, quote_char=dialect.quoted and '"', newlines_in_values=True
        ),
        pyarrow.csv.ConvertOptions(column_types=columns, check_utf8=False),
    )
    batch = [column.combine_chunks() for column in table.columns]
    if "\0" in block:
        batch = [pc.replace_substring(column, b"\xff", "\0") for column in batch]
    return [pc.ascii_ltrim(column, " ") for column in batch] if dialect.padded else batch


def _evened(path: Path, block: str, dialect: _Dialect, width: int, line: int) -> str:
    """Without blank rows and blank cells past the last column. Other uneven rows are errors."""
    cell, separator = dialect.cell_pattern(), f"[{dialect.separator}]"
    blank = "(?:" + r'"\s*"|' * dialect.quoted + rf"[^\S{dialect.separator}\r\n]*)"
    row = f"(?:({cell}(?:{separator}{cell}){{{width - 1}}})|{blank})(?:{separator}{blank})*"
    rows, rests = zip(*re.findall(f"(?s){row}{_LINE_END}|(.+)", block), strict=True)
    if rest := "".join(rests):
        ends = re.findall(f"{cell}({separator}|{_LINE_END})", rest)
        cells = next(count for count, end in enumerate(ends, 1) if end != dialect.separator)
        remedy = (
            f"Put quotes around any cell that holds {dialect.separator!r}, such as a decimal."
            if cells > width
            else "Complete or remove the line. The file may be cut short."
        )
        raise UserError(
            f"{path}, line {line + _count_lines(block.removesuffix(rest)):,} has {cells} cell(s), "
            f"but the table has {width} column(s). {remedy}"
        )
    return "\n".join(rows)


def _read_block(path: Path, block: str, dialect: _Dialect, width: int, line: int) -> Batch:
    # Arrow would miss a quote after padding, and see empty cells in a run of spaces.
    if dialect.padded and ('"' in block or dialect.separator == " "):
        unpadded = rf" *({dialect.cell_pattern()}(?:[{dialect.separator}\r\n]|$))"
        block, dialect = "".join(re.findall(unpadded, block)), dialect._replace(padded=False)
    try:
        batch = _parse(block, dialect, width)
    except pa.ArrowInvalid:
        batch = _parse(_evened(path, block, dialect, width, line), dialect, width)
    # Where every line is a whole row, a "cell" of several lines is a quotation in running text.
    if dialect.quoted and dialect.separator == "\t" and '"' in block:
        has_lines = any(pc.match_substring_regex(cells, "[\r\n]").true_count for cells in batch)
        if has_lines and _are_whole_rows(re.split("[\r\n]", block), width):
            return _read_block(path, block, dialect._replace(quoted=False), width, line)
    return batch


def _batches(path: Path, file: TextIO, layout: _Layout) -> Iterator[Batch]:
    file.seek(0)
    for _ in range(layout.lines_above):
        file.readline()
    line, rest = layout.lines_above + 1, ""
    while len(rest) < 2 * _LONGEST_LINE and (more := _read_lines(path, file, _BLOCK_CHARACTERS)):
        text = rest + more
        rest = _unclosed_rest(text, layout.dialect)  # The next lines may close it.
        block = text.removesuffix(rest)
        yield _read_block(path, block, layout.dialect, len(layout.top.header), line)
        line += _count_lines(block)
    if rest:
        raise UserError(
            f"{path}, line {line:,}: a cell opens a quote that doesn't close at the cell's end. "
            'Put the whole cell in quotes, and write "" for each quote within it.'
        )


@contextlib.contextmanager
def open_delimited(
    path: Path, wanted: Sequence[str], names: Sequence[str] | None
) -> Iterator[Source]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * _LONGEST_LINE))
    with path.open(encoding="utf-8-sig", newline="") as file:
        layout = _find_layout(path, file, wanted, names)
        header.note_titles(path, layout.top.titles)
        yield Source(layout.top.header, _batches(path, file, layout))
