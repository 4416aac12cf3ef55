"""W-IBMI without the distance that sampling noise puts between any two centroids."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import divide_or_zero, nan_unless, safe_sqrt
from rdbench_jax._core.checks import check_shape
from rdbench_jax.metrics.centroids import GroupCentroids, all_finite, without_unused_values
from rdbench_jax.metrics.geometry import feature_spread, mean_over_classes


def variance_estimates(centroids: GroupCentroids) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The counts as floats, each group's degrees of freedom, and the groups' pooled tr S."""
    counts = centroids.counts.astype(centroids.variances.dtype)
    freedom = jnp.maximum(counts - 1, 0)
    return counts, freedom, divide_or_zero(jnp.sum(counts * centroids.variances), freedom.sum())


def centroid_noise(centroids: GroupCentroids) -> jax.Array:
    """tr S / n, the expected squared error of each centroid: [K, A]. It is 0 where unknown."""
    counts, freedom, pooled = variance_estimates(centroids)
    return jnp.where(counts > 1, divide_or_zero(centroids.variances, freedom), pooled)


def _independent_noise(centroids: GroupCentroids) -> jax.Array:
    """tr S / n + tr S' / n' for each pair of a class's groups: [K, A, A]."""
    each = centroid_noise(centroids)
    return nan_unless((centroids.counts > 1).any(), each[:, :, None] + each[:, None])


@jax.jit
def _corrected_distance(centroids: GroupCentroids, noise: jax.Array) -> jax.Array:
    present = centroids.counts > 0
    pairs = present[:, :, None] & present[:, None] & ~jnp.eye(present.shape[1], dtype=bool)
    # One value at a time: all pairs at once would take K * A * A * D floats.
    squares = jax.lax.map(
        lambda value_means: jnp.sum((centroids.means - value_means[:, None]) ** 2, axis=-1),
        centroids.means.swapaxes(0, 1),
    ).swapaxes(0, 1)
    excess = jnp.where(pairs, squares - noise, 0)
    # Cutting each pair off at 0 would keep the noise that lengthens, and drop what shortens.
    roots = jnp.sign(excess) * safe_sqrt(jnp.abs(excess))
    num_pairs = pairs.sum(axis=(1, 2))
    distance = mean_over_classes(divide_or_zero(roots.sum(axis=(1, 2)), num_pairs), num_pairs > 0)
    valid = pairs.any() & all_finite(centroids) & jnp.isfinite(excess).all()
    return nan_unless(valid, jnp.maximum(distance, 0))


def corrected_w_ibmi_from_centroids(
    centroids: GroupCentroids, *, normalize: bool = False, noise: ArrayLike | None = None
) -> jax.Array:
    """Computes W-IBMI without the distance that sampling noise puts between centroids.

    For groups of n and n' examples with covariances S and S', |mu - mu'|^2 is too large by
    tr S / n + tr S' / n' on average, so that is subtracted. What remains may be negative. Its root
    keeps that sign, and only the mean over pairs and classes is cut off at 0. So the result errs
    low where a distance is small beside the noise. A group of one example is given the other
    groups' pooled variance.

    Args:
        centroids: from `group_centroids`, `stream_centroids` or `merge_centroids`.
        normalize: divide by the root of the total variance, as in `w_ibmi`.
        noise: [K, A, A], what to subtract for each pair of a class's groups. The default is right
            for independent examples, and too large if groups hold versions of the same ones.

    Returns:
        A scalar; NaN where `w_ibmi` is, and if no group has two examples to show the noise.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The correction is ours, not the paper's.

    Examples:
        >>> from rdbench_jax.metrics import group_centroids
        >>> centroids = group_centroids([[-3.0], [3.0], [5.0], [5.0]], [0, 0, 0, 0], [0, 0, 1, 1])
        >>> float(corrected_w_ibmi_from_centroids(centroids))  # the root of 5^2 - 18 / 2
        4.0
    """
    if noise is None:
        centroids = without_unused_values(centroids)
        noise = _independent_noise(centroids)
    noise = jnp.asarray(noise)
    check_shape("noise", noise, [*centroids.counts.shape, centroids.counts.shape[1]])

    distance = _corrected_distance(centroids, noise)
    if not normalize:
        return distance
    spread = feature_spread(centroids)
    return nan_unless(spread > 0, divide_or_zero(distance, spread))
