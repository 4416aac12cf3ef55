"""Accuracy by group, and its summaries."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbench_jax._arrays import (
    AxisName,
    as_array,
    as_indices,
    as_integers,
    as_mask,
    everywhere,
    group_examples,
    nan_unless,
    number_words,
    require,
    total,
)
from rdbench_jax.metrics._display import table_of_arrays
from rdbench_jax.metrics._intervals import (
    Estimate,
    pooled_estimate,
    weighted_estimate,
    worst_estimate,
)

_ANY_CLASS = 2**31 - 1


class GroupAccuracy(NamedTuple):
    """Tallies by group. Empty groups are left out of every summary.

    Tallies of separate batches add up: `jax.tree.map(jnp.add, first, second)`.

    Attributes:
        correct: [K, A], or [G] from `accuracy_by_membership`. NaN after a bad traced index.
        counts: integers of the same shape.
    """

    correct: jax.Array
    counts: jax.Array

    def by_group(self) -> Estimate:
        """Each group's accuracy; NaN for an empty group."""
        return pooled_estimate(self.correct, self.counts)

    def mean(self, groups: ArrayLike | None = None) -> Estimate:
        """The accuracy over all examples, or over those of the groups that a mask selects."""
        if groups is None:
            return pooled_estimate(self.correct.sum(), self.counts.sum())
        chosen = self._one_per_group("groups", groups)
        if chosen.dtype != bool:
            raise ValueError(f"groups must be a boolean mask, got {chosen.dtype}.")
        return pooled_estimate(jnp.sum(self.correct * chosen), jnp.sum(self.counts * chosen))

    def balanced(self) -> Estimate:
        """The mean of the groups' accuracies."""
        return self.weighted(jnp.ones(self.counts.shape))

    def weighted(self, weights: ArrayLike) -> Estimate:
        """A weighted mean of the groups' accuracies; train-weighted, given the training counts."""
        weights = self._one_per_group("weights", weights).astype(float)
        valid = require(weights >= 0, "weights must not be negative.")
        return weighted_estimate(self.correct, self.counts, nan_unless(valid, weights))

    def worst_group(self) -> Estimate:
        """The lowest accuracy of any group."""
        return worst_estimate(self.correct, self.counts)

    def worst_class(self) -> Estimate:
        """The lowest accuracy of any class."""
        if self.counts.ndim != 2:
            raise ValueError("worst_class needs the [K, A] tallies of group_accuracy.")
        return worst_estimate(self.correct.sum(axis=1), self.counts.sum(axis=1))

    def _repr_html_(self) -> str:
        accuracy, low, high = self.by_group()
        columns = {"Examples": self.counts, "Accuracy": accuracy, "95% from": low, "to": high}
        return table_of_arrays(columns, getattr(self, "names", ()))

    def _one_per_group(self, name: str, value: ArrayLike) -> jax.Array:
        array = jnp.asarray(value)
        if array.shape != self.counts.shape:
            raise ValueError(f"{name} must have shape {self.counts.shape}, got {array.shape}.")
        return array


class _NamedAccuracy(GroupAccuracy):
    """Remembers the words that the labels were, for display."""

    names: tuple[tuple[str, ...], ...] = ()


def _number_classes(
    predictions: ArrayLike, labels: ArrayLike, where: ArrayLike | None, num_classes: int | None
) -> tuple[Any, Any, tuple[str, ...]]:
    """Predictions and labels under one numbering, and the labels' words if they are words."""
    actual = number_words("labels", labels, where, num_classes)
    predicted = number_words("predictions", predictions, where, num_classes, actual.names)
    if bool(actual.names) != bool(predicted.names):
        raise ValueError("predictions and labels must both be words, or both be integers.")
    return predicted.codes, actual.codes, actual.names


def _hits(predictions: ArrayLike, labels: Any) -> jax.Array:
    name = "predictions (classes, such as the argmax of logits)"
    return jnp.asarray(as_integers(name, predictions, len(labels)) == labels)


def group_accuracy(
    predictions: ArrayLike,
    labels: ArrayLike,
    attributes: ArrayLike,
    *,
    num_classes: int | None = None,
    num_attributes: int | None = None,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> GroupAccuracy:
    """Tallies predicted classes [N] by (class, attribute value).

    >>> tally = group_accuracy([0, 0, 1, 0], [0, 0, 1, 1], [0, 1, 1, 1])
    >>> float(tally.mean().value), float(tally.worst_group().value)
    (0.75, 0.5)
    """
    predictions, labels, classes = _number_classes(predictions, labels, where, num_classes)
    attributes, values = number_words("attributes", attributes, where, num_attributes)
    grouping = group_examples(labels, attributes, num_classes, num_attributes, where, axis_name)
    hits = _hits(predictions, as_array(labels))
    # Predictions may name a class that these labels lack, unless the number of classes is given.
    mask = as_mask(where, len(hits))
    size = _ANY_CLASS if num_classes is None else num_classes
    predicted = as_indices("predictions", predictions, mask, size, "num_classes")
    valid = grouping.valid & everywhere(predicted.in_range, axis_name)
    correct = grouping.sum(hits.astype(jnp.int32)).astype(float)
    tally = GroupAccuracy(nan_unless(valid, correct), grouping.counts())
    if not (classes or values):
        return tally
    named = _NamedAccuracy(*tally)
    named.names = (classes, values)
    return named


def worst_group_accuracy(
    predictions: ArrayLike,
    labels: ArrayLike,
    attributes: ArrayLike,
    *,
    num_classes: int | None = None,
    num_attributes: int | None = None,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """The lowest accuracy of any (class, attribute value) group that has examples.

    >>> float(worst_group_accuracy([0, 0, 1, 0], [0, 0, 1, 1], [0, 1, 1, 1]))
    0.5
    """
    tally = group_accuracy(
        predictions,
        labels,
        attributes,
        num_classes=num_classes,
        num_attributes=num_attributes,
        where=where,
        axis_name=axis_name,
    )
    return tally.worst_group().value


def accuracy_by_membership(
    predictions: ArrayLike,
    labels: ArrayLike,
    membership: ArrayLike,
    *,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> GroupAccuracy:
    """Tallies groups that may overlap, given as a boolean matrix [N, G].

    Use `by_group` and `worst_group` of the result. Its means count an example once for each of
    its groups, and their intervals assume that groups share no examples.

    >>> tally = accuracy_by_membership([1, 0], [1, 1], [[True, True], [False, True]])
    >>> tally.by_group().value.tolist()
    [1.0, 0.5]
    """
    predictions, labels, _ = _number_classes(predictions, labels, where, None)
    hits = _hits(predictions, as_integers("labels", labels))
    members = as_array(membership)
    if members.ndim != 2 or len(members) != len(hits) or members.dtype != bool:
        raise ValueError(
            f"membership must be boolean [{len(hits)}, G], got {members.dtype} {members.shape}."
        )
    mask = as_mask(where, len(hits))
    actual = as_indices("labels", labels, mask, _ANY_CLASS, "num_classes")
    predicted = as_indices("predictions", predictions, mask, _ANY_CLASS, "num_classes")
    valid = everywhere(actual.in_range & predicted.in_range, axis_name)
    members = jnp.asarray(members) & mask[:, None]
    correct, counts = total(((members & hits[:, None]).sum(0), members.sum(0)), axis_name)
    return GroupAccuracy(nan_unless(valid, correct.astype(float)), counts)
