"""Inputs that are valid as arrays, and probably not what their owner means."""

import numpy as np
import pandas as pd
import pytest

from rdbench_jax import metrics
from rdbench_jax.stress import stress_test

LABELS, WORDS = np.repeat([0, 1], 4), np.array(list("aabbaabb"))
PREDICTIONS = np.array([0, 0, 1, 1, 1, 1, 1, 0])


def test_a_frame_of_weights_is_matched_by_its_class_codes():
    tally = metrics.group_accuracy(PREDICTIONS, LABELS, WORDS)
    weights = pd.DataFrame([[45, 45], [5, 5]], index=[1, 0], columns=["a", "b"])
    assert tally.weighted(weights).value == pytest.approx(0.05 + 0.45 + 0.45 / 2)
    with pytest.raises(ValueError, match="Transpose"):
        tally.weighted(weights.T)


@pytest.mark.parametrize("figure", [metrics.auroc, metrics.calibration_error])
@pytest.mark.parametrize("words", [("low", "high"), ("no", "Yes"), ("9", "10")])
def test_one_score_for_two_words_needs_its_class_named(figure, words):
    with pytest.raises(ValueError, match="labels == "):
        figure([0.1, 0.2, 0.8, 0.9], np.repeat(words, 2))


def test_one_score_is_for_the_class_that_is_named_or_plain():
    scores, words = [0.1, 0.2, 0.8, 0.9], np.repeat(["low", "high"], 2)
    assert metrics.auroc(scores, words == "high") == 1
    assert metrics.auroc(scores, ["no", "no", "yes", "yes"]) == 1


def test_labels_counted_from_one_are_refused_unless_class_0_is_said_to_be_absent():
    with pytest.raises(ValueError, match="subtract 1"):
        metrics.group_accuracy(LABELS, LABELS + 1, WORDS)
    assert metrics.group_accuracy(LABELS + 1, LABELS + 1, WORDS).mean().value == 1
    predictions, labels = np.array([0, 1, 1, 1]), np.array([1, 1, 1, 2])
    assert metrics.group_accuracy(predictions, labels, [0] * 4, num_classes=3).mean().value == 0.5
    as_words = predictions.astype(str), labels.astype(str)
    assert metrics.accuracy_by_membership(*as_words, np.ones((4, 1), bool)).mean().value == 0.5


def test_one_index_in_two_orders_is_refused():
    labels, words = pd.Series(LABELS), pd.Series(WORDS)
    features = pd.DataFrame({"x": LABELS * 1.0})[::-1]
    for function, *columns in (
        (metrics.group_accuracy, labels[::-1], labels, words),
        (metrics.group_accuracy, labels, LABELS, words[::-1]),
        (metrics.paired_difference, labels[::-1], labels, labels),
        (metrics.auroc, features.x, labels),
        (metrics.w_ibmi, features + 1e9, labels, words),
        (metrics.stream_centroids, features, labels, words),
        (lambda *split: stress_test(split, split), features, labels, words),
    ):
        with pytest.raises(ValueError, match="index in different orders"):
            function(*columns)
    assert metrics.group_accuracy(labels.set_axis(range(8, 16)), labels, words).mean().value == 1


def test_feature_columns_in_two_orders_are_refused():
    features = pd.DataFrame({"x": LABELS * 1.0, "z": PREDICTIONS * 1.0})
    with pytest.raises(ValueError, match="same order"):
        stress_test((features, LABELS, WORDS), (features[["z", "x"]], LABELS, WORDS))
