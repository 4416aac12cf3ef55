"""Group centroids, their precision, and merging them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rdbench_jax import metrics
from tests import reference
from tests.metrics import cases
from tests.metrics.cases import SIZES, D, N

pytestmark = pytest.mark.device


def assert_summarises(centroids, z, y, s, atol=1e-5):
    z = np.asarray(z, np.float64)
    counts = reference.group_counts(y, s, *centroids.counts.shape)
    means, variances = np.zeros((*counts.shape, D)), np.zeros(counts.shape)
    for (k, a), mean in reference.centroids(z, y, s).items():
        means[k, a], variances[k, a] = mean, z[(y == k) & (s == a)].var(axis=0).sum()
    assert_array_equal(centroids.counts, counts)
    assert_allclose(centroids.means, means, rtol=0, atol=atol)
    assert_allclose(centroids.variances, variances, rtol=0, atol=atol)
    overall, variance = moments(centroids)
    assert_allclose(overall, z.mean(axis=0), rtol=1e-6, atol=atol)
    assert_allclose(variance, reference.total_variance(z), rtol=atol)


@jax.jit
def moments(centroids):
    return centroids.overall_mean(), centroids.total_variance()


@pytest.mark.parametrize("table", cases.TABLES)
def test_centroids_match_the_reference(table):
    examples = cases.examples(cases.TABLES[table])
    assert_summarises(metrics.group_centroids(*examples), *examples)


def test_hundreds_of_groups_match_the_reference():
    z, y, s = cases.examples()
    function = functools.partial(metrics.group_centroids, num_classes=50, num_attributes=4)
    assert_summarises(jax.jit(function)(z, y * 20, s), z, y * 20, s)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_half_precision_is_accumulated_in_float32(dtype):
    z, y, s = cases.examples()
    z = (z + 8).astype(dtype)
    centroids = metrics.group_centroids(z, y, s)
    assert centroids.means.dtype == np.float32
    assert_summarises(centroids, z, y, s)


def test_a_large_offset_costs_only_the_rounding_of_the_means():
    z, y, s = cases.examples()
    z += 10_000  # float32 has steps of 0.001 here, and of 8 at the squares
    assert_summarises(metrics.group_centroids(z, y, s), z, y, s, atol=1e-3)


@pytest.mark.parametrize("table", cases.TABLES)
def test_merged_batches_equal_the_whole(table):
    z, y, s = cases.examples(cases.TABLES[table])
    # Batches of uneven size, the first of them empty, and small ones lacking groups.
    batch_of_row = np.digitize(np.arange(N), [0, 1, 8, 70])
    batches = [metrics.group_centroids(z, y, s, **SIZES, where=batch_of_row == i) for i in range(5)]
    assert_summarises(functools.reduce(metrics.merge_centroids, batches), z, y, s)


def test_merging_refuses_shapes_that_would_broadcast():
    centroids = metrics.group_centroids(*cases.examples())
    one_class = metrics.GroupCentroids(*(np.asarray(field)[:1] for field in centroids))
    with pytest.raises(ValueError, match="same num_classes and num_attributes"):
        metrics.merge_centroids(centroids, one_class)


@pytest.mark.parametrize("shape", [(N,), (1, D)])
def test_features_of_the_wrong_shape(shape):
    _, y, s = cases.examples()
    with pytest.raises(ValueError, match=rf"features must have shape \[{N}, D\]"):
        metrics.group_centroids(np.zeros(shape, np.float32), y, s)
