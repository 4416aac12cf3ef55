"""The losses of LfF and DiD, one value per example."""

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from rdbench_jax._arrays import as_float, as_indices, as_mask, nan_unless, require


def _cross_entropy(logits: ArrayLike, labels: ArrayLike, where: ArrayLike | None) -> jax.Array:
    """Cross-entropy that is 0 for a masked example and NaN for a traced label out of range."""
    logits = as_float("logits", logits, "N, K")
    if logits.shape[1] < 2:
        raise ValueError(f"logits need a column for each of 2 or more classes, got {logits.shape}.")
    mask = as_mask(where, len(logits))
    classes = as_indices("labels", labels, mask, logits.shape[1], "the number of logits")
    logits = jnp.where(mask[:, None], logits, 0)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, classes.values)
    return nan_unless(classes.in_range, losses * mask)


def _generalize(cross_entropy: jax.Array, q: float) -> jax.Array:
    valid = require((q > 0) & (q <= 1), f"q must lie in (0, 1], got {q}.")
    # p ** q = exp(-q * CE), which keeps the gradient finite where p underflows.
    return nan_unless(valid, -jnp.expm1(-q * cross_entropy) / q)


def generalized_cross_entropy(
    logits: ArrayLike, labels: ArrayLike, q: float = 0.7, *, where: ArrayLike | None = None
) -> jax.Array:
    """GCE = (1 - p_y^q) / q. It favours easy examples, so a model trained on it learns shortcuts.

    Args:
        logits: [N, K].
        labels: [N].
        q: in (0, 1]. Towards 0 the loss becomes cross-entropy.
        where: [N]. A masked example has loss 0.

    Returns:
        [N].

    >>> generalized_cross_entropy([[0.0, 0.0]], [1], q=1.0).tolist()
    [0.5]
    """
    return _generalize(_cross_entropy(logits, labels, where), q)


def relative_difficulty(biased_losses: ArrayLike, debiased_losses: ArrayLike) -> jax.Array:
    """LfF's weight W = b / (b + d + 1e-8), without gradient: [N], from two losses [N].

    >>> relative_difficulty([3.0, 0.0], [1.0, 1.0]).tolist()
    [0.75, 0.0]
    """
    b = as_float("biased_losses", biased_losses, "N")
    d = as_float("debiased_losses", debiased_losses, "N")
    if b.shape != d.shape:
        raise ValueError(f"The two losses must have the same shape, got {b.shape} and {d.shape}.")
    return jax.lax.stop_gradient(b / (b + d + 1e-8))


def did_loss(
    logits: ArrayLike,
    destroyed_logits: ArrayLike,
    labels: ArrayLike,
    q: float = 0.7,
    *,
    where: ArrayLike | None = None,
) -> jax.Array:
    """DiD without state: GCE(destroyed) + W * CE(clean). Reconstructed from the paper.

    W is the `relative_difficulty` of the two current cross-entropies.

    Args:
        logits: [N, K], of the main model on the inputs.
        destroyed_logits: [N, K], of a second model on the inputs after a `destroy` transform.
        labels: [N].
        q: as in `generalized_cross_entropy`.
        where: [N]. A masked example has loss 0.

    Returns:
        [N]. Its mean trains both models.

    >>> round(did_loss([[0.0, 0.0]], [[0.0, 0.0]], [1], q=1.0).item(), 4)  # 1/2 + log(2) / 2
    0.8466
    """
    shapes = jnp.asarray(logits).shape, jnp.asarray(destroyed_logits).shape
    if shapes[0] != shapes[1]:
        raise ValueError(f"logits and destroyed_logits must have the same shape, got {shapes}.")
    clean = _cross_entropy(logits, labels, where)
    destroyed = _cross_entropy(destroyed_logits, labels, where)
    return _generalize(destroyed, q) + relative_difficulty(destroyed, clean) * clean
