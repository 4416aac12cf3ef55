"""The 95% intervals, by hand and by simulation."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from numpy.testing import assert_allclose
from scipy import stats

from rdbench_jax import metrics

DRAWS = 20_000
Z = stats.norm.isf(0.025)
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


@pytest.mark.slow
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


def coverage(estimate, truth):
    return np.mean((estimate.low <= truth) & (truth <= estimate.high))


def exact_ends(correct, counts, tail=0.025):
    """Clopper and Pearson's."""
    low = stats.beta.ppf(tail, correct, counts - correct + 1)
    high = stats.beta.isf(tail, correct + 1, counts - correct)
    return np.nan_to_num(low, nan=0), np.nan_to_num(high, nan=1)


def test_one_group_covers_at_every_size_and_accuracy_within_the_exact_interval():
    counts = np.array([*range(1, 31), 50, 100, 200])[:, None]
    correct, truths = np.arange(201), np.linspace(0.001, 0.999, 500)
    table = np.broadcast_arrays(np.minimum(correct, counts), counts)
    _, low, high = np.asarray(metrics.GroupAccuracy(*table).by_group())
    covered = (low[..., None] <= truths) & (truths <= high[..., None])
    chances = stats.binom.pmf(correct[:, None], counts[..., None], truths)
    coverages = np.sum(chances * covered, axis=1)
    assert coverages.min() >= 0.93
    assert coverages.mean(axis=1).min() >= 0.95
    exact_low, exact_high = exact_ends(*table)
    assert np.all(high - low <= 1.05 * (exact_high - exact_low))


def test_a_large_group_keeps_wilsons_interval():
    found = metrics.GroupAccuracy(np.array([700.0]), np.array([1000])).mean()
    assert_allclose(found[1:], stats.binomtest(700, 1000).proportion_ci(method="wilson"), 1e-6)


# Sizes, true accuracies and weights. All have one shape, so that they share a compilation.
HARD = {
    "100 groups of 100": ([100] * 100, 0.97, 1),
    "100 groups of 5": ([5] * 100, 0.95, 1),
    "100 groups of 2": ([2] * 100, 0.6, 1),
    "100 groups of 1": ([1] * 100, 0.7, np.arange(100, 200)),
    "one of 100 is worst": ([50] * 100, [0.6] + [0.95] * 99, 1),
    "one tiny group": ([6], 0.97, 1),
    "two tiny groups": ([3, 4], [0.95, 0.8], 1),
    "a tiny heavy group": ([8] + [200] * 99, [0.85] + [0.99] * 99, [300] + [1] * 99),
    "a small group holds the errors": ([5000, 5000, 2000, 20], [0.99, 0.99, 0.99, 0.5], 1),
    "sizes from 1 to 1,000": (np.geomspace(1, 1000, 40).round(), np.linspace(0.6, 0.99, 40), 1),
}


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, None, None))
def hard_estimates(correct, counts, weights):
    tally = metrics.GroupAccuracy(correct, counts)
    return tally.mean(), tally.weighted(weights), tally.worst_group(), tally.worst_class()


@functools.cache
def simulate(scenario):
    columns = np.broadcast_arrays(*HARD[scenario])
    counts, accuracies, weights = (np.pad(c, (0, 100 - len(c))).reshape(50, 2) for c in columns)
    correct = np.random.default_rng(0).binomial(counts.astype(int), accuracies, (2000, 50, 2))
    found = jax.device_get(hard_estimates(correct * 1.0, counts * 1.0, weights * 1.0))
    return found, correct, counts, accuracies, weights


@pytest.mark.parametrize("scenario", HARD)
def test_means_cover_and_stay_near_the_width_that_the_true_variance_needs(scenario):
    (pooled, weighted, *_), _, counts, accuracies, weights = simulate(scenario)
    for estimate, shares in ((pooled, counts / counts.sum()), (weighted, weights / weights.sum())):
        steps = shares / np.maximum(counts, 1)
        assert coverage(estimate, np.sum(shares * accuracies)) >= 0.935
        # Even without errors, three examples' worth of them can't be ruled out.
        normal = 2 * Z * np.sqrt(np.sum(shares * steps * accuracies * (1 - accuracies)))
        assert np.mean(estimate.high - estimate.low) < 1.3 * np.hypot(normal, 3 * steps.max())


@pytest.mark.parametrize("scenario", HARD)
def test_the_worst_covers_and_is_no_wider_than_exact_ends_make_it(scenario):
    (*_, group, klass), correct, counts, accuracies, _ = simulate(scenario)
    by_class = (correct.sum(-1), counts.sum(-1), (counts * accuracies).sum(-1))
    for estimate, (k, n, expected) in (
        (group, (correct, counts, counts * accuracies)),
        (klass, by_class),
    ):
        k, expected, n = k[:50, n > 0], expected[n > 0], n[n > 0]
        assert coverage(estimate, np.min(expected / n)) >= 0.95
        exact = exact_ends(k, n, 0.025 / len(n))[1].min(1) - exact_ends(k, n)[0].min(1)
        assert np.mean((estimate.high - estimate.low)[:50]) < 1.02 * exact.mean()


def test_means_of_overlapping_groups_count_a_shared_example_once():
    rng = np.random.default_rng(0)
    membership = rng.random((300, 8)) < np.linspace(0.3, 0.9, 8)

    @jax.jit
    @jax.vmap
    def summaries(predictions):
        tally = metrics.accuracy_by_membership(predictions, np.ones(300, int), membership)
        return tally.mean(), tally.balanced(), tally.mean(np.arange(8) == 0), tally.worst_group()

    *means, worst = jax.device_get(summaries(rng.random((2000, 300)) < 0.8))
    assert coverage(worst, 0.8) >= 0.95
    for estimate in means:
        assert coverage(estimate, 0.8) >= 0.935
        assert np.mean(estimate.high - estimate.low) < 1.25 * 2 * Z * estimate.value.std()


def test_intervals_are_the_same_on_each_device_of_a_shard_map():
    correct, counts = np.float32([[3, 9], [1, 0]] * 2), np.float32([[5, 9], [1, 7]] * 2)

    def balanced(*tallies):
        return jnp.stack(metrics.GroupAccuracy(*tallies).balanced())

    mesh, spec = Mesh(np.array(jax.devices()[:2]), ("x",)), PartitionSpec("x")
    found = jax.jit(jax.shard_map(balanced, mesh=mesh, in_specs=spec, out_specs=spec))(
        correct, counts
    )
    assert_allclose(found, np.tile(balanced(correct[:2], counts[:2]), 2), rtol=1e-5)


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
    assert np.isnan(jax.jit(metrics.wilson_interval)([successes], [10])).all()
