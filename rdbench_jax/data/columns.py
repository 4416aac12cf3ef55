"""Turns a table's columns into a model's input. All that is fitted comes from training rows."""

import logging
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rdbench_jax import tables
from rdbench_jax.data.labelling import MISSING, find_column
from rdbench_jax.errors import UserError

# Among numbers these mark a gap. Among words they may be real categories.
_MISSING_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", ".")
# Wider than what is read, so that 5%, $5 and (5) are refused instead of becoming categories.
_LIKE_A_NUMBER = "[-+\u2212($€£.,]*[0-9][0-9.,' \u00a0\u202f]*(?:[eE][-+]?[0-9]+)?[-%)$€£]?"
_MOST_CATEGORIES = 100
_MOST_INPUT_CELLS = 500_000_000
_FEWEST_ROWS_TO_JUDGE = 20

_log = logging.getLogger(__name__)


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

    @classmethod
    def fit(cls, column: pd.Series, train: np.ndarray) -> "Numbers":
        values = _numbers(column)[train]
        known = values[~np.isnan(values)]
        scale = known.std() if np.ptp(known) else 1.0
        return cls(str(column.name), known.mean(), scale, len(known) < len(values))

    def names(self) -> list[str]:
        return [self.column, *[f"{self.column}={MISSING}"] * self.flags_gaps]

    def encode(self, column: pd.Series) -> tuple[np.ndarray, dict[str, int]]:
        values = (_numbers(column) - self.mean) / self.scale
        gaps = np.isnan(values)
        encoded = np.stack([np.where(gaps, 0, values), *[gaps] * self.flags_gaps], axis=1)
        return encoded, {"missing": int(gaps.sum())}


class Categories(NamedTuple):
    """One-hot over the commonest training values, an empty one included. Others are all zeros."""

    column: str
    values: tuple[str, ...]

    @classmethod
    def fit(cls, column: pd.Series, train: np.ndarray) -> "Categories":
        codes, names = tables.categories(column.iloc[train])
        values, counts = ["", *names], np.bincount(codes + 1)
        commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES])
        return cls(str(column.name), tuple(values[code] for code in commonest if counts[code]))

    def names(self) -> list[str]:
        return [f"{self.column}={value or MISSING}" for value in self.values]

    def encode(self, column: pd.Series) -> tuple[np.ndarray, dict[str, int]]:
        text = _text(column)
        spelling_of, spellings = pd.factorize(text)
        places = {tables.category_key(value): place for place, value in enumerate(self.values)}
        codes = np.array([places.get(tables.category_key(s), -1) for s in spellings])[spelling_of]
        gaps = (text == "").to_numpy(bool)
        counts = {"missing": int(gaps.sum()), "rare or new": int(np.sum((codes < 0) & ~gaps))}
        return codes[:, None] == np.arange(len(self.values)), counts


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
        encoded, counts = encoding.encode(frame[name])
        inputs[:, end - encoded.shape[1] : end] = encoded
        notes += [f"{n:,} {kind} in {name!r}" for kind, n in counts.items() if n]
    if notes:
        _log.warning(f"Note: kept the rows with these values: {', '.join(notes)}.")
    return inputs
