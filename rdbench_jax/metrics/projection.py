"""How much a linear head reads from the attribute's directions. Reconstructed from BiasFlow."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import (
    EXACT,
    AxisName,
    centre,
    divide_or_zero,
    nan_unless,
    safe_sqrt,
    total,
)
from rdbench_jax._core.checks import as_float, as_mask, check_shape, require
from rdbench_jax._core.precision import as_features, near_origin
from rdbench_jax.metrics.centroids import (
    GroupCentroids,
    all_finite,
    column_rounding,
    group_centroids,
    rounding_floor,
    within_class_offsets,
)


class ProjectionEffect(NamedTuple):
    """How a linear head's output changes when some directions are removed from its input.

    Attributes:
        sensitivity: the norm of the change in the centred logits, over their own norm. It can
            exceed 1, and is NaN if the logits are constant.
        flip_rate: the share of predictions that change.
    """

    sensitivity: jax.Array
    flip_rate: jax.Array


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.matmul(left, right, precision=EXACT)


def orthonormal_span(
    offsets: jax.Array, centroids: GroupCentroids, max_rank: ArrayLike, noise: ArrayLike = 0.0
) -> jax.Array:
    """The span of differences [M, D] of `centroids`, as [min(M, D), D], the strongest first.

    A row is zero if its singular value is no more than rounding error, or than `noise`.
    """
    # The SVD has no gradient at the zero singular value that is always there. So it only finds
    # the rank and a well-conditioned basis, and the gradient flows through a Cholesky factor.
    left, singular, right = jnp.linalg.svd(jax.lax.stop_gradient(offsets), full_matrices=False)
    along_each = _product(jnp.abs(right), column_rounding(centroids))
    floor = jnp.maximum(along_each, rounding_floor(centroids)) * len(offsets) ** 0.5
    kept = (singular > jnp.maximum(floor, noise)) & (jnp.arange(len(singular)) < max_rank)
    basis = divide_or_zero(_product(left.T, offsets), (singular * kept)[:, None])
    factor = jnp.linalg.cholesky(_product(basis, basis.T) + jnp.diag(~kept))
    return solve_triangular(factor, basis, lower=True)


@jax.jit
def attribute_directions(centroids: GroupCentroids) -> jax.Array:
    """Finds the directions in which the attribute moves the features.

    They span the differences between the centroids of a class's groups, averaged over classes.

    Args:
        centroids: from `group_centroids`, `stream_centroids` or `merge_centroids`.

    Returns:
        [min(A, D), D]. At most A - 1 rows are orthonormal directions, and the others are zero. NaN
        if no class has two attribute values.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The definition is our reconstruction.
    """
    comparable = jnp.sum(centroids.counts > 0, axis=1) >= 2
    num_values = centroids.counts.shape[1]
    offsets = divide_or_zero(within_class_offsets(centroids).sum(axis=0), comparable.sum())
    valid = comparable.any() & all_finite(centroids)
    return nan_unless(valid, orthonormal_span(offsets, centroids, num_values - 1))


def _as_head(kernel: ArrayLike, bias: ArrayLike | None, width: int) -> tuple[jax.Array, jax.Array]:
    kernel = as_float("head_kernel", kernel, ["D", "K"])
    remedy = "Transpose a PyTorch weight; for a single logit, add a column of zeros."
    check_shape("head_kernel", kernel, [width, "K"], remedy)
    require(kernel.shape[1] >= 2, f"head_kernel needs K >= 2 columns, got {kernel.shape}. {remedy}")
    bias = jnp.zeros(kernel.shape[1]) if bias is None else bias
    return kernel, as_float("head_bias", bias, kernel.shape[1:])


def projection_effect(
    features: ArrayLike,
    directions: ArrayLike,
    head_kernel: ArrayLike,
    head_bias: ArrayLike | None = None,
    *,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> ProjectionEffect:
    """Removes directions from the centred features, and measures the change in a head's output.

    Args:
        features: [N, D], one row for each example.
        directions: [R, D], orthonormal or zero rows, as from `attribute_directions`.
        head_kernel: [D, K], the linear head's weights, as Flax stores them.
        head_bias: [K]. Only the flip rate depends on it.

    Returns:
        A `ProjectionEffect` of two scalars.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The definition is our reconstruction.

    Examples:
        >>> effect = projection_effect([[2.0, 1.0], [-2.0, -1.0]], [[1.0, 0.0]], [[1, 0], [0, 1]])
        >>> float(effect.sensitivity), float(effect.flip_rate)
        (2.0, 1.0)
    """
    features = as_features(features, "N", where)
    directions = as_float("directions", directions, ["R", features.shape[1]])
    kernel, bias = _as_head(head_kernel, head_bias, features.shape[1])
    mask = jnp.asarray(as_mask(where, len(features)))
    return _remove_directions(features, directions, kernel, bias, mask, axis_name)


@functools.partial(jax.jit, static_argnames="axis_name")
def _remove_directions(
    features: jax.Array,
    directions: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    mask: jax.Array,
    axis_name: AxisName,
) -> ProjectionEffect:
    size = total(mask.sum(), axis_name)
    centred, mean = centre(features, mask, axis_name)
    relative = kernel - kernel[:, :1]
    centred_kernel = relative - relative.mean(axis=1, keepdims=True)
    removed = _product(_product(centred, directions.T), _product(directions, centred_kernel))

    # What all examples share is added last, so that a large constant doesn't round away the rest.
    varying = _product(centred, centred_kernel)
    shared = _product(mean, relative) + bias
    logits = varying + (shared - shared.max())
    flipped = mask & (logits.argmax(axis=1) != (logits - removed).argmax(axis=1))
    removed_square, whole_square, flips = total(
        (jnp.sum(removed**2), jnp.sum(varying**2), flipped.sum()),
        axis_name,
    )
    return ProjectionEffect(
        nan_unless(whole_square > 0, safe_sqrt(removed_square) / safe_sqrt(whole_square)),
        nan_unless(jnp.isfinite(removed_square) & ~jnp.isnan(bias).any(), flips / size),
    )


def projection_sensitivity(
    features: ArrayLike,
    labels: ArrayLike,
    attributes: ArrayLike,
    head_kernel: ArrayLike,
    *,
    num_classes: int | None = None,
    num_attributes: int | None = None,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """Measures how much of a linear head's output comes from the attribute's directions.

    It is |Z P W| / |Z W| in the Frobenius norm. Z is the features centred over examples, W is the
    kernel centred over classes, and P projects onto the `attribute_directions`.

    Args:
        features: [N, D], the head's input.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.
        head_kernel: [D, K], the linear head's weights, as Flax stores them.

    Returns:
        A scalar, which can exceed 1. NaN if the logits are constant, or no class has two attribute
        values.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The definition is our reconstruction.

    Examples:
        >>> features = [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]  # class, attribute
        >>> reads_attribute = [[0.0, 0.0], [-1.0, 1.0]]
        >>> labels, attributes = [0, 0, 1, 1], [0, 1, 0, 1]
        >>> round(float(projection_sensitivity(features, labels, attributes, reads_attribute)))
        1
    """
    features = near_origin(features, where)
    centroids = group_centroids(
        features,
        labels,
        attributes,
        num_classes=num_classes,
        num_attributes=num_attributes,
        where=where,
        axis_name=axis_name,
    )
    directions = attribute_directions(centroids)
    effect = projection_effect(features, directions, head_kernel, where=where, axis_name=axis_name)
    return effect.sensitivity
