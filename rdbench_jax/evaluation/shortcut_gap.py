"""The largest difference in accuracy between two groups of one class, with its interval."""

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

from rdbench_jax import metrics

_MISSES = 0.05


def exact_low(successes: ArrayLike, trials: ArrayLike, tail: ArrayLike) -> np.ndarray:
    """The lower end, which lies above the true share with a probability of at most `tail`.

    >>> round(float(exact_low(10, 10, 0.025)), 3), float(exact_low(0, 10, 0.025))
    (0.692, 0.0)
    """
    k, n = np.asarray(successes), np.asarray(trials)
    return np.where(k > 0, scipy.special.betaincinv(np.where(k > 0, k, 1), n - k + 1, tail), 0)


def exact_high(successes: ArrayLike, trials: ArrayLike, tail: ArrayLike) -> np.ndarray:
    return 1 - exact_low(np.subtract(trials, successes), trials, tail)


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
