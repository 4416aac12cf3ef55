"""Clopper and Pearson's exact bounds on a share. Counts needn't be whole."""

import numpy as np
import scipy.special
from numpy.typing import ArrayLike


def exact_low(successes: ArrayLike, trials: ArrayLike, tail: ArrayLike) -> np.ndarray:
    """The lower end, which lies above the true share with a probability of at most `tail`.

    >>> round(float(exact_low(10, 10, 0.025)), 3), float(exact_low(0, 10, 0.025))
    (0.692, 0.0)
    """
    k, n = np.asarray(successes), np.asarray(trials)
    return np.where(k > 0, scipy.special.betaincinv(np.where(k > 0, k, 1), n - k + 1, tail), 0)


def exact_high(successes: ArrayLike, trials: ArrayLike, tail: ArrayLike) -> np.ndarray:
    return 1 - exact_low(np.subtract(trials, successes), trials, tail)
