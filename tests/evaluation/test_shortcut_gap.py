import dataclasses

import numpy as np
import pytest
import scipy.stats
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rdbench_jax.configuration.schema import override
from rdbench_jax.data.dataset import Split
from rdbench_jax.diagnostics.fresh_heads import FreshHeads
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.scores import Outcomes
from rdbench_jax.evaluation.shortcut_gap import gap_estimate
from rdbench_jax.evaluation.stress_scores import score_heads, score_sections
from tests.evaluation.test_stress_scores import DATASET, TEST, split
from tests.tiny_runs import tiny_config


def gap(correct, counts):
    counts = np.array(counts, float)
    return gap_estimate(np.array(correct, float), counts, np.ones_like(counts))


def test_the_gap_is_taken_within_a_class_and_without_empty_groups():
    # The classes have 90%, 60% and 80%; 20%, nothing and 10%; and 100% alone.
    counts = [[10, 20, 5], [10, 0, 10], [0, 7, 0]]
    assert gap([[9, 12, 4], [2, 0, 1], [0, 7, 0]], counts).value == pytest.approx(0.3)
    assert gap([[9, 18], [1, 2]], [[10, 20], [10, 20]]).value == 0
    assert np.isnan(gap([[9, 0], [0, 2]], [[10, 0], [0, 20]])).all()


def test_the_interval_comes_from_the_exact_ones_of_the_groups_that_are_compared():
    better, worse = (scipy.stats.binomtest(k, 50).proportion_ci(0.975) for k in (50, 20))
    assert gap([[50, 20], [3, 0]], [[50, 50], [9, 0]]) == pytest.approx(
        (0.6, better.low - worse.high, better.high - worse.low)
    )


def test_overlapping_groups_are_those_of_the_worst_group():
    identities = np.array([[1, 0], [1, 1], [0, 1], [0, 1], [0, 0]], bool)
    test = Split({}, np.zeros(5, int), np.zeros(5, int), identities=identities)
    dataset = dataclasses.replace(DATASET, identity_names=("p", "q"))
    outcomes = Outcomes(np.array([1, 1, 0, 0, 0], bool), test, dataset)
    assert outcomes.largest_gap().value == pytest.approx(1 - 1 / 3)


@pytest.mark.parametrize(
    ("accuracies", "counts"),
    [
        ([[0.8, 0.8], [0.8, 0.8]], [[500, 500], [500, 500]]),
        ([[0.95, 0.99], [0.9, 0.4]], [[9000, 7000], [2500, 180]]),
        ([[0.9, 0.5], [0.5, 0.9]], [[200, 3], [1, 200]]),
        ([[0.999, 0.9]], [[5000, 20]]),
        ([[0.7, 0.4]], [[100_000, 400]]),
        (np.full((10, 10), 0.7), np.full((10, 10), 30)),
        (0.6 + 0.3 * np.eye(10), np.full((10, 10), 30)),
    ],
)
def test_the_interval_covers_the_true_gap(accuracies, counts):
    draws = np.random.default_rng(0).binomial(counts, accuracies, (400, *np.shape(counts)))
    _, low, high = np.array([gap(correct, counts) for correct in draws]).T
    truth = np.ptp(accuracies, axis=1).max()
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93


def test_the_interval_covers_the_true_gap_when_copies_err_together():
    rng, once = np.random.default_rng(0), split([60, 15, 15, 60])
    rows = np.repeat(np.arange(len(once)), rng.integers(1, 12, len(once)))
    test = dataclasses.replace(once, sources=np.arange(len(once))).take(rows)
    accuracies = np.array([[0.9, 0.6], [0.7, 0.8]])[once.labels, once.attributes]
    draws = rng.random((400, len(once))) < accuracies
    _, low, high = np.array([Outcomes(hits[rows], test, DATASET).largest_gap() for hits in draws]).T
    assert np.mean((low <= 0.3) & (high >= 0.3)) >= 0.93


RARE_CLASS = dataclasses.replace(DATASET, train=split([2000, 1500, 20, 280]))


def features(split, shortcut):
    noise = np.random.default_rng(len(split)).normal(size=(len(split), 2))
    return np.float32(noise + np.stack([2 * split.labels, shortcut * split.attributes], axis=1))


def by_scikit_learn(shortcut, **settings):
    """The worst group and the gap."""
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8, **settings))
    model.fit(features(RARE_CLASS.train, shortcut).astype(float), RARE_CLASS.train.labels)
    hits = model.predict(features(TEST, shortcut)) == TEST.labels
    groups = hits.reshape(2, 2, -1).mean(axis=2)
    return groups.min(), np.ptp(groups, axis=1).max()


@pytest.mark.parametrize("shortcut", [0, 4])
def test_the_class_balanced_head_tells_a_shortcut_from_a_rare_class(shortcut):
    heads = FreshHeads(features(RARE_CLASS.train, shortcut), RARE_CLASS, 0.01, (), (), False)
    figures, intervals, _ = score_heads(heads, features(TEST, shortcut), TEST, RARE_CLASS)[0]
    ours = figures["class_balanced_worst_group_accuracy"], figures["shortcut_gap"]
    expected = by_scikit_learn(shortcut, C=0.01, class_weight="balanced")
    assert ours == pytest.approx(expected, abs=0.003)
    assert figures["worst_group_accuracy"] < 0.4
    assert (intervals["shortcut_gap"][0] > 0) == bool(shortcut)
    new = {name for name in figures if "class_balanced" in name or "gap" in name}
    assert new == {"class_balanced_worst_group_accuracy", "shortcut_gap"}


def test_both_heads_agree_with_scikit_learn_at_every_c():
    heads = FreshHeads(features(RARE_CLASS.train, 4), RARE_CLASS, 0.01, (), (), True, (1e-4, 1))
    expected = {}
    for c in ("1", "0.01", "0.0001"):
        worst, gap = by_scikit_learn(4, C=float(c))
        expected |= {f"{c}_worst_group_accuracy": worst, f"{c}_biased_gap": gap}
        worst, gap = by_scikit_learn(4, C=float(c), class_weight="balanced")
        expected |= {f"{c}_class_balanced_worst_group_accuracy": worst, f"{c}_shortcut_gap": gap}
    figures = score_sections(heads, features(TEST, 4), TEST, RARE_CLASS)["stress_by_c"].figures
    assert figures == pytest.approx(expected, abs=0.005)
    assert list(figures) == list(expected)


def test_other_values_of_c_are_numbers_above_0_even_where_a_recipe_has_none():
    config = tiny_config(stress__other_inverse_l2="")
    override(config, {"stress.other_inverse_l2": "(1, 1e-3)"})
    assert config.stress.other_inverse_l2 == (1.0, 0.001)
    for text in ("1,0", "nan", "small"):
        with pytest.raises(UserError, match="other_inverse_l2"):
            tiny_config(stress__other_inverse_l2=text)
