"""Figures that only some data sets have, on cases worked by hand."""

import numpy as np
import pytest

from rdbench_jax.data.dataset import NO_ATTRIBUTES, Dataset, Split
from rdbench_jax.training.scores import gaps, score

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
