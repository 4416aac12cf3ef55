"""The largest difference in accuracy between two groups of one class, with its interval."""

import numpy as np

from rdbench_jax import metrics
from rdbench_jax.evaluation.binomial import exact_high, exact_low

_MISSES = 0.05


def gap_estimate(
    correct: np.ndarray, counts: np.ndarray, inflation: np.ndarray
) -> metrics.Estimate:
    """From tables [classes, groups]. It is NaN unless some class has two groups with examples.

    The pair that looks furthest apart was picked for its luck too. So the interval holds every gap
    that exact intervals for all groups at once (Bonferroni) allow. The groups may overlap.
    """
    present = counts > 0
    pairs = present[:, :, None] & present[:, None, :] & ~np.eye(counts.shape[1], dtype=bool)
    if not pairs.any():
        return metrics.Estimate(*np.full(3, np.nan))

    def largest(above: np.ndarray, below: np.ndarray) -> float:
        return np.max(above[:, :, None] - below[:, None, :], where=pairs, initial=0)

    shares, sizes = correct / np.maximum(counts, 1), counts / np.where(present, inflation, 1)
    tail = _MISSES / (2 * pairs.any(axis=2).sum())
    low, high = (end(shares * sizes, sizes, tail) for end in (exact_low, exact_high))
    ends = largest(shares, shares), largest(low, high), largest(high, low)
    return metrics.Estimate(*np.array(ends))
