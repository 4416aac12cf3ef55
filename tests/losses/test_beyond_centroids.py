import itertools

import numpy as np
import pytest

from rdbench_jax import losses

RNG = np.random.default_rng(0)
Z, (Y, S) = RNG.normal(3, 2, (60, 4)), RNG.integers(0, [[2], [3]], (2, 60))
UNIT = Z / np.sqrt(Z.var(axis=0).sum())


def over_pairs(distance):
    pairs = itertools.product(range(2), itertools.combinations(range(3), 2))
    return np.mean([distance(*(UNIT[(y == Y) & (a == S)] for a in pair)) for y, pair in pairs])


def test_the_covariance_gap_is_the_distance_between_the_matrices():
    def distance(first, second):
        return np.sum((np.cov(first.T, bias=True) - np.cov(second.T, bias=True)) ** 2)

    assert losses.covariance_gap(Z, Y, S) == pytest.approx(over_pairs(distance), rel=1e-4)


def test_the_kernel_gap_is_the_squared_mmd():
    def kernel(first, second):
        squared = np.sum((first[:, None] - second) ** 2, axis=-1)
        return np.mean([np.exp(-squared / h) for h in (0.25, 1, 4)])

    expected = over_pairs(lambda p, q: kernel(p, p) + kernel(q, q) - 2 * kernel(p, q))
    assert losses.kernel_gap(Z, Y, S) == pytest.approx(expected, rel=1e-4)


def test_the_within_class_share_follows_the_law_of_total_variance():
    within = sum(np.mean(y == Y) * UNIT[y == Y].var(axis=0).sum() for y in range(2))
    assert losses.within_class_share(Z, Y) == pytest.approx(within, rel=1e-5)
