"""Numbers from text, with a decimal point or a decimal comma."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rdbench_jax.errors import UserError

_SPACES = " \u00a0\u202f'"
_SEPARATORS = {".": "," + _SPACES, ",": "." + _SPACES}  # of thousands, by decimal mark
_ROWS_SAMPLED = 1000


def as_text(column: Any) -> tuple[pa.Array, str]:
    """A Series or sequence as Arrow strings, and what to call it in a message."""
    series = pd.Series(column)
    text = pa.array(series.astype("string").fillna(""), pa.large_string())
    title = "a column" if series.name is None else f"the column {series.name!r}"
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text, title


def _trim(cells: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.utf8_trim_whitespace(cells), "\u2212", "-")


def _fits(cells: pa.Array, mark: str) -> pa.Array:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_SEPARATORS[mark]}]\d{{3}})+)"
    pattern = rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    return pc.match_substring_regex(cells, pattern)


def _floats(cells: pa.Array) -> np.ndarray:
    values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)


def decimal_mark(cells: pa.Array, title: str) -> str:
    """A point or a comma, whichever more cells need. Raises if 1,234 could be either."""
    cells = _trim(cells)
    cells = cells.filter(pc.match_substring_regex(cells, "[.,]"))
    point, comma = (_fits(cells, mark).to_numpy(zero_copy_only=False) for mark in ".,")
    if (point != comma).any():
        return "," if comma.sum() > point.sum() else "."
    doubtful = cells.filter(pc.and_(pa.array(comma, pa.bool_()), pc.match_substring(cells, ",")))
    if len(doubtful):
        raise UserError(
            f"In {title}, the comma of {doubtful[0].as_py()!r} may mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    return "."


def note_doubtful_points(names: Sequence[str], columns: Sequence[pa.Array]) -> None:
    """Warns of columns whose 1.200 is read as 1.2, where the table suggests that it is 1200."""

    def matching(cells: pa.Array, pattern: str) -> pa.Array:
        return cells.filter(pc.match_substring_regex(cells, rf"^\s*[-+]?{pattern}\s*$"))

    columns = [column[:_ROWS_SAMPLED] for column in columns]
    has_commas = any(len(matching(cells, r"[\d.]+,(\d\d?|\d{4,})")) for cells in columns)
    for name, cells in zip(names, columns, strict=True):
        doubtful, whole = matching(cells, r"[1-9]\d{0,2}\.\d{3}"), matching(cells, r"\d{1,3}")
        if not len(doubtful) or len(doubtful) < len(matching(cells, ".*[.,].*")):
            continue
        # A program that writes 35 for 35.0 doesn't write 1.200 for 1.2.
        if has_commas or (len(whole) and len(matching(doubtful, ".*0"))):
            logging.getLogger(__name__).warning(
                f"Note: in the column {name!r}, the point of {doubtful[0].as_py()!r} is read as a "
                "decimal point. If it marks thousands, save the numbers without it."
            )


def parse_numbers(cells: pa.Array, mark: str) -> np.ndarray:
    """Floats [N], with NaN for each cell that isn't a finite number with this decimal mark."""
    if mark == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            return _floats(pc.if_else(pc.equal(cells, ""), None, cells))
    cells = _trim(cells)
    cells = pc.if_else(_fits(cells, mark), cells, None)
    cells = pc.replace_substring_regex(cells, f"[+{_SEPARATORS[mark]}]", "")
    return _floats(pc.replace_substring(cells, mark, "."))


def numbers(column: Any) -> np.ndarray:
    """Reads a column of text as numbers, with a decimal point or a decimal comma.

    Args:
        column: a Series or sequence of N cells.

    Returns:
        Floats [N], with NaN for empty cells.

    Raises:
        UserError: if a cell is no number, or its comma may mark decimals or thousands.

    >>> numbers(["1,5", "", "1.234,5"]).tolist()
    [1.5, nan, 1234.5]
    """
    cells, title = as_text(column)
    values = parse_numbers(cells, decimal_mark(cells, title))
    filled = pc.not_equal(pc.utf8_trim_whitespace(cells), "").to_numpy(zero_copy_only=False)
    if len(words := np.flatnonzero(filled & np.isnan(values))):
        raise UserError(
            f"Row {words[0] + 1:,} of {title} holds {cells[words[0]].as_py()[:40]!r}, which is not "
            f"a number written like the others ({len(words):,} such cell(s)). Correct or empty it."
        )
    return values
