"""Online group distributionally robust optimisation (GroupDRO)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import (
    AxisName,
    divide_or_zero,
    everywhere,
    nan_unless,
    sum_by_group,
    total,
)
from rdbench_jax._core.checks import Indices, as_float, as_indices, require


def _check_values(weights: jax.Array, step_size: float) -> jax.Array:
    valid = require(step_size >= 0, f"step_size must not be negative, got {step_size}.")
    usable = jnp.all(weights >= 0) & (weights.sum() > 0)
    return valid & require(usable, "weights must be non-negative and not all zero.")


def _group_means(losses: jax.Array, groups: Indices, axis_name: AxisName) -> jax.Array:
    columns = jnp.where(groups.mask[:, None], jnp.stack([losses, jnp.ones_like(losses)], 1), 0)
    sums, counts = total(sum_by_group(columns, groups.values, groups.size), axis_name).T
    return divide_or_zero(sums, counts)


def group_dro_loss(
    example_losses: ArrayLike,
    groups: ArrayLike,
    weights: ArrayLike,
    step_size: float = 0.01,
    *,
    adjustments: ArrayLike | None = None,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> tuple[jax.Array, jax.Array]:
    """Computes GroupDRO's loss, after moving its weights towards the groups with high loss.

    Each weight q_g is multiplied by exp(step_size * (L_g + adjustment_g)), and the weights are
    normalised. The loss is sum_g q_g L_g with the new q. L_g is the group's mean loss in the batch,
    or 0 if it is absent.

    Args:
        example_losses: [N], each example's loss.
        groups: [N], in [0, G); for instance `labels * num_attributes + attributes`.
        weights: [G], the previous step's. Start uniform. A weight of 0 stays 0.
        step_size: the weights' learning rate, not negative.
        adjustments: [G], such as C / sqrt(n_g) for training counts n_g.

    Returns:
        The scalar loss, and the next weights, which carry no gradient.

    References:
        GroupDRO, https://arxiv.org/abs/1911.08731.

    Examples:
        >>> loss, weights = group_dro_loss([1.0, 3.0], [0, 1], [0.5, 0.5], step_size=0.0)
        >>> float(loss), weights.tolist()
        (2.0, [0.5, 0.5])
    """
    losses = as_float("example_losses", example_losses, ["N"], where)
    q = as_float("weights", weights, ["G"])
    adjustments = jnp.zeros_like(q) if adjustments is None else adjustments
    bonus = as_float("adjustments", adjustments, q.shape)
    members = as_indices("groups", groups, len(losses), len(q), "the number of weights", where)
    valid = _check_values(q, step_size) & everywhere(members.in_range, axis_name)

    group_losses = _group_means(losses, members, axis_name)
    updated = jax.nn.softmax(jnp.log(q) + step_size * (group_losses + bonus))
    # A weight that underflowed to 0 could never grow again.
    updated = jnp.maximum(updated, (q > 0) * jnp.finfo(updated.dtype).tiny)
    valid &= jnp.isfinite(group_losses + bonus).all()
    updated = jax.lax.stop_gradient(nan_unless(valid, updated))
    return jnp.sum(updated * group_losses), updated
