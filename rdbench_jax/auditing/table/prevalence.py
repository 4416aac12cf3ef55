"""Which values are biased beyond doubt, and so where the true prevalence lies.

Counts are [K, A], and every class and value has a row.
"""

import numpy as np
from scipy import special

from rdbench_jax.evaluation.shortcut_gap import exact_low

_ALPHA = 0.05
# Spread over the classes by their shares. Without them an empty cell would count for too much.
_PSEUDO_ROWS = 1.5
_BISECTIONS = 30


def _prior(counts: np.ndarray) -> np.ndarray:
    return counts.sum(axis=1, keepdims=True) / counts.sum()


def _beyond_chance(counts: np.ndarray) -> np.ndarray:
    """Whether each value's classes differ from the other rows': G-tests, with Bonferroni."""
    prior, others = _prior(counts), counts.sum(axis=1, keepdims=True) - counts
    statistic = 2 * sum(
        special.rel_entr(part, prior * part.sum(axis=0)).sum(axis=0)
        for part in (counts + _PSEUDO_ROWS * prior, others + _PSEUDO_ROWS * prior)
    )
    chance = special.chdtrc(len(counts) - 1, np.maximum(statistic, 0))
    return chance < _ALPHA / counts.shape[1]


def credibly_biased(counts: np.ndarray, threshold: float) -> np.ndarray:
    """Values beyond chance whose magnitude exceeds the threshold without the noise's lift: [A].

    The logarithm of a small count errs low, which lifts a magnitude, to infinity at 0. The digamma
    function of the count plus 1 doesn't, so the empty cell of a rare class weighs little.
    """
    prior = _prior(counts)
    log_shares = special.digamma(counts + 1) - special.digamma(counts.sum(axis=0) + 1)
    magnitudes = np.sum(prior * (np.log(prior) - log_shares), axis=0)
    return (magnitudes > threshold) & _beyond_chance(counts)


def _surely_above(counts: np.ndarray, threshold: float, deviations: float) -> np.ndarray:
    """A likelihood-ratio test against the likeliest classes that the threshold allows."""
    prior = _prior(counts)
    # Noise in the directions that aren't tested lifts a magnitude: by its mean and one deviation.
    untested = len(counts) - 2
    limit = threshold + (untested + np.sqrt(2 * untested)) / (2 * counts.sum(axis=0))
    counts = counts + _PSEUDO_ROWS * prior
    shares = counts / counts.sum(axis=0)
    # Those classes lie on the line from the value's shares to the prior.
    near, far = np.zeros_like(limit), np.ones_like(limit)
    for _ in range(_BISECTIONS):
        middle = (near + far) / 2
        is_above = special.rel_entr(prior, shares + middle * (prior - shares)).sum(axis=0) > limit
        near, far = np.where(is_above, middle, near), np.where(is_above, far, middle)
    statistic = 2 * np.sum(counts * np.log(shares / (shares + near * (prior - shares))), axis=0)
    return statistic > deviations**2


def _surely_below(counts: np.ndarray, threshold: float, deviations: float) -> np.ndarray:
    """The delta method on the magnitude's root. An empty cell leaves any magnitude possible."""
    prior, sizes, cells = _prior(counts), counts.sum(axis=0), np.maximum(counts, 1)
    logs = np.log(prior * sizes / cells)
    magnitudes = np.sum(prior * logs, axis=0)
    of_value = np.sum(prior**2 * special.polygamma(1, cells), axis=0) - special.polygamma(1, sizes)
    spread = logs - magnitudes
    of_prior = np.sum(spread * (prior * spread + 2 * (counts / sizes - prior)), axis=0)
    error = np.sqrt(np.maximum(of_value + of_prior / counts.sum(), 0))
    roots = np.sqrt(np.maximum(magnitudes, 0))
    # Near 0 the delta method divides 0 by 0, and the root's error tends to `least`.
    least = np.sqrt((1 - sizes / counts.sum()) / (2 * sizes))
    root_error = error / np.maximum(2 * roots, np.sqrt(2 * error) + 1e-12)
    highest = (roots + deviations * np.maximum(root_error, least)) ** 2
    return counts.all(axis=0) & (highest < threshold)


def prevalence_interval(counts: np.ndarray, prevalence: float, threshold: float) -> list[float]:
    """From the share of the values that are surely biased to that of all that may be.

    Half of the 5% goes to judging the values, divided among them, and half to each end's exact
    binomial bound. The interval is widened to hold the estimate.
    """
    counts = counts.astype(float)
    sizes, total = counts.sum(axis=0), counts.sum()
    deviations = -special.ndtri(_ALPHA / 2 / len(sizes))
    above = credibly_biased(counts, threshold) & _surely_above(counts, threshold, deviations)
    biased, unbiased = sizes[above].sum(), sizes[_surely_below(counts, threshold, deviations)].sum()
    low, spared = exact_low([biased, unbiased], total, _ALPHA / 2).tolist()
    return [min(low, prevalence), max(1 - spared, prevalence)]
