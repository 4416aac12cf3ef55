"""Turns a table's columns into a model's input. All that is fitted comes from training rows."""

import contextlib
from collections.abc import Collection, Hashable, Sequence
from datetime import datetime
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rdbench_jax import tables
from rdbench_jax._core.notes import note
from rdbench_jax.data.tabular.labelling import MISSING, find_column
from rdbench_jax.errors import UserError

# Among numbers these mark a gap. Among words they may be real categories.
_MISSING_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", ".")
# Wider than what is read, so that 5%, $5 and (5) are refused instead of becoming categories.
_LIKE_A_NUMBER = "[-+\u2212($€£.,]*[0-9][0-9.,' \u00a0\u202f]*(?:[eE][-+]?[0-9]+)?[-%)$€£]?"
# The categories that pandas reads as NaN.
_READ_AS_NAN = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")
_MOST_CATEGORIES = 100
_MOST_INPUT_CELLS = 500_000_000
_FEWEST_ROWS_TO_JUDGE = 20


def _text(column: pd.Series) -> pd.Series:
    return column.astype("string").fillna("").str.strip()


def _without_gap_marks(column: pd.Series) -> pd.Series:
    text = _text(column)
    return text.mask(text.str.lower().isin(_MISSING_NUMBER), "")


def _holds_numbers(column: pd.Series) -> bool:
    text = _without_gap_marks(column)
    return 2 * text.str.fullmatch(_LIKE_A_NUMBER).sum() > (text != "").sum()


def _numbers(column: pd.Series) -> np.ndarray:
    try:
        return tables.numbers(_without_gap_marks(column))
    except UserError as error:
        remedy = "Or name the column in --config.data.categorical or --config.data.ignore."
        raise UserError(f"{error} {remedy}") from error


def _are_numbers(column: pd.Series) -> np.ndarray:
    """Which cells are no text, and so have no decimal mark to guess."""
    if isinstance(column.dtype, pd.StringDtype):
        return np.zeros(len(column), bool)
    return np.array([isinstance(cell, Real | Decimal | np.bool_) for cell in column], bool)


def _typed(text: str) -> Hashable:
    """What a reader that guesses types makes of a category: True and 1, or 007 and 7, are one."""
    if text.lower() in ("true", "false"):
        return Decimal(text.lower() == "true")
    with contextlib.suppress(ArithmeticError):
        if (number := Decimal(text)).is_finite() and "_" not in text:
            return number
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text)
    return tables.category_key(text)


def comparable(column: pd.Series) -> np.ndarray:
    """Floats [N] that are equal, or both NaN, wherever two cells mean the same."""
    spelling_of, spellings = pd.factorize(column)
    with contextlib.suppress(UserError):
        return _numbers(pd.Series(spellings))[spelling_of]
    codes: dict[Hashable, int] = {}
    keys = map(tables.category_key, spellings)
    return np.array([codes.setdefault(key, len(codes)) for key in keys], float)[spelling_of]


def is_identifier(column: pd.Series) -> bool:
    """Whether it numbers the rows, or has words that hardly repeat."""
    if str(column.name).lower() == "id" or str(column.name).startswith("Unnamed: "):
        return True
    if len(column) < _FEWEST_ROWS_TO_JUDGE or 2 * column.nunique() <= len(column):
        return False
    if not _holds_numbers(column):
        return True
    values = _numbers(column)
    return column.is_unique and not (values % 1).any() and np.ptp(values) < 3 * len(values)


class Numbers(NamedTuple):
    """Standardised. A missing one gets the mean and, if training had such gaps, a flag."""

    column: str
    mean: float
    scale: float
    flags_gaps: bool
    mark: str  # of decimals; "" if no cell showed it

    @classmethod
    def fit(cls, column: pd.Series, train: np.ndarray) -> "Numbers":
        values = _numbers(column)[train]
        known = values[~np.isnan(values)]
        scale = known.std() if np.ptp(known) else 1.0
        text, mark = _without_gap_marks(column), ""
        if text.str.contains("[.,]").any():
            mark = tables.decimal_mark(pa.array(text.to_numpy(object)), repr(column.name))
        return cls(str(column.name), known.mean(), scale, len(known) < len(values), mark)

    def meaning(self) -> list[Any]:
        # Rounded, since the last digits of a sum depend on the machine.
        return [self.column.casefold(), f"{self.scale:.6g}", round(self.mean / self.scale * 1e4)]

    def names(self) -> list[str]:
        return [self.column, *[f"{self.column}={MISSING}"] * self.flags_gaps]

    def encode(self, column: pd.Series) -> tuple[np.ndarray, dict[str, int]]:
        values = (self._read(column) - self.mean) / self.scale
        gaps = np.isnan(values)
        encoded = np.stack([np.where(gaps, 0, values), *[gaps] * self.flags_gaps], axis=1)
        return encoded, {"missing": int(gaps.sum())}

    def _read(self, column: pd.Series) -> np.ndarray:
        text, are_numbers = _without_gap_marks(column), _are_numbers(column)
        cells = pa.array(text.to_numpy(object), pa.large_string())
        values = np.array(tables.parse_numbers(cells, self.mark or "."))
        if not self.mark:
            values[text.str.contains(",").to_numpy(bool)] = np.nan
        values[are_numbers] = column[are_numbers].to_numpy(float, na_value=np.nan)
        if len(wrong := np.flatnonzero((text != "").to_numpy(bool) & ~np.isfinite(values))):
            raise UserError(
                f"Row {wrong[0] + 1:,} of the column {column.name!r} holds "
                f"{text.iloc[wrong[0]][:40]!r}, which is not a number written as in training, "
                f"such as 1{self.mark or '.'}5 ({len(wrong):,} such cell(s)). Correct or empty it."
            )
        return values


class Categories(NamedTuple):
    """One-hot over the commonest training values, an empty one included. Others are all zeros."""

    column: str
    values: tuple[str, ...]
    others: tuple[str, ...]  # the table's remaining values, lest one be taken for a lookalike

    @classmethod
    def fit(cls, column: pd.Series, train: np.ndarray) -> "Categories":
        codes, names = tables.categories(column.iloc[train])
        values, counts = ["", *names], np.bincount(codes + 1)
        commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES])
        kept = tuple(values[code] for code in commonest if counts[code])
        keys = {*map(tables.category_key, kept)}
        others = (text for text in _text(column).unique() if tables.category_key(text) not in keys)
        return cls(str(column.name), kept, tuple(others))

    def meaning(self) -> list[Any]:
        return [name.casefold() for name in self.names()]

    def names(self) -> list[str]:
        return [f"{self.column}={value or MISSING}" for value in self.values]

    def encode(self, column: pd.Series) -> tuple[np.ndarray, dict[str, int]]:
        text = _text(column)
        if column.isna().any():
            meant = [value for value in (*self.values, *self.others) if value in _READ_AS_NAN]
            text = text.mask(column.isna().to_numpy(), self._only("NaN", meant) or "")
        spelling_of, spellings = pd.factorize(text)
        codes = np.array(self._places(spellings), int)[spelling_of]
        gaps = (text == "").to_numpy(bool)
        counts = {"missing": int(gaps.sum()), "rare or new": int(np.sum((codes < 0) & ~gaps))}
        return codes[:, None] == np.arange(len(self.values)), counts

    def for_prediction(self) -> "Categories":
        """Without the `others` that no cell is mistaken for, which may be many, and private."""
        typed = {*map(_typed, self.values)}
        kept = (text for text in self.others if text in _READ_AS_NAN or _typed(text) in typed)
        return self._replace(others=tuple(kept))

    def _places(self, spellings: Sequence[str]) -> list[int]:
        places = dict.fromkeys(map(tables.category_key, self.others), -1)
        places |= {tables.category_key(value): place for place, value in enumerate(self.values)}
        by_type: dict[Hashable, list[str]] = {}
        for value in (*self.values, *self.others):
            by_type.setdefault(_typed(value), []).append(value)

        def place(text: str) -> int:
            if tables.category_key(text) not in places:
                text = self._only(text, by_type.get(_typed(text), [])) or text
            return places.get(tables.category_key(text), -1)

        return [place(text) for text in spellings]

    def _only(self, cell: str, meant: Sequence[str]) -> str | None:
        if len({*map(tables.category_key, meant)}) > 1:
            raise UserError(
                f"{cell[:40]} in the column {self.column!r} may stand for {meant[0][:40]!r} or "
                f"{meant[-1][:40]!r}, which differed in training. Give the cells as text, as "
                "rdbench_jax.tables.read_table does."
            )
        return next(iter(meant), None)


Encoding = Numbers | Categories


def fit_columns(
    frame: pd.DataFrame, train: np.ndarray, categorical: Collection[str]
) -> list[Encoding]:
    """An encoding for each column, from the rows at the positions `train`."""
    return [
        Numbers.fit(frame[name], train)
        if name not in categorical and _holds_numbers(frame[name].iloc[train])
        else Categories.fit(frame[name], train)
        for name in frame
    ]


def encode_columns(encodings: Sequence[Encoding], frame: pd.DataFrame) -> np.ndarray:
    """float32 [N, C]. Missing and unknown values are counted in a notice."""
    if not isinstance(frame, pd.DataFrame):
        raise UserError("This model reads a table. Give it a pandas DataFrame.")
    frame = frame.rename(columns=str)
    ends = np.cumsum([len(encoding.names()) for encoding in encodings])
    if len(frame) * ends[-1] > _MOST_INPUT_CELLS:
        raise UserError(
            f"{len(frame):,} rows of {ends[-1]:,} inputs pass the limit of {_MOST_INPUT_CELLS:,} "
            "numbers. Use fewer rows, or name columns with many categories in data.ignore."
        )
    inputs, notes = np.empty((len(frame), ends[-1]), np.float32), []
    for encoding, end in zip(encodings, ends, strict=True):
        if (name := find_column(encoding.column, frame)) is None:
            raise UserError(f"The model reads the column {encoding.column!r}. Add it to the table.")
        if isinstance(frame[name], pd.DataFrame):
            raise UserError(f"The table has several columns named {name!r}. Keep one.")
        encoded, counts = encoding.encode(frame[name])
        inputs[:, end - encoded.shape[1] : end] = encoded
        notes += [f"{n:,} {kind} in {name!r}" for kind, n in counts.items() if n]
    if notes:
        note(f"kept the rows with these values: {', '.join(notes)}.")
    return inputs
