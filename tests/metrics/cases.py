"""Seeded examples. They share one shape, so that XLA compiles each function once."""

import numpy as np

N, K, A, D = 96, 3, 4, 6
SIZES = {"num_classes": K, "num_attributes": A}

# Group sizes. No two values tie as a class's partner, nor is the partner always the commonest.
TABLES = {
    "full": [[20, 9, 2, 3], [13, 12, 3, 2], [15, 4, 11, 2]],
    "absent groups": [[22, 9, 0, 3], [0, 30, 0, 0], [15, 0, 11, 6]],
    "absent class": [[25, 9, 4, 3], [0, 0, 0, 0], [15, 14, 21, 5]],
    "absent value": [[20, 0, 2, 12], [13, 0, 15, 2], [22, 0, 7, 3]],
}
ONE_CLASS = [[0, 0, 0, 0], [40, 30, 20, 6], [0, 0, 0, 0]]
ONE_VALUE = [[0, 40, 0, 0], [0, 30, 0, 0], [0, 26, 0, 0]]
ONE_VALUE_PER_CLASS = [[40, 0, 0, 0], [0, 30, 0, 0], [0, 0, 26, 0]]


def examples(table=TABLES["full"], seed=0):
    """Features that depend on both the class and the attribute, labels, and attributes."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(K * A), np.ravel(table)))
    y, s = np.divmod(groups, A)
    z = rng.normal(size=(K, D))[y] + rng.normal(size=(A, D))[s] + rng.normal(size=(N, D))
    return z.astype(np.float32), y, s


def head_kernel(seed=1):
    return np.random.default_rng(seed).normal(size=(D, K)).astype(np.float32)


def noisy_predictions(y, seed=2):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(len(y)) < 0.7, y, rng.integers(K, size=len(y)))
