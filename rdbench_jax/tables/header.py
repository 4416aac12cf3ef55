"""Finds the header under any titles, and the wanted columns in it."""

import difflib
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rdbench_jax.errors import UserError, unknown

SAMPLE_ROWS = 100
UNNAMED = "Unnamed: "
_MOST_CHOICES_LISTED = 45

Row = Sequence[str]


def name_key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).strip()).casefold()


def count_found(row: Row, wanted: Sequence[str]) -> int:
    return len({*map(name_key, row)} & {*map(name_key, wanted)})


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _could_be_title(row: Row, header: Row) -> bool:
    # An empty first cell is no sign of a title: pandas leaves its index unnamed.
    return len(row) != len(header) or _filled(row[1:]) < _filled(header[1:])


def find_header(rows: Sequence[Row], wanted: Sequence[str]) -> int:
    """The index of the header among a file's first rows, of which none is blank."""
    width = Counter(map(len, rows)).most_common(1)[0][0]
    fullest = max(_filled(row[1:]) for row in rows if len(row) == width)

    def merit(index: int) -> tuple[int, bool]:
        row = rows[index]
        enough = fullest / 2 if len(row) == width else max(fullest, 1)
        return count_found(row, wanted), _filled(row[1:]) >= enough

    candidates = (
        index
        for index, row in enumerate(rows)
        if all(_could_be_title(above, row) for above in rows[:index])
    )
    return max(candidates, key=merit)


def _is_title(row: Row, below: Sequence[Row], width: int) -> bool:
    if _filled(row) > 1 or len(row) != width:
        return _filled(row) == 1
    # A record may have one filled cell too, but hardly a phrase that is unlike those below it.
    firsts = [other[0].strip() for other in below if _filled(other) > 1]
    return width > 2 and " " in row[0].strip() and not any(" " in cell for cell in firsts)


class Top(NamedTuple):
    header: list[str]
    titles: list[list[str]]
    height: int  # the rows above the first row of data


def find_top(rows: list[list[str]], wanted: Sequence[str], names: Sequence[str] | None) -> Top:
    """With `names`, the file should have no header, but one that repeats them is passed over."""
    if names is None:
        index = find_header(rows, wanted)
        return Top(rows[index], rows[:index], index + 1)
    for index, row in enumerate(rows):
        if count_found(row, names) == len(names):
            return Top(list(names), rows[:index], index + 1)
        if _filled(row) > 1 or len(names) == 1:
            break
    records = (i for i, row in enumerate(rows) if not _is_title(row, rows[i + 1 :], len(names)))
    first = next(records, 0)
    return Top(list(names), rows[:first], first)


def note_titles(path: Path, titles: Sequence[Row]) -> None:
    if titles:
        first = next(cell for cell in titles[0] if cell.strip())
        logging.getLogger(__name__).warning(
            f"Note: skipped {len(titles)} row(s) above the table in {path.name}: {first[:40]!r}."
        )


class Columns(NamedTuple):
    names: list[str]  # all different
    twins: list[tuple[int, int]]  # a wanted column, and another that its name fits as well


def _missing(path: Path, name: str, header: Row) -> UserError:
    choices = [cell[:60] if cell.isprintable() else repr(cell[:60]) for cell in header if cell]
    if len(choices) > _MOST_CHOICES_LISTED:
        choices = [*difflib.get_close_matches(name, choices, n=10, cutoff=0), "..."]
    hint = ""
    if len(header) == 1:
        hint = " Only one column was found: separate cells with commas, semicolons or tabs."
    elif any(re.fullmatch(r"-?\d+([.,]\d+)?", cell) for cell in header):
        hint = " That row looks like data: add a header, or give the audit --names."
    return UserError(f"{path}: {unknown('column', name, choices)}{hint}")


def name_columns(path: Path, header: Row, wanted: Sequence[str]) -> Columns:
    """Spells the wanted columns as asked, and numbers repeated names as pandas does."""
    header = [cell.strip() for cell in header]
    names: list[str] = []
    taken, repeats = set(header), Counter[str]()
    for index, cell in enumerate(header):
        name = cell or f"{UNNAMED}{index}"
        if repeats[name]:
            while f"{name}.{repeats[name]}" in taken:
                repeats[name] += 1
            name = f"{name}.{repeats[name]}"
            taken.add(name)
        repeats[cell] += 1
        names.append(name)

    asked: dict[int, str] = {}
    twins = []
    keys = [name_key(cell) for cell in header]
    for name in dict.fromkeys(wanted):
        matches = [index for index, cell in enumerate(header) if name in (cell, names[index])] or [
            index for index, key in enumerate(keys) if key == name_key(name)
        ]
        if not matches:
            raise _missing(path, name, header)
        first, *others = matches
        if first in asked:
            raise UserError(f"{asked[first]!r} and {name!r} are the same column of {path}.")
        asked[first] = name
        twins += [(first, other) for other in others]
    return Columns([asked.get(index, name) for index, name in enumerate(names)], twins)
