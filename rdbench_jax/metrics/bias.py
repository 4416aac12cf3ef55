"""How biased a data set is, from its group counts. Reconstructed from the RDBench paper."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import AxisName, divide_or_zero, nan_unless
from rdbench_jax._core.checks import (
    Shape,
    as_array,
    as_float,
    check_shape,
    check_type,
    group_examples,
    require,
)

ALIGNED, CONFLICTING, NEUTRAL = 0, 1, 2


def group_counts(
    labels: ArrayLike,
    attributes: ArrayLike,
    *,
    num_classes: int | None = None,
    num_attributes: int | None = None,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """Counts the examples in each group.

    Args:
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.

    Returns:
        Integers [K, A]. A traced index out of range makes every count -1, which the other metrics
        turn into NaN.

    Examples:
        >>> group_counts([0, 0, 1], [0, 1, 1]).tolist()
        [[1, 1], [0, 1]]
    """
    sizes = (num_classes, num_attributes)
    grouping, _ = group_examples(labels, attributes, *sizes, where, axis_name)
    return jnp.where(grouping.valid, grouping.counts(), -1)


def as_counts(counts: ArrayLike, name: str = "counts", shape: Shape = ("K", "A")) -> jax.Array:
    """Checks a [K, A] table of counts or probabilities. A bad traced one becomes NaN."""
    # NumPy's 64-bit integers would wrap around on their way to JAX's 32 bits.
    table = as_float(name, as_array(counts).astype(float), shape)
    valid = require(
        jnp.all(jnp.isfinite(table) & (table >= 0)) & (table.sum() > 0),
        f"{name} must be finite, non-negative and not all zero.",
    )
    return nan_unless(valid, table)


def bias_magnitude(counts: ArrayLike, smoothing: float = 0.0) -> jax.Array:
    """Measures how much each attribute value says about the class.

    The magnitude of a value a is KL(P(y) || P(y | s = a)), in nats.

    Args:
        counts: [K, A], group counts or a joint distribution.
        smoothing: added to every cell whose class and value both occur.

    Returns:
        [A]. Infinite if the value never occurs with some class; NaN if it never occurs at all.

    References:
        RDBench, https://arxiv.org/abs/2405.15240. The definition is our reconstruction.

    Examples:
        >>> [round(m, 4) for m in bias_magnitude([[90, 10], [10, 90]]).tolist()]
        [0.5108, 0.5108]
    """
    table = as_counts(counts)
    valid = require(smoothing >= 0, f"smoothing must not be negative, got {smoothing}.")
    return nan_unless(valid, _divergences(table, smoothing))


@jax.jit
def _divergences(table: jax.Array, smoothing: float) -> jax.Array:
    value_occurs = table.sum(axis=0) > 0
    possible = (table.sum(axis=1, keepdims=True) > 0) & value_occurs
    table = table + smoothing * possible

    prior = table.sum(axis=1, keepdims=True) / table.sum()
    posterior = divide_or_zero(table, table.sum(axis=0))
    filled = table > 0
    ratio = jnp.where(filled, prior, 1) / jnp.where(filled, posterior, 1)
    divergence = jnp.maximum(jnp.sum(prior * jnp.log(ratio), axis=0), 0)
    divergence = jnp.where(jnp.any(possible & ~filled, axis=0), jnp.inf, divergence)
    return jnp.where(value_occurs, divergence, jnp.nan)


def _exceeds(magnitudes: jax.Array, threshold: ArrayLike) -> tuple[jax.Array, jax.Array]:
    threshold = as_array(threshold)
    valid = require(threshold >= 0, f"threshold must not be negative, got {threshold}.")
    # Rounding leaves an unbiased value up to about 1e-7 above zero.
    return magnitudes > jnp.maximum(threshold, 1e-6)[..., None], valid


def bias_prevalence(
    counts: ArrayLike, threshold: ArrayLike = 0.1, smoothing: float = 0.0
) -> jax.Array:
    """Computes the share of examples whose attribute value is biased.

    A value is biased if its `bias_magnitude` is above `threshold`.

    Args:
        counts: [K, A], group counts or a joint distribution.
        threshold: in nats. An array gives the curve over thresholds.
        smoothing: as in `bias_magnitude`. It leaves the values' shares alone.

    Returns:
        An array of the threshold's shape.

    References:
        RDBench, https://arxiv.org/abs/2405.15240. The definition is our reconstruction.

    Examples:
        >>> bias_prevalence([[24, 26], [1, 49]], [0.01, 0.1, 1.0]).tolist()
        [1.0, 0.25, 0.0]
    """
    table = as_counts(counts)
    biased, valid = _exceeds(bias_magnitude(table, smoothing), threshold)
    sizes = table.sum(axis=0)
    return nan_unless(valid & (smoothing >= 0), jnp.sum(biased * sizes, axis=-1) / sizes.sum())


def bias_targets(counts: ArrayLike, threshold: float = 0.1, smoothing: float = 0.0) -> jax.Array:
    """Finds the class that each biased attribute value points to.

    For a value a, that is the class y with the largest P(y | a) / P(y).

    Args:
        counts: [K, A], group counts or a joint distribution.
        threshold: the `bias_magnitude` above which a value is biased, in nats.
        smoothing: as in `bias_magnitude`.

    Returns:
        Integers [A], with -1 for a value that isn't biased. A bad traced argument makes every entry
        -2, which `group_kinds` refuses.

    References:
        RDBench, https://arxiv.org/abs/2405.15240. The definition is our reconstruction.

    Examples:
        >>> bias_targets([[24, 26], [1, 49]]).tolist()
        [0, -1]
    """
    table = as_counts(counts)
    biased, valid = _exceeds(bias_magnitude(table, smoothing), threshold)
    valid &= jnp.isfinite(table).all() & (smoothing >= 0)
    value_given_class = divide_or_zero(table, table.sum(axis=1, keepdims=True))
    return jnp.where(valid, jnp.where(biased, jnp.argmax(value_given_class, axis=0), -1), -2)


def group_kinds(targets: ArrayLike, num_classes: int) -> jax.Array:
    """Marks each group as `ALIGNED`, `CONFLICTING` or `NEUTRAL`.

    A group is aligned if its attribute value points to its class, conflicting if the value points
    to another class, and neutral if the value isn't biased.

    Args:
        targets: [A], the class that each value points to or -1, as from `bias_targets`.
        num_classes: K.

    Returns:
        Integers [K, A]. A traced target out of range makes every entry -1, which is none of the
        three kinds.

    References:
        RDBench, https://arxiv.org/abs/2405.15240. The definition is our reconstruction.

    Examples:
        >>> group_kinds([0, -1], 2).tolist() == [[ALIGNED, NEUTRAL], [CONFLICTING, NEUTRAL]]
        True
    """
    targets = as_array(targets)
    check_shape("targets", targets, ["A"])
    check_type("targets", targets, int)
    in_range = (targets >= -1) & (targets < num_classes)
    valid = require(in_range, f"targets must lie in [-1, {num_classes}).")

    aligned = jnp.arange(num_classes)[:, None] == targets
    kinds = jnp.where(targets < 0, NEUTRAL, jnp.where(aligned, ALIGNED, CONFLICTING))
    return jnp.where(valid, kinds, -1)
