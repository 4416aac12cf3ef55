"""Tells a table's copied rows from rows that coincide because the columns have few values.

Keeping coincidences together would test a model only on combinations that it has never seen. So
equal rows count as copies only if far more rows repeat than chance explains.
"""

import numpy as np
import pandas as pd
from scipy import special

from rdbench_jax.data.tabular.columns import comparable

_ALLOWANCE = 3  # times the estimated coincidences, as columns depend on each other in many ways
_SIGNIFICANCE = 1e-3
# Copies show best among the rarest rows, where chance explains least.
_RAREST_SHARES = (0.1, 0.5, 1.0)
# A row that is this common, such as one of zeros, is a value of its own.
_COMMON_SHARE, _COMMON_ROWS = 0.1, 20


def _hashes(values: np.ndarray, place: int) -> np.ndarray:
    """A row's hash is the sum of its cells', so leaving a column out is a subtraction."""
    codes = pd.factorize(values)[0]
    return pd.util.hash_array(codes + (place << 40))


def _others_alike(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    return np.bincount(codes, weights)[codes] - weights


def _match_chance(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each distinct row, which occurs `sizes` times, the chance that another has its value."""
    distinct, least = np.unique(values[~np.isnan(values)]), 1.0
    if len(distinct) > 1:
        # Rounded numbers meet now and then, even if these haven't.
        step, (low, high) = np.diff(distinct).min(), np.percentile(distinct, [25, 75])
        least = step / (2 * (high - low) + step)
    chance = _others_alike(values, sizes) / (sizes.sum() - sizes).clip(1)
    return np.where(chance > 0, chance, least)


def _exceed_chance(
    inputs: list[np.ndarray], labels: np.ndarray, sizes: np.ndarray, repeats: np.ndarray
) -> bool:
    """Whether too many of the distinct rows repeat. `inputs` has an array for each column."""
    # How many twins a row would have if the columns were independent.
    independent = np.full(len(sizes), float(len(sizes)))
    for values in inputs:
        independent *= _match_chance(values, sizes)
    order = np.argsort(independent, kind="stable")
    ends = np.ceil(np.multiply(_RAREST_SHARES, len(order))).astype(int) - 1

    def total(twins: np.ndarray) -> np.ndarray:
        return np.cumsum(np.minimum(twins, 1)[order])[ends]

    # They seldom are. But rows that meet by chance also just miss, in one column or in the class.
    expected, columns = total(independent), [*inputs, labels.astype(float)]
    whole = sum(_hashes(values, place) for place, values in enumerate(columns))
    for place, values in enumerate(columns):
        near_misses = _others_alike(whole - _hashes(values, place), np.ones(len(sizes)))
        chance = _match_chance(values, sizes)
        expected = np.maximum(expected, total(near_misses * chance / (1 - chance).clip(1e-9)))
    found = total(repeats)
    poisson_tail = special.gammainc(found[found > 0], _ALLOWANCE * expected[found > 0])
    return bool((poisson_tail < _SIGNIFICANCE).any())


def _is_key(values: np.ndarray) -> bool:
    return not (values % 1).any() and len(np.unique(values)) == len(values)


def row_copies(inputs: pd.DataFrame, labels: np.ndarray) -> np.ndarray:
    """For each row, the position of its first copy, which is its own if there is no earlier one."""
    # A record's own number would tell every copy from its original.
    inputs = inputs[[name for name in inputs if not _is_key(comparable(inputs[name]))]]
    positions, hashes = np.arange(len(inputs)), np.zeros(len(inputs), np.uint64)
    for place, name in enumerate(inputs):
        hashes += _hashes(comparable(inputs[name]), place)
    _, first, row_of, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    # In the second case each row recurs more often than there are different ones.
    if len(first) == len(inputs) or len(first) ** 2 < len(inputs):
        return positions
    is_common = (counts > max(_COMMON_SHARE * len(inputs), _COMMON_ROWS))[row_of]
    labelled = hashes + _hashes(labels, inputs.shape[1])
    _, distinct, sizes = np.unique(labelled, return_index=True, return_counts=True)
    columns = [comparable(inputs[name])[distinct] for name in inputs]
    repeats = (sizes > 1) & ~is_common[distinct]
    if not _exceed_chance(columns, labels[distinct], sizes, repeats):
        return positions
    return np.where(is_common, positions, first[row_of])
