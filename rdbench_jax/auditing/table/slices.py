"""Searches a table for slices: rows of one class that share a value, two values or a word.

Every function that searches also counts the tests that it could have made. That count depends on
the sizes of the slices and on each class's number of errors, but not on where the errors lie.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from rdbench_jax.auditing.table.texts import Words

FEWEST_ROWS = 10  # inside a slice, and in the rest that it is compared with

_SLICE = np.dtype(
    [
        ("label", np.intp),
        ("strength", float),
        ("tally", np.int64, 2),  # the rows with the value, the pair or the word, and their errors
        ("whole", np.int64, 2),  # the same for their class
        ("parents", np.int64, (2, 2)),  # and for each value of a pair alone
        ("columns", np.intp, 2),
        ("values", np.intp, 2),
    ]
)


class Errors(NamedTuple):
    """Of the N rows that have a prediction."""

    labels: np.ndarray  # intp [N]
    wrong: np.ndarray  # bool [N]
    num_classes: int

    def by_class(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The rows and the errors of each class: [K, 2]."""
        return _dense_tally(self.labels[rows], self.wrong[rows], self.num_classes)


class Search(NamedTuple):
    slices: np.ndarray  # of `_SLICE`
    tests: int


def _dense_tally(keys: np.ndarray, wrong: np.ndarray, size: int) -> np.ndarray:
    tally = np.bincount(2 * keys + wrong, minlength=2 * size).reshape(size, 2)
    tally[:, 0] += tally[:, 1]
    return tally


def _common(keys: np.ndarray, wrong: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The keys that have enough rows, and their tallies."""
    distinct = None
    if size > max(4 * len(keys), 2**16):
        distinct, keys = np.unique(keys, return_inverse=True)
        size = len(distinct)
    tally = _dense_tally(keys, wrong, size)
    (kept,) = np.nonzero(tally[:, 0] >= FEWEST_ROWS)
    return kept if distinct is None else distinct[kept], tally[kept]


def _can_be_tested(tally: np.ndarray, whole: np.ndarray) -> np.ndarray:
    rows, (all_rows, all_errors) = tally[..., 0], np.moveaxis(whole, -1, 0)
    is_large = np.minimum(rows, all_rows - rows) >= FEWEST_ROWS
    return is_large & (all_errors > 0) & (all_errors < all_rows)


def strength(tally: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """The G statistic of a part against the rest of a whole. It is negative if the part errs less.

    It orders slices as their p-values do, nearly, and those round to 0 in a large table.
    """
    share, total = whole[..., 1] / whole[..., 0], 0
    for part in (tally, whole - tally):
        rows, errors = np.moveaxis(part, -1, 0)
        total += special.rel_entr(errors, rows * share)
        total += special.rel_entr(rows - errors, rows * (1 - share))
    return 2 * np.abs(total) * np.sign(tally[..., 1] - tally[..., 0] * share)


def strongest(slices: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of each class, whichever side of them fails."""
    slices = slices[np.lexsort((-np.abs(slices["strength"]), slices["label"]))]
    return slices[np.arange(len(slices)) - np.searchsorted(slices["label"], slices["label"]) < most]


def _slices(
    column: int, keys: np.ndarray, wrong: np.ndarray, width: int, by_class: np.ndarray
) -> np.ndarray:
    """All that can be tested, given a key of class and value for each row."""
    keys, tally = _common(keys, wrong, len(by_class) * width)
    found = np.zeros(len(keys), _SLICE)
    found["label"], found["values"][:, 0] = np.divmod(keys, width)
    found["tally"], found["whole"], found["columns"] = tally, by_class[found["label"]], column
    found = found[_can_be_tested(found["tally"], found["whole"])]
    found["strength"] = strength(found["tally"], found["whole"])
    return found


def joined(searches: Sequence[Search]) -> Search:
    slices = np.concatenate([np.zeros(0, _SLICE), *(search.slices for search in searches)])
    return Search(slices, sum(search.tests for search in searches))


def search_column(errors: Errors, column: int, codes: np.ndarray) -> Search:
    """Each class's strongest value. The model may fail with the value, or without it."""
    width = int(codes.max()) + 1
    found = _slices(column, errors.labels * width + codes, errors.wrong, width, errors.by_class())
    # Where a class has just two values, the rows without one are those with the other.
    labels, size = found["label"], errors.num_classes
    is_covered = np.bincount(labels, found["tally"][:, 0], size)[labels] == found["whole"][:, 0]
    is_twin = is_covered & (np.bincount(labels, minlength=size)[labels] == 2)
    tests = 2 * len(found) - int(is_twin.sum())
    return Search(strongest(found[~is_twin | (found["strength"] >= 0)], 1), tests)


def search_words(errors: Errors, column: int, words: Words, most: int) -> Search:
    """Each class's strongest words. The model may fail with a word, or without it."""
    width = max(len(words.vocabulary), 1)
    keys, wrong = errors.labels[words.rows] * width + words.codes, errors.wrong[words.rows]
    found = _slices(column, keys, wrong, width, errors.by_class(words.searched))
    return Search(strongest(found, most), 2 * len(found))


def search_pairs(errors: Errors, columns: Sequence[np.ndarray], paired: Sequence[int]) -> Search:
    """Each class's strongest two values, for each pair of the columns that are `paired`.

    A pair is as strong as the weakest of three comparisons: with the rest of its class, and with
    the other rows that have either of its values. The pairs of all columns count as tests, since
    the errors may have decided which are `paired`.
    """
    by_class, widths = errors.by_class(), [int(codes.max()) + 1 for codes in columns]
    tallies, usable = {}, []
    for index, (codes, width) in enumerate(zip(columns, widths, strict=True)):
        tally = _dense_tally(errors.labels * width + codes, errors.wrong, len(by_class) * width)
        by_value = tally.reshape(len(by_class), width, 2)
        is_usable = _can_be_tested(by_value, by_class[:, None])
        usable.append(np.sum(is_usable & (by_value[..., 0] >= 2 * FEWEST_ROWS), axis=1))
        if index in paired:
            tallies[index] = by_value
    counts = np.array(usable, np.int64)
    tests = int(np.sum(counts.sum(axis=0) ** 2 - np.sum(counts**2, axis=0))) // 2

    kept = []
    for first, second in itertools.combinations(sorted(paired), 2):
        shape = len(by_class), widths[first], widths[second]
        keys = (errors.labels * shape[1] + columns[first]) * shape[2] + columns[second]
        keys, tally = _common(keys, errors.wrong, math.prod(shape))
        labels, one, other = np.unravel_index(keys, shape)
        wholes = np.stack(
            [by_class[labels], tallies[first][labels, one], tallies[second][labels, other]]
        )
        testable = _can_be_tested(tally, wholes).all(axis=0)
        found = np.zeros(testable.sum(), _SLICE)
        found["label"], found["tally"] = labels[testable], tally[testable]
        found["whole"], found["parents"] = wholes[0, testable], wholes[1:, testable].swapaxes(0, 1)
        found["columns"], found["values"] = (first, second), np.c_[one, other][testable]
        found["strength"] = strength(found["tally"], wholes[:, testable]).min(axis=0)
        kept.append(Search(strongest(found[found["strength"] > 0], 1), 0))
    return Search(joined(kept).slices, tests)
