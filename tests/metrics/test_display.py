"""Results print with their groups' names, turn into frames and plots, and stay pytrees."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rdbench_jax import metrics

pytestmark = pytest.mark.usefixtures("unoptimized")

Y, S = ["cat", "cat", "cat", "dog", "dog"], ["$a$", "$a$", "b\x1b", "b\x1b", "b\x1b"]
P = ["cat", "dog", "cat", "dog", "cat"]


def ticks(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.fixture(scope="module")
def tally():
    return metrics.group_accuracy(P, Y, S)


def test_accuracies_print_and_become_a_frame_by_name(tally):
    for result, column in ((tally, "accuracy"), (tally.by_group(), "value")):
        lines = [line.split() for line in repr(result).splitlines()]
        assert lines[2][:2] == ["cat", r"b\x1b"]
        assert "1.000" in lines[2]
        table = result.to_frame()[column].unstack()
        assert_allclose(table.loc[["cat", "dog"], ["$a$", "b\x1b"]], [[0.5, 1], [np.nan, 0.5]])
    assert repr(tally.mean()).startswith("Estimate(value=0.600, low=0.")


def test_the_plot_has_each_groups_accuracy_and_interval_beside_its_name(tally, ax):
    assert tally.plot(ax) is ax
    value, low, high = map(np.ravel, tally.by_group())
    assert_allclose(ax.lines[0].get_xdata(), value)
    assert_allclose(ax.collections[0].get_segments()[3], [[low[3], 3], [high[3], 3]])
    assert ticks(ax)[0] == r"cat, \$a\$  (n = 2)"


def test_a_long_table_is_cut_short_and_its_plot_keeps_the_worst_groups(ax):
    long = metrics.GroupAccuracy(np.arange(100.0, 0, -1).reshape(2, 50), np.full((2, 50), 100))
    assert repr(long).endswith("40 more row(s) are in to_frame().")
    assert len(long.to_frame()) == 100
    assert ticks(long.plot(ax))[-1].startswith("1, 49")
    assert ax.get_title() == "The lowest 40 of 100"


def test_overlapping_groups_take_the_names_of_a_frames_columns():
    members = pd.DataFrame({"all": [True] * 5, "last": [False] * 4 + [True]})
    found = metrics.accuracy_by_membership(P, Y, members).to_frame().accuracy
    assert found.to_dict() == pytest.approx({"all": 0.6, "last": 0})


def test_named_estimates_are_the_same_pytree_as_any_other(tally):
    named = tally.by_group()
    plain = metrics.Estimate(*named)
    assert jax.tree.structure(named) == jax.tree.structure(plain)
    assert jax.tree.map(np.subtract, named, plain)[0][0, 0] == 0


def test_results_that_hold_no_figures_still_print(tally):
    assert repr(jax.tree.map(np.shape, tally)) == "GroupAccuracy(correct=(2, 2), counts=(2, 2))"
    seen = []
    jax.eval_shape(lambda traced: seen.append(repr(traced)), tally)
    assert seen[0].startswith("GroupAccuracy(correct=")
    stack = jax.tree.map(lambda x: np.stack([x, x]), tally)
    assert stack.to_frame().accuracy[1, "cat", "b\x1b"] == 1


def test_a_data_sets_bias_is_named_and_is_the_same_under_jit(ax):
    y, s = np.repeat([0, 0, 1, 1], [24, 26, 1, 49]), np.repeat([0, 1, 0, 1], [24, 26, 1, 49])
    bias = metrics.data_bias(np.array(["cat", "dog"])[y], np.array(["in", "out"])[s])
    magnitude = 0.25 * 2 * (np.log(0.5 / 0.96) + np.log(0.5 / 0.04))
    expected = {"examples": 25, "class cat": 24, "class dog": 1, "magnitude": magnitude}
    assert bias.to_frame().loc["in"].to_dict() == pytest.approx(expected | {"points_to": "cat"})
    assert repr(bias).endswith("-\nPrevalence: 25.0%")
    assert bias.plot(ax).patches[0].get_width() == pytest.approx(magnitude)
    assert [text.get_text() for text in ax.texts] == ["0.94 → cat", "0.05"]

    traced = jax.jit(lambda y, s: metrics.data_bias(y, s, num_classes=2, num_attributes=2))(y, s)
    for ours, theirs in zip(traced, bias, strict=True):
        assert_allclose(ours, theirs, rtol=1e-5)


def test_the_plot_of_centroids_keeps_their_distances(ax):
    features = np.array([[0.0, 0, 7], [0, 0, 7], [3, 4, 7], [3, 0, 7], [3, 0, 7]])
    metrics.stream_centroids(features, Y, S).plot(ax)
    (first, second, third), names = zip(*((t.xy, t.get_text()) for t in ax.texts), strict=True)
    gaps = np.linalg.norm(np.subtract([first, first, second], [second, third, third]), axis=1)
    assert_allclose(gaps, [5, 3, 4])
    assert names == (r"\$a\$", r"b\x1b", r"b\x1b")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["cat", "dog"]
