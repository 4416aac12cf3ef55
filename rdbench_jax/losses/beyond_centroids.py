"""Terms that reach what equal centroids leave behind. They are not in the BiasFlow paper."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import (
    EXACT,
    AxisName,
    centre,
    divide_or_zero,
    gather,
    nan_unless,
    safe_sqrt,
)
from rdbench_jax._core.checks import as_float, group_examples
from rdbench_jax._core.names import check_same_order
from rdbench_jax._core.precision import as_features, near_origin
from rdbench_jax.metrics.centroids import group_centroids
from rdbench_jax.metrics.geometry import mean_over_classes

_BANDWIDTHS = (0.25, 1.0, 4.0)  # squared, in units of the total variance


def _global_batch(
    features: ArrayLike,
    labels: ArrayLike,
    attributes: ArrayLike,
    sizes: tuple[int | None, int | None],
    where: ArrayLike | None,
    axis_name: AxisName,
) -> tuple[jax.Array, jax.Array]:
    """All devices' features [N, D] with a total variance of 1, and group membership [N, K, A]."""
    check_same_order(features, labels, attributes)
    grouping, _ = group_examples(labels, attributes, *sizes, where, axis_name)
    features = as_features(near_origin(features, where), len(grouping.groups), where)

    mask = grouping.mask[:, None]
    members = jax.nn.one_hot(grouping.groups, grouping.shape[0] * grouping.shape[1]) * mask
    features = jnp.where(mask, features, 0)
    if axis_name is not None:
        features, members = (gather(rows, axis_name) for rows in (features, members))
        mask = members.any(axis=1, keepdims=True)
    centred, _ = centre(features, mask[:, 0], None)
    spread = safe_sqrt(divide_or_zero(jnp.sum(centred**2), mask.sum()))
    scaled = nan_unless(grouping.valid, divide_or_zero(centred, spread))
    return scaled, members.reshape(-1, *grouping.shape)


def _mean_pair_distance(kernel: jax.Array, members: jax.Array, fewest: int) -> jax.Array:
    """mean_y mean_{a, a'} of the squared distance between two groups' mean embeddings."""
    counts = members.sum(axis=0)
    shares = divide_or_zero(members, counts)
    inner = jnp.einsum("nka,nm,mkb->kab", shares, kernel, shares, precision=EXACT)
    own = jnp.diagonal(inner, axis1=1, axis2=2)
    present = counts >= fewest
    pairs = present[:, :, None] & present[:, None] & ~jnp.eye(counts.shape[1], dtype=bool)
    distances = jnp.where(pairs, own[:, :, None] + own[:, None] - 2 * inner, 0)
    means = divide_or_zero(distances.sum(axis=(1, 2)), pairs.sum(axis=(1, 2)))
    gap = mean_over_classes(means, pairs.any(axis=(1, 2)))
    return nan_unless(jnp.isfinite(kernel).all(), gap)


def covariance_gap(
    features: ArrayLike,
    labels: ArrayLike,
    attributes: ArrayLike,
    *,
    num_classes: int | None = None,
    num_attributes: int | None = None,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """Penalises differences between the covariances of one class's groups.

    The loss is mean_y mean_{a, a'} |C(y, a) - C(y, a')|^2, where C is a group's population
    covariance after the features are scaled to a total variance of 1. Groups of one example are
    left out. Memory grows with the square of the global batch.

    This is in neither the RDBench nor the BiasFlow paper.

    Args:
        features: [N, D], one row for each example.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.

    Returns:
        A scalar; 0 if no class has two groups to compare.

    Examples:
        >>> float(covariance_gap([[-1.0], [1.0], [0.0], [0.0]], [0] * 4, [0, 0, 1, 1]).round(3))
        4.0
    """
    sizes = (num_classes, num_attributes)
    features, members = _global_batch(features, labels, attributes, sizes, where, axis_name)
    flat = members.reshape(len(members), -1)
    means = jnp.matmul(divide_or_zero(flat, flat.sum(axis=0)).T, features, precision=EXACT)
    residuals = features - jnp.matmul(flat, means, precision=EXACT)
    # The inner product of two outer products is the square of their vectors' inner product.
    return _mean_pair_distance(jnp.matmul(residuals, residuals.T, precision=EXACT) ** 2, members, 2)


def kernel_gap(
    features: ArrayLike,
    labels: ArrayLike,
    attributes: ArrayLike,
    *,
    num_classes: int | None = None,
    num_attributes: int | None = None,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """Penalises any difference between the feature distributions of one class's groups.

    The loss is mean_y mean_{a, a'} of two groups' squared maximum mean discrepancy (MMD), after the
    features are scaled to a total variance of 1. The kernel is the mean of exp(-|z - z'|^2 / h)
    over h = 1/4, 1 and 4, and the estimate is the biased one, so it is never negative. Memory grows
    with the square of the global batch.

    This is in neither the RDBench nor the BiasFlow paper.

    Args:
        features: [N, D], one row for each example.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.

    Returns:
        A scalar; 0 if no class has two groups to compare.

    Examples:
        >>> float(kernel_gap([[0.0], [1.0], [0.0], [1.0]], [0] * 4, [0, 0, 1, 1]).round(3))
        0.0
    """
    sizes = (num_classes, num_attributes)
    features, members = _global_batch(features, labels, attributes, sizes, where, axis_name)
    inner = jnp.matmul(features, features.T, precision=EXACT)
    squared = jnp.diagonal(inner)[:, None] + jnp.diagonal(inner) - 2 * inner
    kernel = jnp.mean(jnp.stack([jnp.exp(-squared / h) for h in _BANDWIDTHS]), axis=0)
    return nan_unless(jnp.isfinite(features).all(), _mean_pair_distance(kernel, members, 1))


def within_class_share(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    num_classes: int | None = None,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """Computes the share of the features' total variance that lies within classes.

    As a penalty it needs no attribute labels, but it removes everything other than the class from
    the features, not just the attribute.

    This is in neither the RDBench nor the BiasFlow paper.

    Args:
        features: [N, D], one row for each example.
        labels: [N], each example's class.

    Returns:
        A scalar in [0, 1]; 0 for constant features.

    Examples:
        >>> float(within_class_share([[0.0], [2.0], [2.0], [4.0]], [0, 0, 1, 1]))
        0.5
    """
    one_value = jnp.zeros(len(as_float("features", features, ["N", "D"], where)), int)
    classes = group_centroids(
        near_origin(features, where),
        labels,
        one_value,
        num_classes=num_classes,
        num_attributes=1,
        where=where,
        axis_name=axis_name,
    )
    within = divide_or_zero(jnp.sum(classes.counts * classes.variances), classes.counts.sum())
    return divide_or_zero(within, classes.total_variance())
