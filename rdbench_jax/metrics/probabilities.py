"""How good a model's probabilities are: how they rank the examples, and how well calibrated."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import AxisName, Grouping, everywhere, gather, nan_unless
from rdbench_jax._core.checks import (
    as_array,
    as_float,
    as_numbers,
    check_shape,
    group_examples,
    require,
)
from rdbench_jax._core.names import check_positive_class, check_same_order


def _read(
    name: str,
    value: Any,
    labels: ArrayLike,
    attributes: ArrayLike | None,
    num_attributes: int | None,
    where: ArrayLike | None,
    axis_name: AxisName,
    only_order: bool = False,
) -> tuple[jax.Array, Grouping]:
    """Values [N] or [N, K], with zeros in the masked rows. Without attributes, A is 1."""
    check_same_order(value, labels, attributes, where)
    check_shape("labels", as_array(labels), ["N"])
    length = len(as_array(labels))
    values = as_numbers(name, value, [length] if np.ndim(value) < 2 else [length, "K"], where)
    if only_order and isinstance(values, np.ndarray) and not np.can_cast(values.dtype, np.float32):
        # Float32 would tie scores that differ, such as the probabilities of a very sure model.
        ranks = np.unique(values, return_inverse=True)[1].reshape(values.shape)
        values = np.where(np.isnan(values), np.nan, ranks)
    values = as_float(name, values, values.shape)
    if (num_classes := values.shape[1] if values.ndim == 2 else 2) < 2:
        raise ValueError(f"{name} needs a column for each class, or the shape [N] for two classes.")
    if attributes is None:
        attributes, num_attributes = np.zeros(length, np.int32), 1
    sizes = num_classes, num_attributes
    grouping, (classes, _) = group_examples(labels, attributes, *sizes, where, axis_name)
    if values.ndim == 1:
        check_positive_class(classes)
    return _zero_masked(values, grouping.mask), grouping


@jax.jit
def _zero_masked(values: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask, values.T, 0).T


@jax.jit
def _auroc(scores: jax.Array, grouping: Grouping) -> jax.Array:
    """[A]: Mann and Whitney's statistic for each class, averaged over the classes."""
    (num_classes, size), axis_name = grouping.shape, grouping.axis_name
    valid = grouping.valid & everywhere(~jnp.isnan(scores), axis_name)
    # Of two classes, either one's scores give the figure.
    scores = scores.reshape(len(scores), -1)[:, -1:] if num_classes == 2 else scores
    groups, counts = jnp.where(grouping.mask, grouping.groups, -1)[:, None], grouping.counts()
    if axis_name is not None:
        scores, groups = gather(scores, axis_name), gather(groups, axis_name)
    labels, values = jnp.divmod(groups[:, 0], size)
    first = num_classes - scores.shape[1]

    def wins(group: jax.Array) -> jax.Array:
        """How many examples of its value and another class a group's examples outscore."""
        label, value = jnp.divmod(group, size)
        score, has_value = scores[:, label - first], (values == value) & (labels >= 0)
        # NaN sorts after every score, so it stands in for the examples that are no rivals.
        rivals = jnp.sort(jnp.where(has_value & (labels != label), score, jnp.nan))
        below, through = (jnp.searchsorted(rivals, score, side) for side in ("left", "right"))
        return jnp.sum((below + through) / 2, where=has_value & (labels == label))

    pairs = counts[first:].astype(float) * (counts.sum(axis=0) - counts[first:])
    each = jax.lax.map(wins, jnp.arange(first * size, num_classes * size)).reshape(-1, size)
    each /= jnp.maximum(pairs, 1)
    return nan_unless(valid, each.sum(axis=0) / jnp.sum(pairs > 0, axis=0))


def auroc(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """Computes the area under the ROC curve.

    It is the chance that an example of a class has a higher score for that class than an example of
    another, where a tie counts as half. With more than two classes it is the mean over those that
    have examples, each against the rest.

    Args:
        scores: [N, K] probabilities or their logarithms. For two classes, it may be any scores [N]
            that are higher for class 1. For words, name that class: `labels == word`.
        labels: [N], each example's class.

    Returns:
        A scalar; NaN unless two classes have examples.

    Examples:
        >>> float(auroc([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1]))
        0.75
    """
    examples = _read("scores", scores, labels, None, None, where, axis_name, only_order=True)
    return _auroc(*examples)[0]


def auroc_by_attribute(
    scores: ArrayLike,
    labels: ArrayLike,
    attributes: ArrayLike,
    *,
    num_attributes: int | None = None,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """Computes `auroc` among the examples of each attribute value.

    A group has only one class, so it has no AUROC of its own.

    Args:
        scores: as for `auroc`.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.

    Returns:
        [A]; NaN for a value that doesn't occur with two classes.

    Examples:
        >>> auroc_by_attribute([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1], [0, 1, 0, 1]).tolist()
        [1.0, 1.0]
    """
    examples = _read(
        "scores", scores, labels, attributes, num_attributes, where, axis_name, only_order=True
    )
    return _auroc(*examples)


@functools.partial(jax.jit, static_argnames=("num_bins", "by_group"))
def _calibration(
    probabilities: jax.Array, grouping: Grouping, valid: jax.Array, num_bins: int, by_group: bool
) -> jax.Array:
    confidence = probabilities.max(axis=1)
    hits = probabilities.argmax(axis=1) == grouping.groups // grouping.shape[1]
    bins = jnp.clip(jnp.ceil(confidence * num_bins).astype(int) - 1, 0, num_bins - 1)
    excess = grouping.sum(jax.nn.one_hot(bins, num_bins) * (confidence - hits)[:, None])
    counts = grouping.counts()
    if not by_group:
        excess, counts = excess.sum(axis=(0, 1)), counts.sum()
    valid = grouping.valid & everywhere(valid, grouping.axis_name)
    return nan_unless(valid, jnp.abs(excess).sum(axis=-1) / counts)


def _checked_calibration(
    probabilities: jax.Array, grouping: Grouping, num_bins: int, by_group: bool
) -> jax.Array:
    if not (isinstance(num_bins, int | np.integer) and num_bins >= 1):
        raise ValueError(f"num_bins must be a positive integer, static under jit; got {num_bins}.")
    probabilities, are_sound = _as_distributions(probabilities, grouping.mask)
    valid = require(
        are_sound, "probabilities must lie in [0, 1] and add up to 1. Apply a softmax to logits."
    )
    return _calibration(probabilities, grouping, valid, num_bins, by_group)


@jax.jit
def _as_distributions(probabilities: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    if probabilities.ndim == 1:
        probabilities = jnp.stack([1 - probabilities, probabilities], axis=1)
    # Loose enough for a softmax in bfloat16.
    is_sound = (probabilities >= 0).all(axis=1) & (jnp.abs(probabilities.sum(axis=1) - 1) < 0.02)
    return probabilities, jnp.all(is_sound | ~mask)


def calibration_error(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """Computes the expected calibration error: how far confidence is from accuracy.

    An example's confidence is its highest probability. The examples are sorted into bins by it, and
    the figure is the distance between a bin's mean confidence and its accuracy, averaged with the
    bins' sizes as weights. Chance alone raises it where there are few examples.

    Args:
        probabilities: [N, K]; for two classes, it may be those of class 1, [N].
        labels: [N], each example's class.
        num_bins: how many bins of equal width divide (0, 1]. Each includes its upper edge.

    Returns:
        A scalar between 0 and 1.

    References:
        On Calibration of Modern Neural Networks, https://arxiv.org/abs/1706.04599.

    Examples:
        >>> float(calibration_error([0.75, 0.75], [0, 1]))
        0.25
    """
    examples = _read("probabilities", probabilities, labels, None, None, where, axis_name)
    return _checked_calibration(*examples, num_bins, by_group=False)


def group_calibration_error(
    probabilities: ArrayLike,
    labels: ArrayLike,
    attributes: ArrayLike,
    *,
    num_attributes: int | None = None,
    num_bins: int = 15,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """Computes `calibration_error` among the examples of each group.

    It shows where a model is confidently wrong. A group has only one class, so even a model whose
    probabilities are exactly right needn't reach 0 in it.

    Args:
        probabilities: as for `calibration_error`.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.
        num_bins: as for `calibration_error`.

    Returns:
        [K, A]; NaN for an empty group.

    Examples:
        >>> group_calibration_error([0.75, 0.75], [0, 1], [0, 0]).tolist()
        [[0.75], [0.25]]
    """
    examples = _read(
        "probabilities", probabilities, labels, attributes, num_attributes, where, axis_name
    )
    return _checked_calibration(*examples, num_bins, by_group=True)
