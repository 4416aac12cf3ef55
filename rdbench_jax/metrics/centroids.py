"""Group centroids: the summary of features from which the geometry is computed."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import AxisName, Grouping, divide_or_zero, nan_unless, safe_norm
from rdbench_jax._core.checks import check_shape, group_examples, is_concrete, require, unwrappable
from rdbench_jax._core.names import Names, check_alike, check_same_order
from rdbench_jax._core.precision import ULPS, as_features
from rdbench_jax.metrics import plots
from rdbench_jax.metrics.display import Rows, rows_by_group
from rdbench_jax.metrics.group_tables import GroupTable, names_of, with_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_VALUES_AS_GIVEN = 256


class _Moments(NamedTuple):
    means: jax.Array
    counts: jax.Array
    variances: jax.Array


class GroupCentroids(GroupTable, _Moments):
    """The centroid (mean features), size and variance of each group.

    Centroids of words remember them, so that `merge_centroids` can match groups by name.

    Attributes:
        means: [K, A, D]; zeros for an absent group.
        counts: [K, A].
        variances: [K, A], the mean squared distance of a group's features from its centroid.
    """

    def overall_mean(self) -> jax.Array:
        """The mean of all features: [D]."""
        return jnp.sum(self._shares()[..., None] * self.means, axis=(0, 1))

    def total_variance(self) -> jax.Array:
        """The trace of the population covariance of all features."""
        between = jnp.sum(centred_means(self) ** 2, axis=-1)
        return jnp.sum(self._shares() * (self.variances + between))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws the centroids in the plane in which they differ most, with a colour for each class.

        It draws on `ax`, or else in a new figure.
        """
        check_shape("counts", np.asarray(self.counts), ["K", "A"], "Plot one table at a time.")
        present, rows = np.asarray(self.counts) > 0, self._rows()
        names = [n for n, size in zip(rows.names, rows.columns["examples"], strict=True) if size]
        return plots.centroids(ax, np.asarray(self.means, float)[present], names)

    def _rows(self) -> Rows:
        counts = np.asarray(self.counts)
        lengths = np.linalg.norm(np.asarray(self.means, float), axis=-1)
        columns = {"centroid_norm": lengths, "variance": self.variances}
        defined = {name: np.where(counts > 0, values, np.nan) for name, values in columns.items()}
        return rows_by_group({"examples": counts, **defined}, names_of(self), counts)

    def _shares(self) -> jax.Array:
        counts = float_counts(self)
        return divide_or_zero(counts, counts.sum())


def float_counts(centroids: GroupCentroids) -> jax.Array:
    """The counts as floats, whose sums don't wrap around."""
    return jnp.asarray(unwrappable(centroids.counts), float)


def without_unused_values(centroids: GroupCentroids) -> GroupCentroids:
    """Codes such as years leave thousands of values empty, whose pairs wouldn't fit in memory."""
    if np.shape(centroids.counts)[-1] <= _MOST_VALUES_AS_GIVEN or not is_concrete(centroids.counts):
        return centroids
    used = np.flatnonzero(np.asarray(centroids.counts).any(axis=0))
    return GroupCentroids(*(field[:, used] for field in centroids)) if len(used) else centroids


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
    """Computes the centroid (mean features), size and variance of each group.

    Args:
        features: [N, D], one row for each example.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.

    Returns:
        A `GroupCentroids` in at least float32, for the functions that end in `_from_centroids`.

    Raises:
        ValueError: if float64 features lie so far from 0 that float32 would lose their variation.

    Examples:
        >>> centroids = group_centroids([[1.0], [3.0], [5.0]], [0, 0, 1], [0, 0, 1])
        >>> centroids.means[..., 0].tolist(), centroids.counts.tolist()
        ([[2.0, 0.0], [0.0, 5.0]], [[2, 0], [0, 1]])
    """
    check_same_order(features, labels, attributes)
    grouping, names = group_examples(
        labels, attributes, num_classes, num_attributes, where, axis_name
    )
    features = as_features(features, len(grouping.groups), where)
    return with_names(_summarize(features, grouping), names)


@jax.jit
def _summarize(features: jax.Array, grouping: Grouping) -> GroupCentroids:
    features = jnp.where(grouping.mask[:, None], features, 0)
    counts = grouping.counts()
    sizes = jnp.maximum(counts, 1)

    # Two passes: sums of residuals stay accurate where features lie far from zero.
    rough = jax.lax.stop_gradient(grouping.sum(features) / sizes[..., None])
    residuals = features - rough.reshape(counts.size, -1)[grouping.groups]
    means = rough + grouping.sum(residuals) / sizes[..., None]
    # From the refined means, which equal a constant feature exactly.
    deviations = features - jax.lax.stop_gradient(means).reshape(counts.size, -1)[grouping.groups]
    variances = grouping.sum(jnp.sum(deviations**2, axis=-1)) / sizes
    return GroupCentroids(
        nan_unless(grouping.valid, means), counts, nan_unless(grouping.valid, variances)
    )


def _spread_over(centroids: GroupCentroids, names: Names) -> GroupCentroids:
    """With an empty group for each of `names` that it lacks."""
    fields = [unwrappable(field) for field in centroids]
    first_axis = np.ndim(centroids.counts) - 2
    for axis, (own, words) in enumerate(zip(names_of(centroids), names, strict=True), first_axis):
        if own and own != words:
            places = {word: place for place, word in enumerate(own)}
            rows = np.array([places.get(word, len(own)) for word in words])
            fields = [
                jnp.take(jnp.asarray(f), rows, axis, mode="fill", fill_value=0) for f in fields
            ]
    return GroupCentroids(*fields)


def _are_comparable(first: GroupCentroids, second: GroupCentroids) -> jax.Array | bool:
    valid: jax.Array | bool = True
    for mine, theirs in zip(names_of(first), names_of(second), strict=True):
        # Centroids without words and without examples are a mere start, such as zeros.
        if bool(mine) != bool(theirs):
            valid &= require(
                jnp.all((second if mine else first).counts == 0),
                "One batch is labelled with words and the other with integers. Values such as -1 "
                "and 1 count as words only in a batch that has a negative one: make them a pandas "
                "categorical, and pass num_attributes.",
            )
        check_alike(mine, theirs, "batch")
    return valid


def align_centroids(
    first: GroupCentroids, second: GroupCentroids
) -> tuple[GroupCentroids, GroupCentroids]:
    """Both over the same groups: all the words of either, or else the same integers."""
    valid = _are_comparable(first, second)
    pairs = zip(names_of(first), names_of(second), strict=True)
    names = tuple(tuple(sorted({*mine, *theirs})) for mine, theirs in pairs)
    first, second = _spread_over(first, names), _spread_over(second, names)
    remedy = "Pass the same num_classes and num_attributes for every batch."
    check_shape("The means of the centroids to merge", second.means, first.means.shape, remedy)
    second = second._replace(means=nan_unless(valid, second.means))
    return with_names(first, names), with_names(second, names)


def merge_centroids(first: GroupCentroids, second: GroupCentroids) -> GroupCentroids:
    """Combines the centroids of two batches, so that memory needn't grow with the data.

    Groups of words are matched by name, and the result has the words of both in sorted order.
    Integer counts become floats when they pass 2**31. Under `jit` their type can't change, so
    the centroids become NaN instead: start from float counts there.

    Args:
        first: the centroids of one batch, or of all batches so far.
        second: those of another, with the same `num_classes` and `num_attributes`.

    Returns:
        The `GroupCentroids` of both batches' examples.

    Examples:
        >>> first, second = group_centroids([[1.0]], [0], [0]), group_centroids([[3.0]], [0], [0])
        >>> [field.item() for field in merge_centroids(first, second)]
        [2.0, 2, 1.0]
    """
    first, second = align_centroids(first, second)
    merged, fits = _merge(first, second)
    if is_concrete(fits) and not fits:
        merged, _ = _merge(first._replace(counts=float_counts(first)), second)
    return merged


@jax.jit
def _merge(first: GroupCentroids, second: GroupCentroids) -> tuple[GroupCentroids, jax.Array]:
    """The merged centroids, and whether their counts fit their type."""
    counts = first.counts + second.counts
    fits = jnp.all(counts >= first.counts)
    share = divide_or_zero(second.counts, counts)
    gap = second.means - first.means
    within = (1 - share) * first.variances + share * second.variances
    between = share * (1 - share) * jnp.sum(gap**2, axis=-1)
    means = nan_unless(fits, first.means + share[..., None] * gap)
    variances = nan_unless(fits, within + between)
    return first._replace(means=means, counts=counts, variances=variances), fits


def all_finite(centroids: GroupCentroids) -> jax.Array:
    """False after a bad traced index or a diverged feature."""
    return jnp.isfinite(centroids.means).all()


@jax.jit
def _relative_means(centroids: GroupCentroids) -> jax.Array:
    """Each centroid minus the largest group's: [K, A, D], 0 if absent.

    What all groups share cancels exactly here. In an average its rounding would be left over.
    """
    means, counts = centroids.means, centroids.counts
    origin = jax.lax.stop_gradient(means.reshape(counts.size, -1)[counts.argmax()])
    return (counts > 0)[..., None] * (means - origin)


@jax.jit
def centred_means(centroids: GroupCentroids) -> jax.Array:
    """Each centroid minus the mean of all features: [K, A, D], meaningless if absent."""
    relative = _relative_means(centroids)
    return relative - jnp.sum(centroids._shares()[..., None] * relative, axis=(0, 1))


def column_rounding(centroids: GroupCentroids) -> jax.Array:
    """For each feature, how much of a difference of centroids may be rounding error: [D].

    A large feature is coarse, but says nothing of the precision of the others.
    """
    means = jax.lax.stop_gradient(centroids.means)
    differs = jnp.any(_relative_means(centroids) != 0, axis=(0, 1))
    return differs * ULPS * jnp.finfo(means.dtype).eps * jnp.abs(means).max(axis=(0, 1))


def rounding_floor(centroids: GroupCentroids) -> jax.Array:
    """The length below which a difference of centroids is lost in the arithmetic on them."""
    longest = jnp.max(safe_norm(jax.lax.stop_gradient(_relative_means(centroids))))
    return ULPS * jnp.finfo(centroids.means.dtype).eps * longest


@jax.jit
def beyond_rounding(differences: jax.Array, centroids: GroupCentroids) -> jax.Array:
    """Whether differences [..., D] of centroids are more than rounding error: [...]."""
    in_some_column = jnp.any(jnp.abs(differences) > column_rounding(centroids), axis=-1)
    return in_some_column & (safe_norm(differences) > rounding_floor(centroids))


@jax.jit
def within_class_offsets(centroids: GroupCentroids) -> jax.Array:
    """Each centroid minus the plain mean of its class's centroids: [K, A, D], 0 if absent."""
    present, relative = (centroids.counts > 0)[..., None], _relative_means(centroids)
    centres = divide_or_zero(relative.sum(axis=1), present.sum(axis=1))
    return present * (relative - centres[:, None])
