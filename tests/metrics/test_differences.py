import numpy as np
import pandas as pd
import pytest
import scipy.stats

from rdbench_jax import metrics

RNG = np.random.default_rng(0)
LABELS, ATTRIBUTES = np.divmod(np.repeat(np.arange(4), [150, 50, 80, 120]), 2)
GROUPS = [(y == LABELS) & (a == ATTRIBUTES) for y in (0, 1) for a in (0, 1)]
METHOD, BASELINE = (
    np.where(RNG.random((seeds, 400)) < accuracy, LABELS, 1 - LABELS)
    for seeds, accuracy in ((3, 0.8), (2, 0.7))
)
BY_HAND = {
    "accuracy": lambda a: np.average(a, weights=[150, 50, 80, 120]),
    "balanced_accuracy": np.mean,
    "worst_group_accuracy": np.min,
    "worst_class_accuracy": lambda a: min(0.75 * a[0] + 0.25 * a[1], 0.4 * a[2] + 0.6 * a[3]),
    "shortcut_gap": lambda a: max(abs(a[0] - a[1]), abs(a[2] - a[3])),
}


def mean_over_runs(summary, runs):
    return np.mean([summary([np.mean(run[g] == LABELS[g]) for g in GROUPS]) for run in runs])


@pytest.mark.parametrize("figure", BY_HAND)
def test_the_value_is_the_difference_of_means_and_swapping_mirrors_it(figure):
    found, swapped = (
        metrics.paired_difference(*both, LABELS, ATTRIBUTES, figure=figure)
        for both in ((METHOD, BASELINE), (BASELINE, METHOD))
    )
    own, theirs = (mean_over_runs(BY_HAND[figure], runs) for runs in (METHOD, BASELINE))
    assert found.value == pytest.approx(own - theirs)
    assert found.low < found.value < found.high
    assert found[:3] == pytest.approx((-swapped.value, -swapped.high, -swapped.low), abs=0.004)


def test_one_run_each_gives_the_paired_normal_interval_with_one_unseen_disagreement():
    terms = (METHOD[0] == LABELS).astype(float) - (BASELINE[0] == LABELS)
    error = np.sqrt(terms.var() / 400 + 1 / 400**2)
    low, high = scipy.stats.norm.interval(0.95, terms.mean(), error)
    p = 2 * scipy.stats.norm.sf(terms.mean() / error)
    found = metrics.paired_difference(METHOD[0], BASELINE[0], LABELS)
    assert found == pytest.approx((terms.mean(), low, high, p))


def test_where_seeds_differ_far_more_than_examples_it_is_welchs_test():
    labels, accuracies = np.ones(100_000, int), np.array([[0.9, 0.7, 0.85], [0.5, 0.3, 0.6]])
    runs = np.random.default_rng(0).random((2, 3, 100_000)) < accuracies[..., None]
    welch = scipy.stats.ttest_ind(*runs.mean(axis=2), equal_var=False)
    found = metrics.paired_difference(*runs.astype(int), labels)
    assert found[1:] == pytest.approx((*welch.confidence_interval(), welch.pvalue), rel=0.01)


def test_a_weighted_mean_has_the_spread_of_a_bootstrap_within_groups():
    weights = np.array([[1, 6], [0, 3]])
    terms = (METHOD[0] == LABELS).astype(float) - (BASELINE[0] == LABELS)
    rng = np.random.default_rng(0)
    means = [rng.choice(terms[g], (4000, g.sum())).mean(axis=1) for g in GROUPS]
    draws = np.average(means, axis=0, weights=weights.ravel())
    found = metrics.paired_difference(
        METHOD[0], BASELINE[0], LABELS, ATTRIBUTES, figure="balanced_accuracy", weights=weights
    )
    assert found[1:3] == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=0.01)


@pytest.mark.parametrize("figure", ["accuracy", "worst_group_accuracy"])
def test_copies_of_a_source_add_no_certainty(figure):
    arrays, rows = (METHOD, BASELINE, LABELS, ATTRIBUTES), np.repeat(np.arange(400), 5)
    copied = metrics.paired_difference(*(a[..., rows] for a in arrays), figure=figure, sources=rows)
    assert copied == pytest.approx(metrics.paired_difference(*arrays, figure=figure), rel=1e-4)


def test_the_same_predictions_are_no_different_and_never_certainly_equal():
    found = metrics.paired_difference(LABELS, LABELS, LABELS)
    assert (found.value, found.p) == (0, 1)
    assert found.low < 0 < found.high


def test_an_interval_stays_within_what_is_possible():
    found = metrics.paired_difference([LABELS, 1 - LABELS], BASELINE, LABELS)
    assert (found.low, found.high) == (-1, 1)


def test_words_pandas_and_a_mask_give_the_same():
    arrays, where = (METHOD[0], BASELINE[0], LABELS, ATTRIBUTES), np.arange(400) % 9 > 0
    words = [pd.Series(np.array(["cat", "dog"])[a]).where(where) for a in arrays]
    options = {"figure": "worst_group_accuracy"}
    expected = metrics.paired_difference(*(a[where] for a in arrays), **options)
    assert metrics.paired_difference(*words, where=where, **options) == expected


def test_an_undefined_figure_is_nan():
    found = metrics.paired_difference(METHOD, BASELINE, LABELS, LABELS, figure="shortcut_gap")
    assert np.isnan(found).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"figure": "worst"}, "must be one of"),
        ({"figure": "worst_group_accuracy", "attributes": None}, "needs attributes"),
        ({"predictions": METHOD[:, 1:]}, "a row for each run"),
        ({"predictions": np.eye(2)[LABELS]}, "predicted classes"),
        ({"predictions": METHOD[0] * 0.9}, "integers"),
        ({"baseline_predictions": BASELINE[:0]}, "no run"),
        ({"weights": np.ones((2, 2))}, "only for"),
        ({"figure": "balanced_accuracy", "weights": -np.ones((2, 2))}, "not negative"),
        ({"sources": np.arange(3)}, "sources must have shape"),
        ({"figure": "shortcut_gap", "attributes": np.arange(400)}, "the limit is"),
    ],
)
def test_a_mistake_is_named(changes, message):
    arguments = {"predictions": METHOD, "baseline_predictions": BASELINE, "attributes": ATTRIBUTES}
    with pytest.raises(ValueError, match=message):
        metrics.paired_difference(**arguments | changes, labels=LABELS)


def test_holms_correction_by_hand():
    corrected = metrics.holm_correction([0.04, np.nan, 0.005, 0.6, 0.03])
    np.testing.assert_allclose(corrected, [0.09, np.nan, 0.02, 0.6, 0.09])
    assert metrics.holm_correction([0.7, 0.8]).tolist() == [1, 1]
    with pytest.raises(ValueError, match="between 0 and 1"):
        metrics.holm_correction([5])
