"""A table of plain text, and its forms for the terminal, Markdown and CSV."""

import csv
import io
import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tabulate import tabulate

from rdbench_jax._core import escape

_HEADER_WIDTH, _CELL_WIDTH = 11, 32


def _break(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


class Table(NamedTuple):
    """Cells are given unescaped; every form escapes them.

    Attributes:
        headers: the columns' titles.
        rows: the cells, with numbers already formatted.
        text_columns: how many of the first columns are aligned left. The others hold numbers.
        caption: what a reader needs to know of it.
    """

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    caption: str = ""

    def terminal(self, compact: bool = False) -> str:
        """If `compact`, long headers and cells are broken at their spaces."""
        headers, *rows = self._escaped(escape.terminal)
        if compact:
            headers = ["\n".join(_break(header, _HEADER_WIDTH)) for header in headers]
            rows = [["\n".join(_break(cell, _CELL_WIDTH)) for cell in row] for row in rows]
        return self._tabulate(headers, rows, "simple")

    def markdown(self) -> str:
        headers, *rows = self._escaped(escape.markdown)
        return self._tabulate(headers, rows, "pipe")

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(self._escaped(escape.spreadsheet))
        return text.getvalue().removesuffix("\n")

    def _alignment(self) -> list[str]:
        return ["left" if i < self.text_columns else "right" for i in range(len(self.headers))]

    def _escaped(self, keep_text: Callable[[str], str]) -> list[list[str]]:
        return [[keep_text(str(cell)) for cell in row] for row in (self.headers, *self.rows)]

    def _tabulate(self, headers: list[str], rows: list[list[str]], style: str) -> str:
        alignment = self._alignment() if rows else None
        return tabulate(rows, headers, style, disable_numparse=True, colalign=alignment)
