"""The 95% intervals, by hand and by simulation."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rdbench_jax import metrics

DRAWS = 20_000
TRAIN_COUNTS = np.array([[3498, 184], [56, 1057]])

# Each has the groups' sizes and their true accuracies.
SCENARIOS = {
    "CelebA": ([[9767, 7535], [2480, 180]], [[0.96, 0.99], [0.86, 0.45]]),
    "Waterbirds": ([[467, 466], [133, 133]], [[0.995, 0.8], [0.6, 0.95]]),
    "tied groups": ([[100, 100], [100, 100]], [[0.8, 0.8], [0.8, 0.8]]),
    "a tiny group that seldom errs": ([[500, 400], [8, 300]], [[0.9, 0.9], [0.95, 0.9]]),
    "an empty group": ([[60, 0], [40, 90]], [[0.7, 0.0], [0.75, 0.9]]),
}


@jax.jit
@jax.vmap
def estimates(correct, counts):
    tally = metrics.GroupAccuracy(correct, counts)
    return {
        "mean": tally.mean(),
        "balanced": tally.balanced(),
        "weighted": tally.weighted(TRAIN_COUNTS),
        "worst_group": tally.worst_group(),
        "worst_class": tally.worst_class(),
    }


@pytest.mark.parametrize("summary", ["mean", "balanced", "weighted", "worst_group", "worst_class"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_intervals_cover_the_truth_and_are_not_needlessly_wide(scenario, summary):
    counts, accuracies = map(np.array, SCENARIOS[scenario])
    present = counts > 0
    truth = {
        "mean": np.average(accuracies, weights=counts),
        "balanced": accuracies[present].mean(),
        "weighted": np.average(accuracies, weights=TRAIN_COUNTS * present),
        "worst_group": accuracies[present].min(),
        "worst_class": np.average(accuracies, axis=1, weights=counts).min(),
    }[summary]
    correct = np.random.default_rng(0).binomial(counts, accuracies, (DRAWS, 2, 2))
    result = estimates(correct.astype(float), np.broadcast_to(counts, correct.shape))
    value, low, high = np.asarray(result[summary])

    assert np.all((low >= 0) & (low <= value) & (value <= high) & (high <= 1))
    assert np.mean((low <= truth) & (truth <= high)) > 0.935
    if "tiny" not in scenario:  # where the estimate hardly varies, yet says little
        assert np.mean(high - low) < 1.6 * 3.92 * value.std()


def test_wilson_by_hand():
    z2 = 1.959964**2
    expected = [
        [0, 0.8, 1, np.nan],
        [0, 0.490162, 10 / (10 + z2), np.nan],
        [z2 / (10 + z2), 0.943318, 1, np.nan],
    ]
    assert_allclose(metrics.wilson_interval([0, 8, 10, 0], [10, 10, 10, 0]), expected, atol=1e-6)


@pytest.mark.parametrize("successes", [-1, 11])
def test_impossible_successes_raise_eagerly_and_give_nan_under_jit(successes):
    with pytest.raises(ValueError, match="between 0 and trials"):
        metrics.wilson_interval(successes, 10)
    assert np.isnan(jax.jit(metrics.wilson_interval)(successes, 10)).all()
