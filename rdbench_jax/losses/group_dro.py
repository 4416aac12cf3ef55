"""Online group distributionally robust optimisation (GroupDRO)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import (
    AxisName,
    as_float,
    as_indices,
    as_mask,
    divide_or_zero,
    everywhere,
    nan_unless,
    require,
    sum_by_group,
    total,
    whole_numbers,
)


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
    """Moves the weights towards the groups with high loss, and returns the weighted loss.

    q_g <- q_g exp(step_size * (L_g + adjustment_g)), normalised; the loss is sum_g q_g L_g with
    the new q. L_g is the group's mean loss in the batch, or 0 if it is absent.

    Args:
        example_losses: [N].
        groups: [N], in [0, G); for instance `labels * num_attributes + attributes`.
        weights: [G], the previous step's. Start uniform. A weight of 0 stays 0.
        step_size: not negative.
        adjustments: [G], such as C / sqrt(n_g) for training counts n_g.

    Returns:
        The scalar loss, and the next weights, which carry no gradient.

    >>> loss, weights = group_dro_loss([1.0, 3.0], [0, 1], [0.5, 0.5], step_size=0.0)
    >>> float(loss), weights.tolist()
    (2.0, [0.5, 0.5])
    """
    losses = as_float("example_losses", example_losses, "N", where)
    weights = as_float("weights", weights, "G")
    bonus = jnp.zeros_like(weights)
    if adjustments is not None:
        bonus = as_float("adjustments", adjustments, "G")
    if bonus.shape != weights.shape:
        raise ValueError(f"adjustments must have shape {weights.shape}, got {bonus.shape}.")
    mask = as_mask(where, len(losses))
    members = as_indices(
        "groups",
        whole_numbers("groups", groups, where),
        mask,
        len(weights),
        "the number of weights",
    )
    valid = (
        everywhere(members.in_range, axis_name)
        & require(step_size >= 0, f"step_size must not be negative, got {step_size}.")
        & require(
            jnp.all(weights >= 0) & (weights.sum() > 0),
            "weights must be non-negative and not all zero.",
        )
    )

    columns = jnp.stack([jnp.where(mask, losses, 0), jnp.asarray(mask, losses.dtype)], axis=1)
    sums, counts = total(sum_by_group(columns, members.values, len(weights)), axis_name).T
    group_losses = divide_or_zero(sums, counts)
    valid &= jnp.isfinite(group_losses + bonus).all()

    updated = jax.nn.softmax(jnp.log(weights) + step_size * (group_losses + bonus))
    # A weight that underflowed to 0 could never grow again.
    updated = jnp.maximum(updated, (weights > 0) * jnp.finfo(updated.dtype).tiny)
    updated = jax.lax.stop_gradient(nan_unless(valid, updated))
    return jnp.sum(updated * group_losses), updated
