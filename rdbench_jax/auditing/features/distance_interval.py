"""A 95% interval for the true W-IBMI: the one that endless examples would give."""

import itertools
from typing import NamedTuple

import numpy as np

from rdbench_jax.auditing.features.group_noise import GroupNoise, t_quantile

_BISECTIONS = 50


class _Pairs(NamedTuple):
    """The P pairs of groups within a class. C is the covariance of the gap between their means."""

    groups: np.ndarray  # [2, P]
    weights: np.ndarray  # in W-IBMI
    square: np.ndarray  # the squared distance, as measured
    trace: np.ndarray  # tr C, by which that is too large
    null_variance: np.ndarray  # of `square - trace`, if the true distance is 0
    slope: np.ndarray  # what each unit of true squared distance adds to that variance
    shares: np.ndarray  # [2, P], of each group in the pair's noise

    def variance(self, true_square: np.ndarray) -> np.ndarray:
        return self.null_variance + self.slope * np.maximum(true_square, 0)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _signed_root(square: np.ndarray) -> np.ndarray:
    return np.sign(square) * np.sqrt(np.abs(square))


def _pairs(noise: GroupNoise) -> _Pairs:
    parts = []
    for label in np.unique(noise.labels):
        (members,) = np.nonzero(noise.labels == label)
        if len(members) < 2:
            continue
        squares, along = np.empty((2, len(members), len(members)))
        for row, group in enumerate(members.tolist()):
            gaps = noise.means[members] - noise.means[group]
            squares[row], along[row] = np.vecdot(gaps, gaps), noise.variance_along(group, gaps)
        ends = np.array(list(itertools.combinations(range(len(members)), 2))).T
        weights = np.full(ends.shape[1], 1 / ends.shape[1])
        parts.append((members[ends], weights, squares[*ends], along[ends, ends[::-1]]))
    groups, weights, square, along = (np.concatenate(p, axis=-1) for p in zip(*parts, strict=True))

    trace, norms = noise.traces[groups].sum(axis=0), noise.norms[groups]
    norm, gap_variance = norms.sum(axis=0), along.sum(axis=0)
    # Chen and Qin's (2010) variance; the second term is that of the estimated trace.
    null_variance = 2 * norm**2 + 2 * np.sum(norms**2 / np.maximum(noise.counts[groups] - 1, 1), 0)
    # The noise along the true gap. The measured gap is partly noise itself, which may point where
    # the features vary less, so the estimate without that part counts if it is larger.
    without_noise = _ratio(gap_variance - norm**2, np.maximum(square - trace, norm))
    along_gap = np.maximum(_ratio(gap_variance, square), np.minimum(without_noise, norm))
    shares = _ratio(norms**2 + norms * norms[::-1] + along, norm**2 + gap_variance)
    return _Pairs(groups, weights / len(parts), square, trace, null_variance, 4 * along_gap, shares)


def _squared_end(pairs: _Pairs, measured: np.ndarray, quantile: np.ndarray) -> np.ndarray:
    """The true squared distance at which `measured` lies `quantile` deviations above its mean.

    The measured distance, unlike its square, is close to normal in any number of dimensions.
    """

    def reach(true_square: np.ndarray) -> np.ndarray:
        mean = np.maximum(true_square, 0) + pairs.trace
        variance = np.minimum(_ratio(pairs.variance(true_square), 4 * mean), mean)
        root = np.maximum(np.sqrt(mean - variance) + quantile * np.sqrt(variance), 0)
        return root**2 + np.minimum(true_square, 0)

    high = 4 * (measured + (1 + quantile**2) * (pairs.slope + np.sqrt(pairs.null_variance)))
    low = -high - 4 * (1 + quantile**2) * pairs.trace
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_beyond = reach(middle) > measured
        low, high = np.where(is_beyond, low, middle), np.where(is_beyond, middle, high)
    return (low + high) / 2


def _combined(pairs: _Pairs, reaches: np.ndarray) -> float:
    """Groups are independent. The pairs that share one are taken to move together with it."""
    parts = pairs.weights * np.maximum(reaches, 0) * np.sqrt(pairs.shares)
    return float(np.linalg.norm(np.bincount(pairs.groups.ravel(), parts.ravel())))


def distance_interval(noise: GroupNoise) -> tuple[float, float]:
    """Inverts a test for each pair of groups, and combines the pairs' reaches (MOVER).

    A root of an unbiased square is biased, and that doesn't average out over many pairs. So the
    lower end starts from roots that err low, and the upper end from roots that err high.
    """
    pairs = _pairs(noise)
    quantile = t_quantile(pairs.shares, noise.freedom[pairs.groups])
    excess = pairs.square - pairs.trace
    roots = _signed_root(excess)
    lows = _signed_root(_squared_end(pairs, pairs.square, quantile))
    low = pairs.weights @ roots - _combined(pairs, roots - lows)

    # A distance that came out shorter than noise alone is no proof of a small one.
    squares = np.maximum(excess, 0)
    highs = np.maximum(_squared_end(pairs, squares + pairs.trace, -quantile), 0)
    roots = (squares**2 + pairs.variance(squares) / 2) ** 0.25
    high = pairs.weights @ roots + _combined(pairs, np.sqrt(highs) - roots)
    # A mean is at most the root of the mean square, which is tighter for many short distances.
    mean_square = max(pairs.weights @ excess, 0) + _combined(pairs, highs - squares)
    return max(float(low), 0.0), float(min(high, np.sqrt(mean_square)))
