"""Turns a stream of text cells into a column of small codes, with numbers cut into ranges."""

import decimal
import itertools
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdbench_jax import tables
from rdbench_jax.errors import UserError

MOST_VALUES = 10_000
MOST_UNBINNED = 20
EMPTY = "it is empty"
_MOST_WORDS_AMONG_NUMBERS = 20
_ID_NAME = re.compile(r"(^|[\W_])id$|^id[\W_]|(?-i:[a-z]I[dD]$)", re.IGNORECASE)
_QUANTITY = re.compile(r"\W{0,3}\d[\d.,\s]*\D{0,6}")


class Unusable(UserError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(
            f"The column {name!r} can't be used: {reason}. Correct it, sort its values into a few "
            "categories, or choose another column."
        )
        self.reason = reason


class Column(NamedTuple):
    codes: np.ndarray  # [N]; -1 where the cell is empty
    values: list[str]
    ranges: int = 0  # how many of the first values are ranges of numbers
    counts_rows: bool = False  # whether it looks like a row number

    @property
    def missing(self) -> int:
        return int(np.count_nonzero(self.codes < 0))


def note_unread_numbers(name: str, column: Column) -> list[str]:
    """Says so if cells that may be meant as numbers, such as 12 kg, count as categories."""
    words = [value for value in column.values[column.ranges :] if tables.category_key(value)[0]]
    if not column.ranges:
        words = [word for word in words if _QUANTITY.fullmatch(word) and not word.isdecimal()]
    if len(words) <= (0 if column.ranges else MOST_UNBINNED):
        return []
    examples = ", ".join(repr(word[:40]) for word in words[:3])
    return [
        f"{len(words):,} value(s) of {name!r} are not plain numbers, such as {examples}. "
        "Each counts as a category."
    ]


def is_named_as_identifier(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def _range_starts(counts: np.ndarray, bins: int) -> np.ndarray:
    """Cuts between distinct numbers, as near to the quantiles as ties allow."""
    below = np.cumsum(counts[:-1])
    wanted = counts.sum() * np.arange(1, bins) / bins
    after = np.searchsorted(below, wanted).clip(max=len(below) - 1)
    before = (after - 1).clip(min=0)
    nearest = np.where(wanted - below[before] <= below[after] - wanted, before, after)
    return np.concatenate([[0], np.unique(nearest) + 1])


def _rounded(number: float, digits: int, rounding: str) -> float:
    if number.is_integer() and abs(number) < 1e16:
        return number
    return float(decimal.Context(digits, rounding).create_decimal(repr(number)))


def _range_names(lows: np.ndarray, highs: np.ndarray) -> list[str]:
    """Ends are rounded outwards, to the fewest digits from four up that keep the ranges apart."""
    ranges = list(zip(lows.tolist(), highs.tolist(), strict=True))
    for digits in range(4, 18):
        ends = [
            (
                _rounded(low, digits, decimal.ROUND_FLOOR),
                _rounded(high, digits, decimal.ROUND_CEILING),
            )
            if low < high
            else (low, high)
            for low, high in ranges
        ]
        if all(before[1] < after[0] for before, after in itertools.pairwise(ends)):
            break
    return [
        " to ".join(repr(end + 0.0).removesuffix(".0") for end in dict.fromkeys(pair))
        for pair in ends
    ]


def _counts_rows(numbers: np.ndarray, distinct: np.ndarray) -> bool:
    """Whole numbers that hardly repeat, and are in order or nearly fill their span."""
    if len(distinct) < 0.95 * len(numbers) or np.any(distinct % 1):
        return False
    is_dense = distinct[-1] - distinct[0] < 10 * len(distinct)
    return bool(is_dense or np.all(numbers[1:] >= numbers[:-1]))


class ColumnReader:
    """Keeps a code for each cell or, once a column has too many values for that, a number.

    Attributes:
        problem: why the column can't be used, if it can't. Nothing more is then kept of it.
    """

    def __init__(self, name: str, bins: int) -> None:
        self.name = name
        self.problem: str | None = None
        self._title = f"the column {name!r}"
        self._bins = 0 if is_named_as_identifier(name) else bins
        self._spellings = pa.array([], pa.string())
        self._codes: list[np.ndarray] = []  # into the spellings; not for cells kept as numbers
        self._numbers: list[np.ndarray] = []  # NaN where the cell has a code
        self._mark = ""
        self._is_mark_shown = False  # Whole numbers show none.

    def add(self, cells: pa.Array) -> None:
        if self._mark and not (self._is_mark_shown or self.problem):
            self._mark = self._read_mark(cells)
        if self.problem:
            return
        if self._mark:
            self._numbers.append(tables.parse_numbers(cells, self._mark))
            cells = cells.filter(np.isnan(self._numbers[-1]))
        codes = pc.index_in(cells, self._spellings)
        if codes.null_count:
            unseen = cells.filter(codes.is_null()).unique()
            self._spellings = pa.concat_arrays([self._spellings, unseen])
            codes = pc.index_in(cells, self._spellings)
        self._codes.append(codes.to_numpy().astype(np.min_scalar_type(len(self._spellings))))
        if len(self._spellings) > MOST_VALUES and (self._mark or not self._switch_to_numbers()):
            self.problem = self.problem or f"it has more than {MOST_VALUES:,} different values"
            self._codes, self._numbers = [], []
            self._spellings = pa.array([], pa.string())

    def _read_mark(self, cells: pa.Array) -> str:
        self._is_mark_shown = bool(pc.match_substring_regex(cells, r"[.,]\d").true_count)
        try:
            return tables.decimal_mark(cells, self._title)
        except UserError:
            self.problem = "its commas, as in 1,234, may mark decimals or thousands"
            return "."

    def _switch_to_numbers(self) -> bool:
        """Does so if the column is to be binned. A few words, such as NA, may be among them."""
        if not self._bins or len(self._spellings) <= MOST_UNBINNED:
            return False
        mark = self._read_mark(self._spellings)
        if self.problem:
            return False
        numbers = tables.parse_numbers(self._spellings, mark)
        is_word = np.isnan(numbers)
        distinct = len(np.unique(numbers[~is_word]))
        if distinct <= MOST_UNBINNED or is_word.sum() > _MOST_WORDS_AMONG_NUMBERS:
            return False
        codes = np.concatenate(self._codes)
        self._numbers, self._mark = [numbers[codes]], mark
        self._codes = [(np.cumsum(is_word) - 1)[codes[is_word[codes]]]]
        self._spellings = self._spellings.filter(is_word)
        return True

    def finish(self) -> Column:
        """Raises `Unusable` if there is a `problem` or no value. The reader is spent afterwards."""
        if not (self.problem or self._mark):
            self._switch_to_numbers()
        if self.problem:
            raise Unusable(self.name, self.problem)
        spelt, self._codes = np.concatenate(self._codes), []
        counts = np.bincount(spelt, minlength=len(self._spellings))
        merged, words = tables.merge_spellings(self._spellings.to_pylist(), counts, self._title)
        if not (self._mark or words):
            raise Unusable(self.name, EMPTY)
        if not self._mark:
            return Column(merged.astype(np.int16)[spelt], words)

        numbers, self._numbers = np.concatenate(self._numbers), []
        is_word = np.isnan(numbers)
        numbers = numbers[~is_word]
        distinct, counts = np.unique(numbers, return_counts=True)
        starts = _range_starts(counts, self._bins)
        ranges = _range_names(distinct[starts], distinct[np.append(starts[1:], 0) - 1])
        codes = np.empty(len(is_word), np.int16)
        codes[~is_word] = np.searchsorted(distinct[starts[1:]], numbers, side="right")
        codes[is_word] = np.where(merged < 0, -1, merged + len(ranges))[spelt]
        return Column(codes, ranges + words, len(ranges), _counts_rows(numbers, distinct))
