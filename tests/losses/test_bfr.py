"""BFR and running centroids. `metrics/test_transformations.py` checks BFR's gradients."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rdbench_jax import losses, metrics
from tests import reference
from tests.metrics import cases
from tests.metrics.cases import SIZES, A, D, K

NO_HISTORY = metrics.GroupCentroids(np.zeros((K, A, D)), np.zeros((K, A)), np.zeros((K, A)))


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("table", [*cases.TABLES.values(), cases.ONE_CLASS])
@pytest.mark.parametrize(("offset", "tolerance"), [(0, 1e-5), (10_000, 1e-3)])
def test_matches_the_reference(offset, tolerance, table, normalize):
    z, y, s = cases.examples(table)
    z += offset
    loss = losses.bfr_loss(z, y, s, **SIZES, normalize=normalize)
    assert loss == pytest.approx(reference.bfr_loss(z, y, s, normalize), rel=tolerance)


@pytest.mark.slow
def test_the_corrected_term_is_right_on_average_where_the_plain_one_is_mostly_noise():
    y, s = np.zeros(24, int), np.repeat([0, 1, 2], [4, 8, 12])
    z = np.random.default_rng(0).normal(size=(4000, 24, 20)) * (1 + (s == 0))[:, None]
    z[:, s == 2, 0] += 3  # The three pairs' squared distances are 0, 9 and 9.

    def mean(corrected):
        sizes = {"num_classes": 2, "num_attributes": 4}
        return jax.vmap(lambda z: losses.bfr_loss(z, y, s, **sizes, corrected=corrected))(z).mean()

    assert mean(True) == pytest.approx(6, abs=0.3)
    assert mean(False) == pytest.approx(6 + 2 * 20 * (4 / 4 + 1 / 8 + 1 / 12) / 3, abs=0.3)


@pytest.mark.parametrize("table", cases.TABLES)
def test_the_three_terms_add_up_with_their_weights(table):
    examples = cases.examples(cases.TABLES[table])
    expected = (
        0.1 * reference.bfr_loss(*examples)
        + 2 * np.mean(reference.class_cosines(*examples) ** 2)
        - 3 * reference.w_ibmi(*examples, normalize=True)
    )
    loss = losses.bfr_loss(*examples, pull_weight=0.1, alignment_weight=2, separation_weight=3)
    assert loss == pytest.approx(expected, abs=1e-5)


def test_a_batch_with_no_pair_has_zero_loss():
    assert losses.bfr_loss(*cases.examples(cases.ONE_VALUE_PER_CLASS), **SIZES) == 0


def test_traced_weights_work_and_bad_traced_pairing_counts_give_nan():
    examples, counts = cases.examples(), np.array(cases.TABLES["full"])
    centroids = metrics.group_centroids(*examples)

    @jax.jit
    def alignment(weight, counts):
        return losses.bfr_loss_from_centroids(
            centroids, pull_weight=0, alignment_weight=weight, pairing_counts=counts
        )

    expected = 2 * np.mean(reference.class_cosines(*examples) ** 2)
    assert alignment(2.0, counts) == pytest.approx(expected, rel=1e-5)
    assert np.isnan(alignment(2.0, -counts))


running_centroids = jax.jit(losses.running_centroids)


@pytest.mark.parametrize("decay", [0.0, 0.5])
def test_running_centroids_weigh_an_example_by_its_age(decay):
    batches = [cases.examples(table, seed) for seed, table in enumerate(cases.TABLES.values())]
    running = NO_HISTORY
    for batch in batches:
        running = running_centroids(running, metrics.group_centroids(*batch), decay)

    z, y, s = (np.concatenate(column) for column in zip(*batches, strict=True))
    weights = np.repeat(decay ** np.arange(len(batches))[::-1], cases.N)
    counts, means, variances = map(np.asarray, (running.counts, running.means, running.variances))
    for k, a in np.ndindex(K, A):
        w = weights * ((y == k) & (s == a))
        assert counts[k, a] == pytest.approx(w.sum())
        if w.any():
            mean = np.average(z, axis=0, weights=w)
            assert_allclose(means[k, a], mean, atol=1e-5)
            variance = np.average(((z - mean) ** 2).sum(axis=1), weights=w)
            assert variances[k, a] == pytest.approx(variance, rel=1e-5)


@jax.jit
def gradients(history, batch, decay):
    def loss(old_means, new_means):
        old, new = history._replace(means=old_means), batch._replace(means=new_means)
        return losses.bfr_loss_from_centroids(losses.running_centroids(old, new, decay))

    return jax.grad(loss, argnums=(0, 1))(history.means, batch.means)


def test_running_centroids_pass_the_batch_s_whole_gradient_whatever_the_decay():
    batch = metrics.group_centroids(*cases.examples())
    means = np.asarray(batch.means)
    expected = 4 * (means - means.mean(axis=1, keepdims=True)) / (K * (A - 1))
    for decay in (0.0, 0.99):
        to_history, to_batch = gradients(batch, batch, decay)
        assert_allclose(to_history, 0)
        assert_allclose(to_batch, expected, atol=1e-6)


def test_history_supplies_the_pairs_that_a_batch_lacks():
    history = metrics.group_centroids(*cases.examples())
    batch = metrics.group_centroids(*cases.examples(cases.ONE_VALUE), **SIZES)
    assert not np.any(gradients(history, batch, 0.0)[1])
    assert np.asarray(gradients(history, batch, 0.9)[1])[:, 1].all()


@pytest.mark.parametrize("decay", [-0.1, 1.0])
def test_a_bad_decay_raises_eagerly_and_gives_nan_under_jit(decay):
    batch = metrics.group_centroids(*cases.examples())
    with pytest.raises(ValueError, match="decay must lie"):
        losses.running_centroids(NO_HISTORY, batch, decay)
    running = running_centroids(NO_HISTORY, batch, decay)
    assert np.isnan(losses.bfr_loss_from_centroids(running, normalize=True))
