"""IBMI and W-IBMI."""

import numpy as np
import pytest

from rdbench_jax import metrics
from tests import reference
from tests.metrics import cases
from tests.metrics.cases import SIZES, A, D, K

pytestmark = pytest.mark.device

FORMS = [
    ("ibmi", {}),
    ("ibmi", {"balanced": True}),
    ("w_ibmi", {}),
    ("w_ibmi", {"normalize": True}),
]
CLASS_CODES = np.eye(K, D, dtype=np.float32)
VALUE_CODES = np.eye(A, D, dtype=np.float32)


@pytest.mark.parametrize(("name", "options"), FORMS)
@pytest.mark.parametrize("table", cases.TABLES)
@pytest.mark.parametrize(
    ("scale", "offset", "tolerance"), [(1, 0, 1e-5), (1e-6, 0, 1e-5), (1, 10_000, 1e-3)]
)
def test_matches_the_reference(scale, offset, tolerance, table, name, options):
    z, y, s = cases.examples(cases.TABLES[table])
    z = z * scale + offset
    expected = getattr(reference, name)(z, y, s, **options)
    assert getattr(metrics, name)(z, y, s, **options) == pytest.approx(expected, rel=tolerance)


def test_w_ibmi_averages_over_pairs_then_over_classes_that_have_a_pair():
    _, y, s = cases.examples(cases.TABLES["absent groups"])
    # Values 0, 1, 3 of the first class lie on a line; the last class is collapsed.
    z = CLASS_CODES[y] * np.where(y == 0, s, 50)[:, None]
    assert metrics.w_ibmi(z, y, s) == pytest.approx(((1 + 3 + 2) / 3 + 0) / 2)


def test_balancing_removes_the_confound_of_features_that_carry_only_the_class():
    _, y, s = cases.examples([[30, 1, 1, 0], [1, 30, 1, 0], [1, 1, 30, 0]])
    assert metrics.ibmi(CLASS_CODES[y], y, s, **SIZES) == pytest.approx(1)
    assert metrics.ibmi(CLASS_CODES[y], y, s, **SIZES, balanced=True) == 0
    assert metrics.w_ibmi(CLASS_CODES[y], y, s, **SIZES) == 0


@pytest.mark.parametrize(("shift", "expected"), [(0, 1), (1, -0.5)])
def test_pairing_counts_choose_each_class_s_value_on_unbiased_examples(shift, expected):
    _, y, s = cases.examples([[11, 11, 11, 0], [11, 11, 11, 0], [10, 10, 10, 0]])
    z = CLASS_CODES[y] + VALUE_CODES[s]
    pairing = np.zeros((K, A))
    pairing[:, :K] = 1 + 9 * np.roll(np.eye(K), shift, axis=1)
    result = metrics.ibmi(z, y, s, **SIZES, balanced=True, pairing_counts=pairing)
    assert result == pytest.approx(expected)


def test_pairing_counts_must_have_the_table_s_shape():
    with pytest.raises(ValueError, match="pairing_counts must have shape"):
        metrics.ibmi(*cases.examples(), pairing_counts=np.ones((2, 2)))


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("table", [cases.ONE_CLASS, cases.ONE_VALUE])
def test_ibmi_needs_two_classes_and_two_values(table, balanced):
    assert np.isnan(metrics.ibmi(*cases.examples(table), **SIZES, balanced=balanced))


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("table", [cases.ONE_VALUE, cases.ONE_VALUE_PER_CLASS])
def test_w_ibmi_needs_a_class_with_two_values(table, normalize):
    assert np.isnan(metrics.w_ibmi(*cases.examples(table), **SIZES, normalize=normalize))


@pytest.mark.parametrize("constant", [0, 0.1, 1234.567])
def test_rounding_in_constant_features_is_not_taken_for_geometry(constant):
    z, y, s = cases.examples()
    z = np.full_like(z, constant)
    assert metrics.ibmi(z, y, s) == 0
    assert metrics.w_ibmi(z, y, s) == 0
    assert np.isnan(metrics.w_ibmi(z, y, s, normalize=True))
