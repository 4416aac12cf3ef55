"""IBMI and W-IBMI. Reconstructed from the BiasFlow paper."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import AxisName, divide_or_zero, nan_unless, safe_norm, safe_sqrt
from rdbench_jax._core.precision import near_origin
from rdbench_jax.metrics.bias import as_counts
from rdbench_jax.metrics.centroids import (
    GroupCentroids,
    all_finite,
    beyond_rounding,
    centred_means,
    column_rounding,
    float_counts,
    group_centroids,
    without_unused_values,
)
from rdbench_jax.metrics.group_tables import in_order_of


def mean_over_classes(values: jax.Array, defined: jax.Array) -> jax.Array:
    """The mean of `values` [K] where `defined`, or 0 if that is nowhere."""
    return divide_or_zero(jnp.sum(values * defined), defined.sum())


def _one_against_rest(sums: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each row's centroid minus that of all other rows, and whether both exist."""
    rest = weights.sum() - weights
    own_mean = divide_or_zero(sums, weights[:, None])
    rest_mean = divide_or_zero(sums.sum(axis=0) - sums, rest[:, None])
    return own_mean - rest_mean, (weights > 0) & (rest > 0)


def class_attribute_cosines(
    centroids: GroupCentroids, balanced: bool, pairing_counts: ArrayLike | None = None
) -> tuple[jax.Array, jax.Array]:
    """cos(d_y, d_a) for each class, and whether it is defined: [K] and [K]."""
    counts = pairing = float_counts(centroids)
    if pairing_counts is not None:
        given = in_order_of(centroids, "pairing_counts", pairing_counts)
        pairing = as_counts(given, "pairing_counts", counts.shape)
    weights = (counts > 0).astype(float) if balanced else counts
    return _cosines(centroids, weights, pairing)


@jax.jit
def _cosines(
    centroids: GroupCentroids, weights: jax.Array, pairing: jax.Array
) -> tuple[jax.Array, jax.Array]:
    sums = weights[..., None] * centred_means(centroids)
    class_directions, class_defined = _one_against_rest(sums.sum(axis=1), weights.sum(axis=1))
    value_directions, value_defined = _one_against_rest(sums.sum(axis=0), weights.sum(axis=0))

    # P(a | y) / P(a) = P(y | a) / P(y), and P(y) is the same for all of a class's values.
    partner = jnp.argmax(divide_or_zero(pairing, pairing.sum(axis=0)), axis=1)

    def unit(directions: jax.Array) -> jax.Array:
        lengths = safe_norm(directions) * beyond_rounding(directions, centroids)
        return divide_or_zero(directions, lengths[:, None])

    cosines = jnp.sum(unit(class_directions) * unit(value_directions)[partner], axis=-1)
    return cosines, class_defined & value_defined[partner] & (pairing.sum(axis=1) > 0)


@jax.jit
def within_class_distances(centroids: GroupCentroids) -> tuple[jax.Array, jax.Array]:
    """Each class's mean distance between its centroids, and whether it has two: [K] and [K]."""
    present = centroids.counts > 0
    pairs = present[:, :, None] & present[:, None] & ~jnp.eye(present.shape[1], dtype=bool)
    # One value at a time: all pairs at once would take K * A * A * D floats.
    distances = jax.lax.map(
        lambda value_means: safe_norm(centroids.means - value_means[:, None]),
        centroids.means.swapaxes(0, 1),
    ).swapaxes(0, 1)
    num_pairs = pairs.sum(axis=(1, 2))
    return divide_or_zero(jnp.sum(distances * pairs, axis=(1, 2)), num_pairs), num_pairs > 0


@jax.jit
def feature_spread(centroids: GroupCentroids) -> jax.Array:
    """The root of the total variance; 0 for features that are constant up to rounding."""
    spread = safe_sqrt(centroids.total_variance())
    apart = beyond_rounding(centred_means(centroids), centroids) & (centroids.counts > 0)
    return spread * (apart.any() | (spread > safe_norm(column_rounding(centroids))))


def ibmi_from_centroids(
    centroids: GroupCentroids, *, balanced: bool = False, pairing_counts: ArrayLike | None = None
) -> jax.Array:
    """Computes `ibmi` from centroids, which may have been merged over many batches.

    Args:
        centroids: from `group_centroids`, `stream_centroids` or `merge_centroids`.
        balanced: as in `ibmi`.
        pairing_counts: as in `ibmi`.

    Returns:
        A scalar, as from `ibmi`.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The definition is our reconstruction.
    """
    cosines, defined = class_attribute_cosines(centroids, balanced, pairing_counts)
    return nan_unless(defined.any() & all_finite(centroids), mean_over_classes(cosines, defined))


def w_ibmi_from_centroids(centroids: GroupCentroids, *, normalize: bool = False) -> jax.Array:
    """Computes `w_ibmi` from centroids, which may have been merged over many batches.

    Args:
        centroids: from `group_centroids`, `stream_centroids` or `merge_centroids`.
        normalize: as in `w_ibmi`.

    Returns:
        A scalar, as from `w_ibmi`.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The definition is our reconstruction.
    """
    distances, defined = within_class_distances(without_unused_values(centroids))
    distance = mean_over_classes(distances, defined)
    valid = defined.any() & all_finite(centroids)
    if not normalize:
        return nan_unless(valid, distance)
    spread = feature_spread(centroids)
    return nan_unless(valid & (spread > 0), divide_or_zero(distance, spread))


def ibmi(
    features: ArrayLike,
    labels: ArrayLike,
    attributes: ArrayLike,
    *,
    num_classes: int | None = None,
    num_attributes: int | None = None,
    balanced: bool = False,
    pairing_counts: ArrayLike | None = None,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """Measures how closely the features' class directions and attribute directions agree.

    IBMI = mean_y cos(d_y, d_a). d_y is the centroid of class y minus that of all other examples.
    d_a is the same for the value with the largest P(a | y) / P(a). A direction of length zero has
    cosine 0.

    Args:
        features: [N, D], one row for each example.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.
        balanced: weight all groups equally. Without it, features that carry only the class score
            near 1 wherever class and attribute are correlated.
        pairing_counts: [K, A], from which each class's value is chosen. Pass the training counts
            when the examples are unbiased, because every value then ties.

    Returns:
        A scalar in [-1, 1]; NaN if there is only one class or one attribute value.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The definition is our reconstruction.

    Examples:
        >>> only_class, attributes = [[0.0]] * 3 + [[1.0]] * 3, [0, 0, 1, 0, 1, 1]
        >>> labels = [0, 0, 0, 1, 1, 1]
        >>> [float(ibmi(only_class, labels, attributes, balanced=b)) for b in (False, True)]
        [1.0, 0.0]
    """
    centroids = group_centroids(
        near_origin(features, where),
        labels,
        attributes,
        num_classes=num_classes,
        num_attributes=num_attributes,
        where=where,
        axis_name=axis_name,
    )
    return ibmi_from_centroids(centroids, balanced=balanced, pairing_counts=pairing_counts)


def w_ibmi(
    features: ArrayLike,
    labels: ArrayLike,
    attributes: ArrayLike,
    *,
    num_classes: int | None = None,
    num_attributes: int | None = None,
    normalize: bool = False,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """Measures how far apart the centroids of one class's groups lie.

    W-IBMI = mean_y mean_{a, a'} |mu(y, a) - mu(y, a')|, where mu is a group's centroid. A low value
    doesn't show that the attribute is gone: it can stay in higher moments.

    Args:
        features: [N, D], one row for each example.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.
        normalize: divide by the root of the total variance, so that shrinking doesn't lower it.

    Returns:
        A scalar; NaN if no class has two attribute values, or constant features are normalised.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The definition is our reconstruction.

    Examples:
        >>> float(w_ibmi([[0.0, 0.0], [3.0, 4.0]], [0, 0], [0, 1]))
        5.0
    """
    centroids = group_centroids(
        near_origin(features, where),
        labels,
        attributes,
        num_classes=num_classes,
        num_attributes=num_attributes,
        where=where,
        axis_name=axis_name,
    )
    return w_ibmi_from_centroids(centroids, normalize=normalize)
