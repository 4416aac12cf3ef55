"""Attribute directions, and what removing them does to a head."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rdbench_jax import metrics
from tests import reference
from tests.metrics import cases
from tests.metrics.cases import SIZES, A, D, K

pytestmark = pytest.mark.device

KERNEL = cases.head_kernel()
Z, Y, S = cases.examples()
TWO_AXES = np.eye(2, D, dtype=np.float32)


def projector(z, y, s):
    directions = np.asarray(metrics.attribute_directions(metrics.group_centroids(z, y, s, **SIZES)))
    return directions.T @ directions


@pytest.mark.parametrize("table", ["full", "absent class", "absent value"])
@pytest.mark.parametrize(
    ("dtype", "offset", "tolerance"),
    [(np.float32, 0, 1e-5), (jnp.bfloat16, 0, 1e-5), (np.float32, 10_000, 2e-3)],
)
def test_matches_the_reference(dtype, offset, tolerance, table):
    z, y, s = cases.examples(cases.TABLES[table])
    z = (z + offset).astype(dtype)
    assert_allclose(projector(z, y, s), reference.attribute_projector(z, y, s), atol=tolerance)
    expected = reference.projection_sensitivity(z, y, s, KERNEL)
    assert metrics.projection_sensitivity(z, y, s, KERNEL) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("table", ["full", "absent groups"])
@pytest.mark.parametrize("rank", [0, 1, A - 1])
def test_directions_span_the_attribute_and_nothing_of_the_class(rank, table):
    _, y, s = cases.examples(cases.TABLES[table])
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(D, D)))[0][:rank]
    z = rng.normal(size=(K, D))[y] + (rng.normal(size=(A, rank)) @ basis)[s]
    assert_allclose(projector(z, y, s), basis.T @ basis, atol=1e-4)


@pytest.mark.parametrize(("columns", "expected"), [(slice(0, 3), 0), (slice(3, 6), 1)])
def test_a_head_that_reads_only_the_class_or_only_the_attribute(columns, expected):
    z = np.hstack([np.eye(K)[Y], np.eye(A, 3)[S]])
    sensitivity = metrics.projection_sensitivity(z, Y, S, np.eye(D)[:, columns])
    assert sensitivity == pytest.approx(expected, abs=1e-5)


def test_flip_rate_is_that_of_a_head_with_its_bias_on_the_projected_features():
    z, bias = Z + 1, np.array([2.0, 0.0, -3.0])
    projected = z - (z - z.mean(axis=0)) @ TWO_AXES.T @ TWO_AXES
    flipped = (z @ KERNEL + bias).argmax(axis=1) != (projected @ KERNEL + bias).argmax(axis=1)
    effect = metrics.projection_effect(z, TWO_AXES, KERNEL, bias)
    assert 0 < effect.flip_rate == pytest.approx(flipped.mean())


@pytest.mark.parametrize("table", [cases.ONE_VALUE, cases.ONE_VALUE_PER_CLASS])
def test_sensitivity_needs_a_class_with_two_values(table):
    assert np.isnan(metrics.projection_sensitivity(*cases.examples(table), KERNEL, **SIZES))


@pytest.mark.parametrize("constant", [0, 0.1, 0.7, 1234.567])
def test_constant_features_have_no_sensitivity(constant):
    z = np.full_like(Z, constant)
    assert np.isnan(metrics.projection_sensitivity(z, Y, S, KERNEL))
    assert np.isnan(metrics.projection_effect(z, TWO_AXES, KERNEL).sensitivity)


def test_a_head_that_scores_all_classes_alike_has_no_sensitivity():
    assert np.isnan(metrics.projection_sensitivity(Z, Y, S, np.repeat(KERNEL[:, :1], K, axis=1)))


def test_a_diverged_bias_has_no_flip_rate():
    assert np.isnan(metrics.projection_effect(Z, TWO_AXES, KERNEL, [0, np.nan, 0]).flip_rate)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TWO_AXES, KERNEL.T), "Transpose a PyTorch weight"),
        ((TWO_AXES, KERNEL[:, :1]), "single logit"),
        ((TWO_AXES.T, KERNEL), "directions must have shape"),
        ((TWO_AXES, KERNEL, np.zeros(1)), "head_bias must have shape"),
    ],
)
def test_bad_shapes(arguments, message):
    with pytest.raises(ValueError, match=message):
        metrics.projection_effect(Z, *arguments)
