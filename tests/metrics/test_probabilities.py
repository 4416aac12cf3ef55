import functools

import jax
import numpy as np
import pytest
import scipy.special
from jax.sharding import Mesh, PartitionSpec
from sklearn.metrics import roc_auc_score

from rdbench_jax import metrics
from tests.metrics import cases
from tests.metrics.cases import A, K, N

pytestmark = pytest.mark.usefixtures("unoptimized")


def batch(table="full", seed=0):
    """Whole logits, so that many scores tie."""
    _, labels, values = cases.examples(cases.TABLES[table], seed)
    logits = np.random.default_rng(seed).integers(3, size=(N, K)) + np.eye(K)[labels]
    return scipy.special.softmax(logits, axis=1).round(6).astype(np.float32), labels, values


def reference_auroc(scores, labels):
    classes = np.unique(labels)
    if len(classes) < 2:
        return np.nan
    return np.mean([roc_auc_score(labels == y, scores[:, y]) for y in classes])


def reference_error(probabilities, labels):
    confidence, hits = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = np.digitize(confidence, np.linspace(0, 1, 16), right=True)
    members = [bins == index for index in np.unique(bins)]
    terms = [m.mean() * abs(confidence[m].mean() - hits[m].mean()) for m in members]
    return sum(terms) if terms else np.nan


def expected(p, y, s):
    groups = [[(y == k) & (s == a) for a in range(A)] for k in range(K)]
    return (
        reference_auroc(p, y),
        [reference_auroc(p[s == a], y[s == a]) for a in range(A)],
        reference_error(p, y),
        [[reference_error(p[g], y[g]) for g in of_class] for of_class in groups],
    )


def figures(p, y, s, where=None, axis_name=None):
    shared = {"where": where, "axis_name": axis_name}
    return (
        metrics.auroc(p, y, **shared),
        metrics.auroc_by_attribute(p, y, s, num_attributes=A, **shared),
        metrics.calibration_error(p, y, **shared),
        metrics.group_calibration_error(p, y, s, num_attributes=A, **shared),
    )


def assert_close(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


@pytest.mark.parametrize("table", cases.TABLES)
def test_agrees_with_scikit_learn_and_numpy(table):
    assert_close(figures(*batch(table)), expected(*batch(table)))


def test_two_classes_may_have_one_column_and_words():
    p, y, _ = batch()
    p, y = p[:, 1], y == 1
    words, both = np.where(y, "yes", "no"), np.stack([1 - p, p], axis=1)
    for scores in (p, both):
        assert metrics.auroc(scores, words) == pytest.approx(roc_auc_score(y, p))
        assert metrics.calibration_error(scores, y) == pytest.approx(reference_error(both, y), 1e-5)


def masked(seed):
    (p, y, s), where = batch(seed=seed), np.arange(N) % 5 > 0
    rubbish = np.where(where[:, None], p, np.nan), np.where(where, y, -1), np.where(where, s, 99)
    return (*rubbish, where), expected(p[where], y[where], s[where])


def test_under_jit_and_vmap_masked_rows_are_ignored_and_bad_ones_give_nan():
    (first, wanted), (second, _) = masked(0), masked(1)
    second[0][1] = np.nan
    found = jax.jit(jax.vmap(figures))(*map(np.stack, zip(first, second, strict=True)))
    assert_close([each[0] for each in found], wanted)
    assert all(np.isnan(each[1]).all() for each in found)


@pytest.mark.slow
def test_devices_share_one_figure():
    arrays, wanted = masked(0)
    mesh = Mesh(np.array(jax.devices()[:4]), ("batch",))
    specs = {"in_specs": PartitionSpec("batch"), "out_specs": PartitionSpec()}
    shared = jax.shard_map(functools.partial(figures, axis_name="batch"), mesh=mesh, **specs)
    assert_close(jax.jit(shared)(*arrays), wanted)


def test_a_mistake_is_named():
    p, y, _ = batch()
    with pytest.raises(ValueError, match="Apply a softmax"):
        metrics.calibration_error(np.log(p), y)
    with pytest.raises(ValueError, match="labels must lie in"):
        metrics.auroc(p[:, 0], y)
    with pytest.raises(ValueError, match="a column for each class"):
        metrics.auroc(p[:, :1], y)
    with pytest.raises(ValueError, match="num_bins"):
        metrics.calibration_error(p, y, num_bins=0)


@pytest.mark.parametrize("squeeze", [lambda z: z + 1e9, lambda z: 1 / (1 + np.exp(-20 - 2 * z))])
def test_scores_that_only_float64_tells_apart_keep_their_order(squeeze):
    labels = np.arange(200) % 2
    scores = labels + np.random.default_rng(0).normal(0, 0.5, 200)
    expected = np.mean(scores[labels == 1, None] > scores[labels == 0])
    assert metrics.auroc(squeeze(scores), labels) == pytest.approx(expected)
