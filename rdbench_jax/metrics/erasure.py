"""BFR in closed form: removes the directions in which the centroids of a class's groups differ."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import EXACT, divide_or_zero, nan_unless
from rdbench_jax._core.checks import as_float, check_shape, require
from rdbench_jax._core.precision import as_features
from rdbench_jax.metrics.centroids import GroupCentroids, all_finite, within_class_offsets
from rdbench_jax.metrics.noise import variance_estimates
from rdbench_jax.metrics.projection import orthonormal_span

# A chi variable of r degrees of freedom exceeds sqrt(r) + 1.2 less than 5% of the time, for any r.
_MARGIN = 1.2


def _equally_noisy_offsets(centroids: GroupCentroids) -> tuple[jax.Array, jax.Array]:
    """Offsets [K, A, D] with the same span, rescaled to one standard error; and that error."""
    counts, freedom, pooled = variance_estimates(centroids)
    # A small group's own variance can be near 0 by chance, which would make its noise a signal.
    variances = jnp.maximum(divide_or_zero(counts * centroids.variances, freedom), pooled)
    precisions = counts * jnp.where(pooled > 0, divide_or_zero(pooled, variances), 1)
    # At most 1, so that no rounding error is enlarged.
    weights = divide_or_zero(precisions, precisions.max())[..., None]
    offsets = within_class_offsets(centroids)
    centres = divide_or_zero(jnp.sum(weights * offsets, axis=1), weights.sum(axis=1))
    error = jnp.sqrt(divide_or_zero(pooled, precisions.max()))
    return jnp.sqrt(weights) * (offsets - centres[:, None]), nan_unless(freedom.sum() > 0, error)


@functools.partial(jax.jit, static_argnames="noise_floor")
def _basis(centroids: GroupCentroids, noise_floor: bool) -> jax.Array:
    num_classes, num_values, width = centroids.means.shape
    rank = jnp.maximum(jnp.sum(centroids.counts > 0, axis=1) - 1, 0).sum()
    if noise_floor:
        # The gradient of `orthonormal_span` is right only if it drops nothing but zeros.
        centroids = jax.lax.stop_gradient(centroids)
        offsets, error = _equally_noisy_offsets(centroids)
        noise = error * (jnp.sqrt(rank) + _MARGIN)
    else:
        offsets, noise = within_class_offsets(centroids), jnp.zeros(())
    basis = orthonormal_span(offsets.reshape(-1, width), centroids, rank, noise)
    valid = all_finite(centroids) & jnp.isfinite(noise)
    return nan_unless(valid, basis[: num_classes * (num_values - 1)])


def erasure_basis(centroids: GroupCentroids, *, noise_floor: bool = False) -> jax.Array:
    """Finds the directions whose removal gives all groups of a class the same centroid.

    They span the differences between each non-empty group's centroid and the mean of its class's
    non-empty centroids. After `erase`, `losses.bfr_loss` of the same examples is 0 up to rounding.
    Sampling noise alone gives the span its full rank r, the number of non-empty groups less that
    of non-empty classes.

    The noise floor divides each centroid by its standard error, the root of tr S / n, so that
    small groups count for less; tr S is the group's own or the pooled one, whichever is larger.
    It keeps the singular directions of the differences whose singular value then exceeds
    sqrt(r) + 1.2. Centroids don't tell how the noise is spread over directions, so this allows for
    the worst case, in which it all lies along one. For independent examples and roughly normal
    centroids, noise then adds a direction at most about 5% of the time. The price is that a real
    direction is missed unless it is about as strong as the noise of all directions together.

    Args:
        centroids: from `group_centroids`, `stream_centroids` or `merge_centroids`.
        noise_floor: keep only the directions that stand above sampling noise. BFR is then not 0
            after erasing, and the result has a zero gradient. It must be static under `jit`.

    Returns:
        [min(K (A - 1), D), D]. Each row is an orthonormal direction or zero, the strongest first;
        all are zero if no class has two attribute values. NaN if a centroid isn't finite, and with
        `noise_floor` if no group has two examples to show the noise.

    Raises:
        ValueError: if it would erase every feature, as r >= D does without the noise floor.
            Features that are always 0 don't count. Traced, the result is NaN.

    References:
        Ours. It is like LEACE (Belrose et al.), but conditioned on the class and not whitened.

    Examples:
        >>> from rdbench_jax.metrics import group_centroids
        >>> features = [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]  # class, attribute
        >>> centroids = group_centroids(features, [0, 0, 1, 1], [0, 1, 0, 1])
        >>> abs(erasure_basis(centroids)).round(3).tolist()
        [[0.0, 1.0], [0.0, 0.0]]
    """
    check_shape("centroids.means", centroids.means, ["K", "A", "D"])
    check_shape("centroids.counts", centroids.counts, centroids.means.shape[:2])
    check_shape("centroids.variances", centroids.variances, centroids.means.shape[:2])
    basis = _basis(centroids, bool(noise_floor))
    rank = jnp.sum(jnp.any(jnp.abs(basis) > 0, axis=1))
    live = jnp.sum(jnp.any(centroids.means != 0, axis=(0, 1)))
    remedy = "Use wider features or fewer attribute values"
    if not noise_floor:
        remedy += ", or set noise_floor to keep the directions that are only sampling noise"
    message = (
        f"The groups' centroids differ in every direction, so no feature would be left. {remedy}."
    )
    return nan_unless(require((rank == 0) | (rank < live), message), basis)


def erase(features: ArrayLike, basis: ArrayLike) -> jax.Array:
    """Removes directions from features: z - z Q^T Q, where Q is the basis.

    Each row is treated alone, so a basis from the training split serves for any other.

    Args:
        features: [N, D], one row for each example.
        basis: [R, D], orthonormal or zero rows, as from `erasure_basis` or `attribute_directions`.

    Returns:
        [N, D], in at least float32.

    Examples:
        >>> erase([[3.0, 4.0]], [[0.0, 1.0], [0.0, 0.0]]).tolist()
        [[3.0, 0.0]]
    """
    features = as_features(features, "N")
    basis = as_float("basis", basis, ["R", features.shape[1]])
    along = jnp.matmul(features, basis.T, precision=EXACT)
    return features - jnp.matmul(along, basis, precision=EXACT)
