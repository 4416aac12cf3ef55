"""Accuracy by group, and its summaries."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rdbench_jax import metrics
from tests import reference
from tests.metrics import cases
from tests.metrics.cases import SIZES, A, K, N

_, Y, S = cases.examples()
EVERYONE = np.ones((N, A), bool)


@pytest.mark.parametrize("table", [*cases.TABLES.values(), cases.ONE_CLASS, cases.ONE_VALUE])
def test_summaries_match_the_reference_and_leave_out_empty_groups(table):
    _, y, s = cases.examples(table)
    predictions = cases.noisy_predictions(y)
    tally = metrics.group_accuracy(predictions, y, s, **SIZES)
    expected = reference.group_accuracies(predictions, y, s)
    accuracies = list(expected.values())
    train_counts = np.arange(1, K * A + 1).reshape(K, A)

    assert_array_equal(tally.counts, table)
    by_group = [[expected.get((k, a), np.nan) for a in range(A)] for k in range(K)]
    assert_allclose(tally.by_group().value, by_group, rtol=1e-6)
    assert tally.mean().value == pytest.approx(np.mean(predictions == y))
    assert tally.balanced().value == pytest.approx(np.mean(accuracies))
    weighted = np.average(accuracies, weights=[train_counts[group] for group in expected])
    assert tally.weighted(train_counts).value == pytest.approx(weighted)
    assert tally.worst_class().value == pytest.approx(
        reference.worst_class_accuracy(predictions, y)
    )
    worst = metrics.worst_group_accuracy(predictions, y, s, **SIZES)
    assert worst == pytest.approx(min(accuracies))


def test_a_model_that_reads_the_attribute_is_right_on_aligned_examples_only():
    tally = metrics.group_accuracy(S % K, Y, S)
    kinds = metrics.group_kinds([0, 1, 2, -1], K)
    assert tally.mean(kinds == metrics.ALIGNED).value == 1
    assert tally.mean(kinds == metrics.CONFLICTING).value == 0
    assert tally.mean(kinds == metrics.NEUTRAL).value == pytest.approx(3 / 7)
    assert tally.worst_group().value == 0


def test_a_summary_of_no_examples_is_nan():
    nothing = metrics.group_accuracy(Y, Y, S, **SIZES, where=np.zeros(N, bool))
    something = metrics.group_accuracy(Y, Y, S)
    estimates = [
        nothing.mean(),
        nothing.balanced(),
        nothing.worst_group(),
        nothing.worst_class(),
        something.mean(np.zeros((K, A), bool)),
        something.weighted(np.zeros((K, A))),
    ]
    assert np.isnan(estimates).all()


def test_predictions_may_name_a_class_that_the_labels_lack():
    assert metrics.group_accuracy(np.where(Y == 1, K, Y), Y, S).worst_class().value == 0


def test_narrow_integers_do_not_overflow_when_groups_are_numbered():
    labels = np.array([19, 19, 0], np.int8)
    assert metrics.group_counts(labels, labels)[19, 19] == 2


def test_overlapping_groups_each_count_their_members():
    predictions = cases.noisy_predictions(Y)
    membership = (S[:, None] >= np.arange(1, A + 1)) & (Y[:, None] > 0)  # the last is empty
    tally = metrics.accuracy_by_membership(predictions, Y, membership)
    expected = [np.mean((predictions == Y)[members]) for members in membership.T[:-1]]
    assert_allclose(tally.by_group().value, [*expected, np.nan], rtol=1e-6)
    assert tally.worst_group().value == pytest.approx(min(expected))


@jax.jit
def every_summary(predictions, labels):
    tally = metrics.group_accuracy(predictions, labels, S, **SIZES)
    overlapping = metrics.accuracy_by_membership(predictions, labels, EVERYONE)
    summaries = [tally.mean(), tally.mean(np.eye(K, A, 1, bool)), tally.balanced()]
    return [*summaries, tally.worst_group(), tally.worst_class(), overlapping.worst_group()]


@pytest.mark.parametrize("name", ["labels", "predictions"])
def test_a_negative_class_is_not_just_counted_as_an_error(name):
    arguments = {"predictions": Y, "labels": Y, name: np.where(np.arange(N) == 5, -1, Y)}
    with pytest.raises(ValueError, match=f"{name} must lie in"):
        metrics.group_accuracy(**arguments, attributes=S)
    with pytest.raises(ValueError, match=f"{name} must lie in"):
        metrics.accuracy_by_membership(**arguments, membership=EVERYONE)
    assert np.isnan(every_summary(**arguments)).all()


def test_a_traced_label_out_of_range_gives_nan_among_thousands_of_groups():
    # XLA's minimum of a long vector skips NaN on a CPU.
    @jax.jit
    def worst(labels):
        return metrics.worst_group_accuracy(Y, labels, S, num_classes=1000, num_attributes=10)

    assert worst(Y) == 1
    assert np.isnan(worst(np.where(Y == 2, 1000, Y)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"predictions": np.zeros((N, K))}, "argmax of logits"),
        ({"predictions": Y + 0.0}, "must hold integers"),
        ({"predictions": Y + 1, "num_classes": K}, "predictions must lie in"),
        ({"labels": Y[:, None]}, r"labels must have shape \[N\]"),
        ({"labels": Y + 2**32, "num_classes": K}, "labels must lie in"),
        ({"attributes": S[:1]}, rf"attributes must have shape \[{N}\]"),
        ({"num_attributes": 10**7}, "without gaps"),
        ({"where": np.ones(N)}, "where must be a boolean mask"),
        ({"num_classes": 0}, "num_classes must be a positive integer"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        metrics.worst_group_accuracy(**{"predictions": Y, "labels": Y, "attributes": S} | changes)


def test_sizes_are_asked_for_under_jit():
    with pytest.raises(ValueError, match="Pass num_classes="):
        jax.jit(metrics.worst_group_accuracy)(Y, Y, S)


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("weighted", np.ones(A), "must have shape"),
        ("weighted", -np.ones((K, A)), "must not be negative"),
        ("mean", np.ones((K, A), int), "boolean mask"),
    ],
)
def test_bad_selections(method, argument, message):
    with pytest.raises(ValueError, match=message):
        getattr(metrics.group_accuracy(Y, Y, S), method)(argument)


def test_overlapping_groups_need_a_boolean_matrix_and_have_no_worst_class():
    with pytest.raises(ValueError, match="membership must be a boolean mask"):
        metrics.accuracy_by_membership(Y, Y, EVERYONE * 0.5)
    with pytest.raises(ValueError, match="worst_class needs"):
        metrics.accuracy_by_membership(Y, Y, EVERYONE).worst_class()


@pytest.mark.parametrize(
    ("predictions", "labels"), [([0, 1, 1], [1, 2, 3]), ([1, 2, 2], [0, 1, 1])]
)
def test_a_count_from_1_is_refused_on_either_side_and_with_an_unused_class(predictions, labels):
    with pytest.raises(ValueError, match="subtract 1"):
        metrics.group_accuracy(predictions, labels, [0, 0, 0])
