"""Words and pandas objects as inputs, and results as tables."""

import jax
import numpy as np
import pandas as pd
import pytest

from rdbench_jax import losses, metrics

FRAME = pd.DataFrame(
    {
        "y": ["dog", "cat", "dog", "cat", "dog"],
        "s": ["<b>", "NA", "NA", "NA", "<b>"],
        "guess": ["dog", "dog", "dog", "dog", "bird"],
        "z": [0.0, 1.0, 4.0, 2.0, 2.0],
    },
    index=[9, 3, 5, 1, 0],
)


@pytest.mark.parametrize("convert", [lambda c: c, list, lambda c: c.astype("category")])
def test_words_are_numbered_in_sorted_order(convert):
    y, s = convert(FRAME.y), convert(FRAME.s)
    assert metrics.group_counts(y, s).tolist() == [[0, 2], [2, 1]]
    assert metrics.w_ibmi(FRAME[["z"]], y, s) == 3
    assert losses.bfr_loss(FRAME[["z"]], y, s) == 9
    assert metrics.stream_centroids(FRAME[["z"]], y, s).means[1, 1, 0] == 4


def test_predictions_share_the_labels_numbering_whatever_words_they_lack_or_add():
    tally = metrics.group_accuracy(FRAME.guess, FRAME.y, FRAME.s)
    assert tally.correct.tolist() == [[0, 0], [1, 1]]
    everyone = np.ones((5, 1), bool)
    assert metrics.accuracy_by_membership(FRAME.guess, FRAME.y, everyone).correct.tolist() == [2]
    assert jax.tree.map(np.add, tally, tally).counts.sum() == 10


def test_a_missing_word_is_refused_unless_it_is_masked():
    s = ["a", float("nan"), "a", "b", "b"]
    with pytest.raises(ValueError, match="found nan"):
        metrics.group_counts(FRAME.y, s)
    assert metrics.group_counts(FRAME.y, s, where=pd.notna(s)).tolist() == [[0, 1], [2, 1]]


def test_what_would_number_words_inconsistently_is_refused():
    with pytest.raises(ValueError, match="2 different words, not the 3"):
        metrics.group_counts(FRAME.y, FRAME.s, num_classes=3)
    with pytest.raises(ValueError, match="both be words"):
        metrics.group_accuracy([1, 0, 1, 0, 1], FRAME.y, FRAME.s)


def test_results_display_as_tables_in_which_names_stay_text():
    tally = metrics.group_accuracy(FRAME.guess, FRAME.y, FRAME.s)
    assert "<td>dog</td><td>&lt;b&gt;</td><td>2</td><td>0.500</td>" in tally._repr_html_()
    assert "<td>cat</td><td>&lt;b&gt;</td><td>0</td><td>-</td>" in tally._repr_html_()
    assert "<td>0.400</td>" in tally.mean()._repr_html_()
    assert "<td>4.000</td>" in metrics.group_centroids(FRAME[["z"]], FRAME.y, FRAME.s)._repr_html_()


def test_pandas_nullable_numbers_are_numbers_unless_one_is_missing():
    features = FRAME[["z", "z"]].astype("Float64")
    labels = (FRAME.y == "dog").astype(int).astype(object)
    assert losses.bfr_loss(features, labels, FRAME.s) == 18
    with pytest.raises(ValueError, match="features must hold numbers"):
        losses.bfr_loss(features.where(features > 0), labels, FRAME.s)
