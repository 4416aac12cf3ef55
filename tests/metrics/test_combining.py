"""Results of separate batches are matched by name, or refused."""

import copy
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import serialization
from numpy.testing import assert_allclose, assert_array_equal

from rdbench_jax import losses, metrics

pytestmark = pytest.mark.usefixtures("unoptimized")

VALUES = ["x", "x"]
AB = metrics.group_centroids([[1.0], [2.0]], ["a", "b"], VALUES)
AC = metrics.group_centroids([[3.0], [10.0]], ["a", "c"], VALUES)
ROUND_TRIPS = {
    "none": lambda table: table,
    "jit": jax.jit(lambda table: table),
    "_replace": lambda table: table._replace(counts=table.counts + 0),
    "tree.map": lambda table: jax.tree.map(np.asarray, table),
    "pickle": lambda table: pickle.loads(pickle.dumps(table)),
    "deepcopy": copy.deepcopy,
}


def add(first, second):
    return jax.tree.map(jnp.add, first, second)


def tally(labels, **keywords):
    return metrics.group_accuracy(labels, labels, [0] * len(labels), **keywords)


@pytest.mark.parametrize("way", ROUND_TRIPS)
@pytest.mark.parametrize("merge", [metrics.merge_centroids, jax.jit(metrics.merge_centroids)])
def test_centroids_of_words_merge_by_name(merge, way):
    means, counts, variances = merge(ROUND_TRIPS[way](AC), AB)
    assert_array_equal([means.ravel(), counts.ravel()], [[2, 2, 10], [2, 1, 1]])
    assert_array_equal(variances.ravel(), [1, 0, 0])


def test_centroids_that_lost_their_words_in_a_checkpoint_are_never_merged_by_position():
    restored = serialization.from_bytes(AC, serialization.to_bytes(AC))
    with pytest.raises(ValueError, match="words and the other with integers"):
        metrics.merge_centroids(restored, AB)
    assert np.isnan(jax.jit(metrics.merge_centroids)(restored, AB).means).all()


def test_streamed_batches_with_other_words_on_both_axes_merge_into_the_whole():
    z, y, s = np.arange(6.0)[:, None] ** 2, list("bbcaac"), list("xyyzzy")
    parts = [metrics.stream_centroids(z[i : i + 2], y[i : i + 2], s[i : i + 2]) for i in (0, 2, 4)]
    merged = functools.reduce(metrics.merge_centroids, parts)
    assert_array_equal(merged.counts, pd.crosstab(np.array(y), np.array(s)))
    assert_array_equal(merged.means[..., 0], [[0, 0, 12.5], [0, 1, 0], [0, 14.5, 0]])


def test_running_centroids_match_words_from_a_history_of_zeros_and_pass_the_gradient():
    zeros = metrics.GroupCentroids(np.zeros((2, 1, 1)), np.zeros((2, 1)), np.zeros((2, 1)))
    history = losses.running_centroids(zeros, AB, 0.5)

    def means(batch_means):
        return losses.running_centroids(history, AC._replace(means=batch_means), 0.5).means.ravel()

    assert_allclose(means(AC.means), [(0.5 * 1 + 3) / 1.5, 2, 10], rtol=1e-6)
    assert_array_equal(jax.jacobian(means)(AC.means).squeeze(), [[1, 0], [0, 0], [0, 1]])


@pytest.mark.parametrize("way", ROUND_TRIPS)
def test_tallies_add_only_if_their_groups_are_the_same(way):
    for both, other in (([0, 1], [0]), (["a", "b"], ["a"]), (["a", "b"], ["a", "c"])):
        first = ROUND_TRIPS[way](tally(both))
        assert_array_equal(add(first, tally(both)).counts, [[2], [2]])
        with pytest.raises(ValueError, match="same num_classes"):
            add(first, tally(other))
        with pytest.raises(ValueError, match="same num_classes"):
            jax.jit(add)(tally(other), first)


def test_a_categorical_gives_every_batch_the_same_groups():
    column = pd.Series(["c", "a", "a", "b"], dtype="category")
    whole = add(tally(column[:2], num_classes=3), tally(column[2:], num_classes=3))
    assert_array_equal(whole, [[[2], [1], [1]]] * 2)


def test_a_tally_built_from_zeros_is_a_scan_carry_and_matches_its_own_stack():
    def step(so_far, labels):
        batch = metrics.group_accuracy(0 * labels, labels, labels, num_classes=2, num_attributes=2)
        return add(so_far, batch), batch

    zeros = metrics.GroupAccuracy(correct=np.zeros((2, 2)), counts=np.zeros((2, 2), int))
    whole, each = jax.lax.scan(step, zeros, np.array([[0, 1], [0, 0], [1, 0]]))
    assert_array_equal(whole, [[[4, 0], [0, 0]], [[4, 0], [0, 2]]])
    rest = jax.tree.map(jnp.subtract, whole, each)
    means = jax.vmap(lambda t: t.mean().value, (metrics.GroupAccuracy(0, 0),))(rest)
    assert_allclose(means, [0.75, 0.5, 0.75])


def test_weights_and_pairing_counts_with_words_are_matched_by_name():
    y, s = list("aabb"), list("xyxy")
    named = metrics.group_accuracy(list("abaa"), y, s)  # right in (a, x) alone
    z = [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [3.0, 1.0]]
    table = pd.DataFrame([[1, 7], [1, 1]], index=["b", "a"], columns=["x", "y"]).iloc[:, ::-1]
    assert named.weighted(table).value == pytest.approx(0.1)
    assert named.mean(table == 1).value == pytest.approx(1 / 3)
    # b pairs with y, so the directions are (2, 0) and (1, 1).
    assert metrics.ibmi(z, y, s, pairing_counts=table.iloc[::-1]) == pytest.approx(0.5**0.5)
    assert named.weighted(metrics.group_counts(y, s)).value == 0.25
    other = table.rename(index={"b": "c"})
    with pytest.raises(ValueError, match="weights is for the words"):
        named.weighted(other)
    with pytest.raises(ValueError, match="pairing_counts is for the words"):
        losses.bfr_loss(z, y, s, alignment_weight=1.0, pairing_counts=other)


@pytest.mark.parametrize(
    ("predictions", "labels"),
    [
        (["Yes", "No"], ["yes", "no"]),
        (["cat", "dog "], ["cat", "dog"]),
        (["0", "1.0"], ["0", "1"]),
        (["True", "True"], ["yes", "yes"]),
        ([True, False], ["True", "False"]),
        ([">50K.", "<=50K"], [">50K", "<=50K"]),
        (["land_bird", "gull"], ["land bird", "gull"]),
        (["LABEL_0", "LABEL_1"], ["cat", "dog"]),
    ],
)
def test_predictions_that_are_spelt_otherwise_are_refused(predictions, labels):
    with pytest.raises(ValueError, match=r"Spell them alike|both be words"):
        metrics.group_accuracy(predictions, labels, [0, 0])
    with pytest.raises(ValueError, match=r"Spell them alike|both be words"):
        metrics.accuracy_by_membership(predictions, labels, np.ones((2, 1), bool))


@pytest.mark.parametrize(
    ("predictions", "labels"),
    [(["dog", "dog"], ["cat", "cat"]), (["a", "A"], ["A", "a"]), (["-1", "1"], ["1", "2"])],
)
def test_predictions_that_are_merely_wrong_score_zero(predictions, labels):
    assert metrics.group_accuracy(predictions, labels, [0, 0]).mean().value == 0


@pytest.mark.parametrize(
    ("labels", "expected"),
    [([0, 1], "words and the other with integers"), (["No", "Yes"], "alike")],
)
def test_centroids_whose_labels_are_written_in_two_ways_are_not_merged(labels, expected):
    batches = [metrics.group_centroids([[0.0], [1.0]], y, [0, 0]) for y in (["no", "yes"], labels)]
    for pair in (batches, batches[::-1]):
        with pytest.raises(ValueError, match=expected):
            metrics.merge_centroids(*pair)


def test_a_masked_array_is_refused_and_not_counted_whole():
    with pytest.raises(ValueError, match="pass where="):
        metrics.group_counts(np.ma.array([0, 1, 0], mask=[0, 0, 1]), [0, 1, 0])
