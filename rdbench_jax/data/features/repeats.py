"""Finds rows of features that are copies of one example, and so are no independent evidence."""

import hashlib

import numpy as np

_FEWEST_DISTINCT_ROWS = 10


def _number_distinct_rows(features: np.ndarray) -> np.ndarray:
    numbers: dict[bytes, int] = {}
    # Adding 0 turns -0.0 into 0.0.
    digests = (hashlib.sha256((row + 0).tobytes()).digest() for row in features)
    return np.array([numbers.setdefault(digest, len(numbers)) for digest in digests])


def _matches_by_chance(features: np.ndarray, distinct: int) -> bool:
    """Whether a row would often equal another even if each column were drawn on its own."""
    matches = float(distinct)
    for column in features.T:
        matches *= np.sum((np.unique(column, return_counts=True)[1] / len(column)) ** 2)
        if matches < 0.5:
            return False
    return True


def find_sources(features: np.ndarray, groups: np.ndarray, notes: list[str]) -> np.ndarray:
    """Numbers the rows from 0 in order of appearance, with one number for copies: [N].

    Features that are categories, such as a few one-hot columns, are alike for different examples.
    Their rows all count.
    """
    sources = _number_distinct_rows(features)
    size, distinct = len(sources), int(sources.max()) + 1
    if distinct == size:
        return sources
    cross_groups = len(first_rows(sources, groups)) > distinct
    if distinct <= max(_FEWEST_DISTINCT_ROWS, 2 * len(np.unique(groups))) or (
        cross_groups and _matches_by_chance(features, distinct)
    ):
        notes.append(
            f"The features have only {distinct:,} different row(s), and look like categories, so "
            "identical rows count as separate examples. If they are copies of one example, the "
            "figures are too good and the intervals too narrow: remove the copies."
        )
        return np.arange(size)
    notes.append(
        f"{size - distinct:,} of the {size:,} rows repeat another row's features, and are taken "
        "for copies. Copies stay together when rows are held out, and count once in the geometry, "
        "the tests and the intervals."
    )
    return sources


def first_rows(sources: np.ndarray, strata: np.ndarray | None = None) -> np.ndarray:
    """The first row of each source, or of each source within each stratum."""
    keys = sources if strata is None else sources * (int(strata.max()) + 1) + strata
    return np.unique(keys, return_index=True)[1]


def counted_once(sources: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A seeded choice of one row of each source in each class, in order.

    Copies may differ in their attribute, and the first of them needn't have a typical one.
    """
    order = np.random.RandomState(0).permutation(len(sources))
    return np.sort(order[first_rows(sources[order], labels[order])])
