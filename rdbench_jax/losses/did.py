"""The losses of LfF and DiD, one value per example."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import AxisName, divide_or_zero, gather, nan_unless
from rdbench_jax._core.checks import Indices, as_float, as_indices, as_integers, require

_UNVISITED = -1.0  # below every cross-entropy


class DidState(NamedTuple):
    """The state of `did_update`: a moving loss for each of the M training examples.

    Attributes:
        table: [M, 2], the auxiliary and the main model's moving cross-entropy; -1 until visited.
        labels: [M], each example's class.
    """

    table: jax.Array
    labels: jax.Array


class DidTerms(NamedTuple):
    """The losses and weights that `did_update` gives a batch. A masked example has 0 in both.

    Attributes:
        losses: [N], each example's loss. Their mean trains both models.
        weights: [N], the weight W of each example's cross-entropy, without gradient.
    """

    losses: jax.Array
    weights: jax.Array


def _read_batch(
    logits: ArrayLike, labels: ArrayLike, where: ArrayLike | None
) -> tuple[jax.Array, Indices]:
    logits = as_float("logits", logits, ["N", "K"], where)
    size, num_classes = logits.shape
    if num_classes < 2:
        raise ValueError(f"logits need a column for each of 2 or more classes, got {logits.shape}.")
    return logits, as_indices("labels", labels, size, num_classes, "the number of logits", where)


def _cross_entropy(logits: jax.Array, classes: Indices) -> jax.Array:
    """Cross-entropy that is 0 for a masked example and NaN for a traced label out of range."""
    logits = jnp.where(classes.mask[:, None], logits, 0)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, classes.values)
    return nan_unless(classes.in_range, losses * classes.mask)


def easy_emphasis(num_classes: int) -> float:
    """How far, up to 1, a biased model may favour easy examples before its weights backfire.

    Favouring them makes it too sure: GCE's best logits are 1 / (1 - q) times the true ones. Then
    only the examples that defy the shortcut keep any weight, and among those the opposite shortcut
    names the class once in K - 1 times. That is harmless among the ten classes that LfF was tuned
    on, but between two it is always right, and the main model learns it.
    """
    return min((num_classes - 1) / 9, 1.0)


def _generalize(cross_entropy: jax.Array, q: float | None, num_classes: int) -> jax.Array:
    q = 0.7 * easy_emphasis(num_classes) if q is None else q
    valid = require((q > 0) & (q <= 1), f"q must lie in (0, 1], got {q}.")
    # p ** q = exp(-q * CE), which keeps the gradient finite where p underflows.
    return nan_unless(valid, -jnp.expm1(-q * cross_entropy) / q)


def generalized_cross_entropy(
    logits: ArrayLike, labels: ArrayLike, q: float | None = 0.7, *, where: ArrayLike | None = None
) -> jax.Array:
    """Computes the generalised cross-entropy, GCE = (1 - p_y^q) / q.

    p_y is the predicted probability of the true class. GCE favours easy examples, so a model
    trained on it learns shortcuts.

    Args:
        logits: [N, K].
        labels: [N], each example's class.
        q: in (0, 1]. Towards 0 the loss becomes cross-entropy. None is `did_update`'s default.

    Returns:
        [N], each example's loss.

    References:
        LfF, https://arxiv.org/abs/2007.02561. Its biased model trains on this loss.

    Examples:
        >>> generalized_cross_entropy([[0.0, 0.0]], [1], q=1.0).tolist()
        [0.5]
    """
    logits, classes = _read_batch(logits, labels, where)
    return _generalize(_cross_entropy(logits, classes), q, classes.size)


def relative_difficulty(biased_losses: ArrayLike, debiased_losses: ArrayLike) -> jax.Array:
    """Computes LfF's weight W = b / (b + d + 1e-8), which is high where the shortcut fails.

    Args:
        biased_losses: [N], b, the losses of the model that learns the shortcut.
        debiased_losses: [N], d, the losses of the main model.

    Returns:
        [N], the weights, without gradient.

    References:
        LfF, https://arxiv.org/abs/2007.02561.

    Examples:
        >>> relative_difficulty([3.0, 0.0], [1.0, 1.0]).tolist()
        [0.75, 0.0]
    """
    b = as_float("biased_losses", biased_losses, ["N"])
    d = as_float("debiased_losses", debiased_losses, b.shape)
    return jax.lax.stop_gradient(b / (b + d + 1e-8))


def did_init(labels: ArrayLike) -> DidState:
    """Creates the first state of `did_update`.

    Args:
        labels: [M], the integer classes of the whole training set.

    Returns:
        A `DidState` in which no example has been visited.
    """
    labels = as_integers("labels", labels)
    narrow = labels.astype(jnp.int32)
    fits = require(narrow == labels, "labels must fit in 32 bits. Number the classes from 0.")
    return DidState(
        jnp.full((len(labels), 2), _UNVISITED, jnp.float32), jnp.where(fits, narrow, -1)
    )


def _own_rows(
    state: DidState, indices: ArrayLike, classes: Indices, where: ArrayLike | None
) -> Indices:
    """The examples' rows in the state. A row of another class counts as out of range."""
    size, num_rows = len(classes.values), len(state.table)
    rows = as_indices("indices", indices, size, num_rows, "the training set's size", where)
    belongs = rows.in_range & ((state.labels[rows.values] == classes.values) | ~rows.mask)
    require(belongs, "labels differ from those that did_init was given for these indices.")
    return rows._replace(in_range=belongs)


def _update_table(
    table: jax.Array, rows: Indices, losses: jax.Array, decay: float, axis_name: AxisName
) -> jax.Array:
    # A write beyond the table's end is dropped.
    visited = jnp.where(rows.mask & rows.in_range, rows.values, len(table))
    current = jax.lax.stop_gradient(losses)
    if axis_name is not None:
        visited, current = gather(visited[:, None], axis_name)[:, 0], gather(current, axis_name)
    previous = table[visited]
    updated = jnp.where(previous == _UNVISITED, current, decay * previous + (1 - decay) * current)
    # A batch may hold an example twice. Which write of a `set` wins is undefined, so take the max.
    return table.at[visited].set(_UNVISITED).at[visited].max(updated.astype(table.dtype))


def did_update(
    state: DidState,
    logits: ArrayLike,
    destroyed_logits: ArrayLike,
    labels: ArrayLike,
    indices: ArrayLike,
    *,
    q: float | None = None,
    decay: float = 0.7,
    auxiliary_losses: ArrayLike | None = None,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> tuple[DidTerms, DidState]:
    """Computes DiD's loss for a batch and updates its state, as the method `lff+did` does.

    The loss is GCE(destroyed) + W * CE(clean), where CE is cross-entropy and W = b / (b + d). b and
    d are the second and the main model's moving cross-entropies for the example, each divided by
    its class's maximum over the training set. If the second model sees the inputs as they are, this
    is LfF. Masked examples leave the state as it is. With `axis_name`, every device keeps the state
    of the global batch.

    Args:
        state: from `did_init`, or from the step before.
        logits: [N, K], of the main model on the inputs.
        destroyed_logits: [N, K], of a second model on the inputs after a `destroy` transform.
        labels: [N], each example's class.
        indices: [N], the examples' rows in the training set. Rows of another class are refused.
        q: GCE's exponent, in (0, 1]. By default 0.7 (K - 1) / 9, up to LfF's 0.7 at ten classes.
            With few classes a higher one teaches the main model the opposite shortcut.
        decay: in [0, 1), the share of the old loss in the moving average.
        auxiliary_losses: [N], for the second model to minimise in place of GCE.

    Returns:
        The batch's `DidTerms`, and the next `DidState`.

    References:
        DiD, https://arxiv.org/abs/2405.15240. The definition is our reconstruction.
        LfF, https://arxiv.org/abs/2007.02561.

    Examples:
        >>> state = did_init([0, 1, 1])
        >>> terms, state = did_update(state, [[0.0, 0.0]], [[0.0, 0.0]], [1], [2], q=1.0)
        >>> round(terms.losses.item(), 4), terms.weights.item()  # 1/2 + log(2) / 2
        (0.8466, 0.5)
    """
    logits, classes = _read_batch(logits, labels, where)
    destroyed_logits = as_float("destroyed_logits", destroyed_logits, logits.shape, where)
    state = DidState(jnp.asarray(state.table), jnp.asarray(state.labels))
    rows = _own_rows(state, indices, classes, where)
    valid = require((decay >= 0) & (decay < 1), f"decay must lie in [0, 1), got {decay}.")

    clean, destroyed = _cross_entropy(logits, classes), _cross_entropy(destroyed_logits, classes)
    table = _update_table(state.table, rows, jnp.stack([destroyed, clean], 1), decay, axis_name)
    class_maxima = jax.ops.segment_max(table, state.labels, classes.size)
    b, d = divide_or_zero(table[rows.values], class_maxima[classes.values]).T
    weights = nan_unless(valid & rows.in_range, jnp.where(rows.mask, relative_difficulty(b, d), 0))
    if auxiliary_losses is None:
        auxiliary_losses = _generalize(destroyed, q, classes.size)
    auxiliary = jnp.where(rows.mask, as_float("auxiliary_losses", auxiliary_losses, clean.shape), 0)
    return DidTerms(auxiliary + weights * clean, weights), DidState(table, state.labels)


def did_loss(
    logits: ArrayLike,
    destroyed_logits: ArrayLike,
    labels: ArrayLike,
    q: float | None = None,
    *,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Computes a stateless approximation of DiD's loss. Prefer `did_update`.

    It is GCE(destroyed) + W * CE(clean), with W the `relative_difficulty` of the two current
    cross-entropies. No built-in method trains on it.

    Args:
        logits: [N, K], of the main model on the inputs.
        destroyed_logits: [N, K], of a second model on the inputs after a `destroy` transform.
        labels: [N], each example's class.
        q: as in `did_update`.

    Returns:
        [N], each example's loss. Their mean trains both models.

    References:
        DiD, https://arxiv.org/abs/2405.15240. The definition is our reconstruction.

    Examples:
        >>> round(did_loss([[0.0, 0.0]], [[0.0, 0.0]], [1], q=1.0).item(), 4)  # 1/2 + log(2) / 2
        0.8466
    """
    logits, classes = _read_batch(logits, labels, where)
    destroyed_logits = as_float("destroyed_logits", destroyed_logits, logits.shape, where)

    clean, destroyed = _cross_entropy(logits, classes), _cross_entropy(destroyed_logits, classes)
    return _generalize(destroyed, q, classes.size) + relative_difficulty(destroyed, clean) * clean
