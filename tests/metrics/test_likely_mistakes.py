"""Inputs that are valid as arrays, and probably not what their owner means."""

import numpy as np
import pandas as pd
import pytest

from rdbench_jax import metrics
from rdbench_jax.stress import stress_test

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LABELS, WORDS = np.repeat([0, 1], 4), np.array(list("aabbaabb"))
PREDICTIONS = np.array([0, 0, 1, 1, 1, 1, 1, 0])


def test_a_frame_of_weights_is_matched_by_its_class_codes():
    tally = metrics.group_accuracy(PREDICTIONS, LABELS, WORDS)
    weights = pd.DataFrame([[45, 45], [5, 5]], index=[1, 0], columns=["a", "b"])
    assert tally.weighted(weights).value == pytest.approx(0.05 + 0.45 + 0.45 / 2)
    with pytest.raises(ValueError, match="Transpose"):
        tally.weighted(weights.T)


def test_one_score_for_two_words_names_the_class_that_it_is_taken_for():
    scores = [0.1, 0.2, 0.8, 0.9]
    with pytest.warns(UserWarning, match="those of 'low'"):
        assert metrics.auroc(scores, ["low", "low", "high", "high"]) == 0
    assert metrics.auroc(scores, ["no", "no", "yes", "yes"]) == 1


def test_predictions_that_count_from_another_number_than_the_labels_are_noticed():
    with pytest.warns(UserWarning, match="subtract 1"):
        metrics.group_accuracy(LABELS, LABELS + 1, WORDS)
    assert metrics.group_accuracy(LABELS + 1, LABELS + 1, WORDS).mean().value == 1


def test_one_index_in_two_orders_is_noticed():
    labels, words = pd.Series(LABELS), pd.Series(WORDS)
    for columns in ((labels[::-1], labels, words), (LABELS, labels, words[::-1])):
        with pytest.warns(UserWarning, match="matched by position"):
            metrics.group_accuracy(*columns)
    assert metrics.group_accuracy(labels.set_axis(range(8, 16)), labels, words).mean().value == 1


def test_feature_columns_in_two_orders_are_refused():
    features = pd.DataFrame({"x": LABELS * 1.0, "z": PREDICTIONS * 1.0})
    with pytest.raises(ValueError, match="same order"):
        stress_test((features, LABELS, WORDS), (features[["z", "x"]], LABELS, WORDS))
