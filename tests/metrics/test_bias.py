"""Magnitude, prevalence, and the kinds of groups."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from rdbench_jax import metrics
from rdbench_jax.metrics import ALIGNED, CONFLICTING, NEUTRAL
from tests import reference
from tests.metrics import cases

FULL = np.array(cases.TABLES["full"])
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


@pytest.mark.parametrize("table", cases.TABLES.values(), ids=cases.TABLES)
class TestAgainstReference:
    def test_counts(self, table):
        _, y, s = cases.examples(table)
        assert_array_equal(metrics.group_counts(y, s), reference.group_counts(y, s, 3, 4))

    @pytest.mark.parametrize("smoothing", [0.0, 0.5])
    def test_magnitude(self, table, smoothing):
        expected = reference.bias_magnitude(table, smoothing)
        assert_allclose(metrics.bias_magnitude(table, smoothing), expected, atol=1e-6)

    def test_prevalence_curve(self, table):
        thresholds = [0.0, 0.03, 0.1, 0.3, 5.0]
        expected = [reference.bias_prevalence(table, threshold) for threshold in thresholds]
        assert_allclose(metrics.bias_prevalence(table, thresholds), expected, atol=1e-6)

    def test_targets(self, table):
        expected = [
            reference.favoured_class(table, a) if magnitude > 0.1 else -1
            for a, magnitude in enumerate(reference.bias_magnitude(table))
        ]
        assert_array_equal(metrics.bias_targets(table), expected)


@pytest.mark.parametrize(
    ("counts", "magnitudes", "prevalence"),
    [
        pytest.param([[71629, 66874], [22880, 1387]], [0.0262, 0.1772], 0.4194, id="CelebA"),
        pytest.param([[3498, 184], [56, 1057]], [0.4338, 0.9611], 1, id="Waterbirds"),
        pytest.param(
            [[57498, 11158], [67376, 1521], [66630, 1992]], [0.0025, 0.4145], 0.0712, id="MultiNLI"
        ),
    ],
)
def test_official_training_counts(counts, magnitudes, prevalence):
    assert_allclose(metrics.bias_magnitude(counts), magnitudes, atol=6e-5)
    assert_allclose(metrics.bias_prevalence(counts), prevalence, atol=6e-5)


def test_an_empty_cell_is_infinite_unless_smoothed():
    counts = [[3, 0], [0, 3]]
    assert_array_equal(metrics.bias_magnitude(counts), np.inf)
    assert_allclose(metrics.bias_magnitude(counts, smoothing=1.0), np.log(1.25), rtol=1e-5)


def test_smoothing_leaves_the_shares_alone():
    assert_allclose(metrics.bias_prevalence([[45, 0], [45, 10]], smoothing=1.0), 0.1, rtol=1e-6)


def test_independence_has_no_prevalence_even_at_threshold_zero():
    assert metrics.bias_prevalence(np.outer([3, 7, 11], [1, 13, 17, 29]), 0.0) == 0


@pytest.mark.parametrize("factor", [1 / 96, 2**33])
def test_magnitude_takes_probabilities_and_counts_beyond_32_bits(factor):
    assert_allclose(metrics.bias_magnitude(FULL * factor), metrics.bias_magnitude(FULL), atol=1e-6)


def test_a_value_points_to_the_class_that_it_favours_not_to_its_commonest():
    assert_array_equal(metrics.bias_targets([[900, 60], [0, 40]]), [0, 1])


def test_kinds():
    assert_array_equal(
        metrics.group_kinds([1, -1, 0], 2),
        [[CONFLICTING, NEUTRAL, ALIGNED], [ALIGNED, NEUTRAL, CONFLICTING]],
    )


def test_tables_can_be_vmapped():
    tables = np.array(list(cases.TABLES.values()))
    expected = [reference.bias_prevalence(table) for table in tables]
    assert_allclose(jax.jit(jax.vmap(metrics.bias_prevalence))(tables), expected, atol=1e-6)


@seeded
@given(st.floats(0.6, 0.99), st.floats(0.05, 0.9))
def test_prevalence_vanishes_as_a_class_grows_rare(c, reach):
    """Value 1 puts the share c on the rare class, and covers the share `reach` of that class."""
    rarities = np.array([1e-2, 1e-3, 1e-4])
    common_magnitudes = []
    for rare in rarities:
        size = reach * rare / c
        joint = [[1 - rare - (1 - c) * size, (1 - c) * size], [rare - c * size, c * size]]
        common_magnitudes.append(float(metrics.bias_magnitude(joint)[0]))
        assert 0 < metrics.bias_prevalence(joint) <= rare / c
    assert np.all(common_magnitudes <= -np.log(1 - reach) * rarities + 1e-6)


@seeded
@given(st.lists(st.integers(1, 1000), min_size=12, max_size=12))
def test_any_table_matches_the_reference_and_has_a_falling_curve(cells):
    table = np.reshape(cells, (3, 4))
    assert_allclose(metrics.bias_magnitude(table), reference.bias_magnitude(table), atol=2e-6)
    curve = np.asarray(metrics.bias_prevalence(table, [0.0, 0.03, 0.1, 0.3, 5.0]))
    assert np.all(np.diff(curve, prepend=1, append=0) <= 0)


@jax.jit
def traced(counts, threshold, smoothing):
    targets = metrics.bias_targets(counts, threshold, smoothing)
    return metrics.bias_prevalence(counts, threshold, smoothing), metrics.group_kinds(targets, 3)


@pytest.mark.parametrize(
    ("counts", "threshold", "smoothing", "message"),
    [
        (FULL - 3.0, 0.1, 0.0, "counts must be"),
        (FULL * 0.0, 0.1, 0.0, "counts must be"),
        (np.where(FULL == 9, np.nan, FULL), 0.1, 0.0, "counts must be"),
        (FULL * 1.0, -0.1, 0.0, "threshold must not be negative"),
        (FULL * 1.0, 0.1, -1.0, "smoothing must not be negative"),
    ],
)
def test_bad_values_raise_eagerly_and_give_no_figure_under_jit(
    counts, threshold, smoothing, message
):
    for function in (metrics.bias_prevalence, metrics.bias_targets):
        with pytest.raises(ValueError, match=message):
            function(counts, threshold, smoothing)
    prevalence, kinds = traced(counts, threshold, smoothing)
    assert np.isnan(prevalence)
    assert not np.isin(kinds, [ALIGNED, CONFLICTING, NEUTRAL]).any()


@pytest.mark.parametrize("targets", [[0, 2], [-2, 0], [0.0, 1.0]])
def test_kinds_refuse_what_is_no_class(targets):
    with pytest.raises(ValueError, match="targets must"):
        metrics.group_kinds(targets, 2)
