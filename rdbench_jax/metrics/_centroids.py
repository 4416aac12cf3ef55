"""Group centroids: the summary of features from which the geometry is computed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbench_jax._arrays import (
    AxisName,
    Grouping,
    as_float,
    divide_or_zero,
    group_examples,
    nan_unless,
    safe_norm,
)
from rdbench_jax.metrics._display import table_of_arrays


class GroupCentroids(NamedTuple):
    """The features of each (class, attribute value) group, summarised.

    Attributes:
        means: [K, A, D]; zeros for an absent group.
        counts: [K, A].
        variances: [K, A], the mean squared distance of a group's features from its centroid.
    """

    means: jax.Array
    counts: jax.Array
    variances: jax.Array

    def overall_mean(self) -> jax.Array:
        """The mean of all features: [D]."""
        return jnp.sum(self._shares()[..., None] * self.means, axis=(0, 1))

    def total_variance(self) -> jax.Array:
        """The trace of the population covariance of all features."""
        between = jnp.sum((self.means - self.overall_mean()) ** 2, axis=-1)
        return jnp.sum(self._shares() * (self.variances + between))

    def _repr_html_(self) -> str:
        lengths = safe_norm(self.means)
        return table_of_arrays(
            {"Examples": self.counts, "Centroid's length": lengths, "Variance": self.variances}
        )

    def _shares(self) -> jax.Array:
        return divide_or_zero(self.counts, self.counts.sum())


def group_centroids(
    features: ArrayLike,
    labels: ArrayLike,
    attributes: ArrayLike,
    *,
    num_classes: int | None = None,
    num_attributes: int | None = None,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> GroupCentroids:
    """Summarises features [N, D] by group, in at least float32.

    >>> centroids = group_centroids([[1.0], [3.0], [5.0]], [0, 0, 1], [0, 0, 1])
    >>> centroids.means[..., 0].tolist(), centroids.counts.tolist()
    ([[2.0, 0.0], [0.0, 5.0]], [[2, 0], [0, 1]])
    """
    features = as_float("features", features, "N, D")
    grouping = group_examples(labels, attributes, num_classes, num_attributes, where, axis_name)
    if len(features) != len(grouping.groups):
        raise ValueError(f"Got {len(features)} rows of features for {len(grouping.groups)} labels.")
    return _summarize(features, grouping)


@jax.jit
def _summarize(features: jax.Array, grouping: Grouping) -> GroupCentroids:
    features = jnp.where(grouping.mask[:, None], features, 0)
    counts = grouping.counts()
    sizes = jnp.maximum(counts, 1)

    # Two passes: sums of residuals stay accurate where features lie far from zero.
    rough = jax.lax.stop_gradient(grouping.sum(features) / sizes[..., None])
    residuals = features - rough.reshape(counts.size, -1)[grouping.groups]
    correction = grouping.sum(residuals) / sizes[..., None]
    mean_square = grouping.sum(jnp.sum(residuals**2, axis=-1)) / sizes
    variances = jnp.maximum(mean_square - jnp.sum(correction**2, axis=-1), 0)
    return GroupCentroids(
        nan_unless(grouping.valid, rough + correction),
        counts,
        nan_unless(grouping.valid, variances),
    )


def merge_centroids(first: GroupCentroids, second: GroupCentroids) -> GroupCentroids:
    """The centroids of two batches together, so that memory needn't grow with the data.

    >>> first, second = group_centroids([[1.0]], [0], [0]), group_centroids([[3.0]], [0], [0])
    >>> [field.item() for field in merge_centroids(first, second)]
    [2.0, 2, 1.0]
    """
    if first.means.shape != second.means.shape:
        raise ValueError(
            f"Cannot merge centroids of shapes {first.means.shape} and {second.means.shape}. "
            "Pass the same num_classes and num_attributes for every batch."
        )
    counts = first.counts + second.counts
    share = divide_or_zero(second.counts, counts)
    gap = second.means - first.means
    within = (1 - share) * first.variances + share * second.variances
    between = share * (1 - share) * jnp.sum(gap**2, axis=-1)
    return GroupCentroids(first.means + share[..., None] * gap, counts, within + between)


def all_finite(centroids: GroupCentroids) -> jax.Array:
    """False after a bad traced index or a diverged feature."""
    return jnp.isfinite(centroids.means).all()


def rounding_floor(centroids: GroupCentroids) -> jax.Array:
    """The length below which a difference of centroids is rounding error, with no direction."""
    longest = jnp.max(safe_norm(jax.lax.stop_gradient(centroids.means)))
    return 8 * jnp.finfo(centroids.means.dtype).eps * longest


def within_class_offsets(centroids: GroupCentroids) -> jax.Array:
    """Each centroid minus the plain mean of its class's centroids: [K, A, D], 0 if absent."""
    present = (centroids.counts > 0)[..., None]
    centres = divide_or_zero(jnp.sum(present * centroids.means, axis=1), present.sum(axis=1))
    return present * (centroids.means - centres[:, None])
