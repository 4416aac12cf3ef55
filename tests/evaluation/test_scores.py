"""Figures that only some data sets have, and intervals where examples are copies."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats

from rdbench_jax.configuration import load_config
from rdbench_jax.data.dataset import NO_ATTRIBUTES, Dataset, Split
from rdbench_jax.data.sets import digits
from rdbench_jax.evaluation.scores import Outcomes, gaps, score

LABELS, ATTRIBUTES = np.array([0, 0, 0, 0, 1, 1, 1, 1]), np.array([0, 0, 1, 1, 0, 0, 1, 1])
PREDICTIONS = np.array([0, 0, 0, 1, 1, 0, 1, 1])  # groups score 1, 0.5, 0.5 and 1


def scored(split, values=("x", "y"), **fields):
    dataset = Dataset(split, split, split, ("a", "b"), values, None, "", **fields)
    return score(PREDICTIONS, split, dataset), dataset


def test_mixtures_weight_the_groups_and_gaps_subtract_them():
    mixtures = {"matched": np.array([[9, 1], [1, 9]]), "shifted": np.array([[0, 1], [1, 0]])}
    scores, dataset = scored(
        Split({}, LABELS, ATTRIBUTES), mixtures=mixtures, gaps={"shift": ("shifted", "matched")}
    )
    assert scores.figures["matched_accuracy"] == pytest.approx(0.95)
    assert gaps(scores.figures, dataset) == {"shift": pytest.approx(-0.45)}


def test_overlapping_groups_decide_the_worst_group_but_not_the_mean():
    identities = np.array([[0, 0, 1, 1, 0, 0, 1, 1], [0, 0, 0, 1, 0, 0, 1, 0]], bool).T
    split = Split({}, LABELS, ATTRIBUTES, identities=identities)
    scores, _ = scored(split, identity_names=("p", "q"))
    assert (scores.figures["worst_group_accuracy"], scores.figures["accuracy"]) == (0, 0.75)
    found = [(g["class"], g["attribute"], g["count"], g["accuracy"]) for g in scores.groups]
    assert found == [("a", "p", 2, 0.5), ("a", "q", 1, 0), ("b", "p", 2, 1), ("b", "q", 1, 1)]


def test_without_attributes_no_group_figure_is_made_up():
    scores, _ = scored(Split({}, LABELS, 0 * LABELS), NO_ATTRIBUTES)
    defined = {name: value for name, value in scores.figures.items() if value is not None}
    assert defined == {"accuracy": 0.75, "worst_class_accuracy": 0.75}


def of_sources(sources, attributes=None):
    """Two classes. Without `attributes`, a source's copies all lie in one of four groups."""
    attributes = sources // 2 % 2 if attributes is None else attributes
    return Split({}, sources % 2, attributes, sources=sources)


def dataset_of(split, **fields):
    values = tuple("vwxyz"[: split.attributes.max() + 1])
    return Dataset(split, split, split, ("a", "b"), values, None, "", **fields)


IN_FIVE_COLOURS = of_sources(*np.indices((200, 5)).reshape(2, -1))
FOUR_TIMES = of_sources(np.repeat(np.arange(200), 4))
LOPSIDED = of_sources(np.repeat(np.arange(200), 60 // np.arange(1, 201) + 1))
# A split, the share of sources whose copies err together, and the accuracy.
COPIED = {
    "across groups, alike": (IN_FIVE_COLOURS, 1, 0.85),
    "across groups, partly alike": (IN_FIVE_COLOURS, 0.3, 0.85),
    "across groups, independent": (IN_FIVE_COLOURS, 0, 0.7),
    "within groups": (FOUR_TIMES, 1, 0.85),
    "a few sources with many copies": (LOPSIDED, 1, 0.85),
    "tiny groups": (of_sources(np.repeat(np.arange(16), 4)), 1, 0.7),
    "unknown sources": (dataclasses.replace(FOUR_TIMES, copies=4, sources=None), 1, 0.85),
}


@pytest.mark.slow
@pytest.mark.parametrize("scenario", COPIED)
def test_intervals_cover_when_examples_are_copies_and_match_the_figures_own_spread(scenario):
    split, alike, truth = COPIED[scenario]
    sources = FOUR_TIMES.sources if split.sources is None else split.sources
    dataset, rng = dataset_of(split), np.random.default_rng(1)
    diagonal = np.eye(2, dataset.num_attributes, dtype=bool)

    def draw():
        is_alike, luck = rng.random((2, sources.max() + 1))[:, sources]
        hits = np.where(is_alike < alike, luck, rng.random(len(split))) < truth
        found = Outcomes(hits, split, dataset)
        means = [
            found.mean(),
            found.mean(~diagonal),
            found.balanced(),
            found.weighted(1 + diagonal),
        ]
        return [*means, found.worst_group(), found.worst_class()]

    value, low, high = np.transpose(jax.device_get([draw() for _ in range(400)]), (2, 0, 1))
    assert np.mean((low <= truth) & (truth <= high), axis=0).min() >= 0.93
    widths = np.mean(high - low, axis=0) / (3.92 * value.std(axis=0))
    assert widths[:4].max() < 1.45
    # The lowest of tied groups varies less than any one of them, whose spread its ends must span.
    assert widths[4:].max() < 2.3


def test_exact_copies_within_groups_change_no_figure_and_no_interval():
    once = of_sources(np.arange(200))
    once = dataclasses.replace(once, identities=np.arange(200)[:, None] % [3, 5] == 0)
    thrice = once.take(np.repeat(np.arange(200), 3))
    dataset = dataset_of(once, identity_names=("p", "q"))
    predictions = once.labels ^ (np.random.default_rng(0).random(200) < 0.2)
    first, second = (score(predictions[s.sources], s, dataset) for s in (once, thrice))
    assert second.figures == pytest.approx(first.figures)
    for name, ends in first.intervals.items():
        assert second.intervals[name] == pytest.approx(ends, abs=1e-5)
    for group, copied in zip(first.groups, second.groups, strict=True):
        assert copied["count"] == 3 * group["count"]
        assert copied["interval"] == pytest.approx(group["interval"], abs=1e-5)


def test_a_figure_that_uses_one_copy_of_each_digit_counts_them_all():
    dataset = digits.load(load_config("digits_did:bias=hmlp"))
    test = dataset.test
    assert np.all(test.inputs["grey"] == test.inputs["grey"][::10][test.sources])
    rows = np.flatnonzero(dataset.group_kinds[test.labels, test.attributes] == 1)
    predictions = test.labels.copy()
    predictions[rows[:35]] = 0
    wilson = stats.binomtest(328, 363).proportion_ci(method="wilson")
    found = score(predictions, test, dataset).intervals["conflicting_accuracy"]
    assert len(rows) == 363
    assert found == pytest.approx(list(wilson), abs=3e-4)
