"""Accuracy by group, and its summaries."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import AxisName, divide_or_zero, everywhere, nan_unless, total
from rdbench_jax._core.checks import (
    as_array,
    as_indices,
    as_integers,
    as_mask,
    check_shape,
    check_type,
    group_examples,
    is_concrete,
    is_frame,
    number_labels,
    number_words,
    require,
    unwrappable,
    whole_numbers,
    without_masked,
)
from rdbench_jax._core.names import (
    SIGNS,
    Names,
    check_same_order,
    check_same_start,
    check_spelling,
)
from rdbench_jax.metrics import plots
from rdbench_jax.metrics.display import Rows, rows_by_group
from rdbench_jax.metrics.group_tables import GroupTable, in_order_of, names_of, with_names
from rdbench_jax.metrics.intervals import (
    Estimate,
    pooled_estimate,
    weighted_estimate,
    worst_estimate,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ANY_CLASS = 2**31 - 1


class _Tallies(NamedTuple):
    correct: jax.Array
    counts: jax.Array


class GroupAccuracy(GroupTable, _Tallies):
    """The numbers of examples and of correct predictions in each group.

    Its methods give accuracies, each as an `Estimate` with a 95% interval. They leave out empty
    groups. It prints as a table of the groups' accuracies, which `to_frame` and `plot` give too.

    Tallies of separate batches add up: `jax.tree.map(jnp.add, first, second)`. That raises if their
    groups differ in number or in words, so give every batch the same `num_classes` and
    `num_attributes`. float32 counts exactly up to 2**24 examples in a group; beyond that, add them
    in NumPy's float64.

    Attributes:
        correct: [K, A], or [G] from `accuracy_by_membership`. NaN after a bad traced index.
        counts: integers of the same shape.
    """

    # For each group, how many groups its average member is in. See `accuracy_by_membership`.
    _overlaps: jax.Array | None = None
    _memberships: Names = ()  # the columns' names, where those groups came from a data frame

    def by_group(self) -> Estimate:
        """Each group's accuracy; NaN for an empty group."""
        estimate = pooled_estimate(*self._as_floats())
        estimate._names, estimate._counts = self._group_names(), self.counts
        return estimate

    def mean(self, groups: ArrayLike | None = None) -> Estimate:
        """The accuracy over all examples, or over those of some groups.

        Args:
            groups: a boolean mask with the shape of `counts`, true for the groups to include.

        Returns:
            A scalar `Estimate`.
        """
        correct, counts = self._as_floats()
        if groups is not None:
            chosen = self._one_per_group("groups", groups)
            check_type("groups", chosen, bool)
            correct, counts = correct * chosen, counts * chosen
        return pooled_estimate(correct.sum(), counts.sum(), self._inflation(counts, counts))

    def balanced(self) -> Estimate:
        """The mean of the groups' accuracies."""
        return self.weighted(jnp.ones(np.shape(self.counts)))

    def weighted(self, weights: ArrayLike) -> Estimate:
        """A weighted mean of the groups' accuracies.

        Args:
            weights: not negative, with the shape of `counts`. The training set's group counts give
                the train-weighted accuracy.

        Returns:
            A scalar `Estimate`.
        """
        weights = self._one_per_group("weights", weights).astype(float)
        checked = nan_unless(require(weights >= 0, "weights must not be negative."), weights)
        correct, counts = self._as_floats()
        return weighted_estimate(correct, counts, checked, 1.0, self._inflation(checked, counts))

    def worst_group(self) -> Estimate:
        """The lowest accuracy of any group."""
        return worst_estimate(*self._as_floats())

    def worst_class(self) -> Estimate:
        """The lowest accuracy of any class."""
        correct, counts = self._as_floats()
        check_shape("counts", counts, ["K", "A"], "worst_class needs those of group_accuracy.")
        return worst_estimate(correct.sum(axis=1), counts.sum(axis=1))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws each group's accuracy with its interval, on `ax` or else in a new figure."""
        return plots.estimates(ax, self._rows(), "accuracy", "Accuracy", limits=(0, 1))

    def _rows(self) -> Rows:
        accuracy, low, high = self.by_group()
        columns = {"examples": self.counts, "accuracy": accuracy, "low": low, "high": high}
        return rows_by_group(columns, self._group_names(), self.counts)

    def _group_names(self) -> Names:
        return self._memberships or names_of(self)

    def _as_floats(self) -> tuple[jax.Array, jax.Array]:
        """In floats, whose sums don't wrap around."""
        correct, counts = map(as_array, self)
        if is_concrete(correct, counts):
            require(
                ~((np.asarray(counts) < 0) & (np.asarray(correct) >= 0)),
                "counts are negative, as after a sum beyond 2**31. Add tallies in NumPy's float64.",
            )
        return _checked(unwrappable(correct), unwrappable(counts))

    def _inflation(self, weights: jax.Array, counts: jax.Array) -> ArrayLike:
        """An example in m groups adds at most m times the variance of m separate examples."""
        if self._overlaps is None:
            return 1.0
        used = (weights > 0) & (counts > 0)
        variances = divide_or_zero(divide_or_zero(weights, weights.sum()) ** 2, counts)
        overlap = divide_or_zero(jnp.sum(variances * self._overlaps), variances.sum())
        return jnp.maximum(jnp.minimum(overlap, used.sum()), 1)

    def _one_per_group(self, name: str, value: ArrayLike) -> jax.Array:
        array = jnp.asarray(unwrappable(as_array(in_order_of(self, name, value))))
        check_shape(name, array, np.shape(self.counts))
        return array


@jax.jit
def _checked(correct: jax.Array, counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A count that has wrapped around is below its `correct`, and mustn't hide in a sum."""
    correct, counts = correct.astype(float), counts.astype(float)
    return jnp.where((correct >= 0) & (correct <= counts), correct, jnp.nan), counts


def _number_signs(predictions: Any, length: int, where: ArrayLike | None) -> Any:
    """-1 and 1 as 0 and 1. Anything else, such as the 0 of an argmax, is out of range."""
    signs = as_integers("predictions", whole_numbers("predictions", predictions, where), length)
    codes = 2 * (signs == 1) + (signs == -1) - 1
    require(
        (codes >= 0) | ~as_mask(where, length),
        "labels are -1 and 1, so predictions must be too. Of an argmax, pass 2 * argmax - 1.",
    )
    return codes


def _number_classes(
    predictions: ArrayLike, labels: ArrayLike, where: ArrayLike | None, num_classes: int | None
) -> tuple[Any, Any, tuple[Any, ...]]:
    """Predictions and labels under one numbering, and the labels' names if they have any."""
    check_same_order(predictions, labels, where)
    actual = number_labels(labels, where, num_classes)
    if actual.names == SIGNS:
        return _number_signs(predictions, len(actual.codes), where), actual.codes, SIGNS
    predicted = number_words("predictions", predictions, where, None, actual.names)
    if bool(actual.names) != bool(predicted.names):
        raise ValueError("predictions and labels must both be words, or both be integers.")
    if actual.names:
        used = np.unique(predicted.codes[np.asarray(as_mask(where, len(predicted.codes)))])
        check_spelling({predicted.names[code] for code in used}, actual.names)
        if num_classes not in (None, len(predicted.names)):
            raise ValueError(
                f"predictions have {predicted.names[-1]!r}, which is none of the {num_classes} "
                "classes that were announced."
            )
    name = "predictions (classes, such as the argmax of logits)"
    labels = as_integers("labels", actual.codes)
    predictions = as_integers(name, predicted.codes, len(labels))
    mask = as_mask(where, len(labels))
    if num_classes is None and not actual.names and is_concrete(predictions, labels, mask):
        check_same_start(*(np.asarray(codes)[np.asarray(mask)] for codes in (predictions, labels)))
    return predictions, labels, actual.names


def _hits(
    predictions: Any, labels: Any, where: Any, num_classes: int | None, axis_name: AxisName
) -> tuple[jax.Array, jax.Array]:
    """Which predictions are right, and whether all of them and all labels are in range."""
    # Predictions may name a class that these labels lack, unless the number of classes is given.
    size = _ANY_CLASS if num_classes is None else num_classes
    actual = as_indices("labels", labels, len(labels), size, "num_classes", where)
    predicted = as_indices("predictions", predictions, len(labels), size, "num_classes", where)
    valid = everywhere(actual.in_range & predicted.in_range, axis_name)
    return predicted.values == actual.values, valid


def hits_of(predictions: ArrayLike, labels: ArrayLike, where: ArrayLike | None) -> np.ndarray:
    """Which concrete predictions are right, after the checks that `group_accuracy` makes."""
    predictions, labels, _ = _number_classes(predictions, labels, where, None)
    return np.asarray(_hits(predictions, labels, where, None, None)[0])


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
    """Counts the examples and the correct predictions in each group.

    Args:
        predictions: [N], the predicted classes, such as the argmax of logits.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.

    Returns:
        A `GroupAccuracy` of [K, A] tallies, whose methods give the accuracies.

    Examples:
        >>> tally = group_accuracy([0, 0, 1, 0], [0, 0, 1, 1], [0, 1, 1, 1])
        >>> float(tally.mean().value), float(tally.worst_group().value)
        (0.75, 0.5)
    """
    check_same_order(predictions, labels, attributes, where)
    predictions, labels, classes = _number_classes(predictions, labels, where, num_classes)
    sizes = (num_classes, num_attributes)
    grouping, (_, values) = group_examples(labels, attributes, *sizes, where, axis_name)

    hits, valid = _hits(predictions, labels, where, num_classes, axis_name)
    correct = grouping.sum(hits.astype(jnp.int32)).astype(float)
    tally = GroupAccuracy(nan_unless(valid & grouping.valid, correct), grouping.counts())
    return with_names(tally, (classes, values))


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
    """Computes the lowest accuracy of any group that has examples.

    Args:
        predictions: [N], the predicted classes, such as the argmax of logits.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.

    Returns:
        A scalar. `group_accuracy(...).worst_group()` also gives its interval.

    References:
        GroupDRO, https://arxiv.org/abs/1911.08731.

    Examples:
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
    membership: Any,
    *,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> GroupAccuracy:
    """Counts the examples and the correct predictions in groups that may overlap.

    The result's means count an example once for each of its groups, and their intervals allow for
    that. Its two arrays don't record the overlap, though. Once tallies are added, rebuilt or
    passed into or out of `jit`, only `by_group` and `worst_group` keep sound intervals.

    Args:
        predictions: [N], the predicted classes, such as the argmax of logits.
        labels: [N], each example's class.
        membership: boolean [N, G], whether each example belongs to each of G groups. A data
            frame's columns name the groups.

    Returns:
        A `GroupAccuracy` of [G] tallies.

    Examples:
        >>> tally = accuracy_by_membership([1, 0], [1, 1], [[True, True], [False, True]])
        >>> tally.by_group().value.tolist()
        [1.0, 0.5]
    """
    check_same_order(predictions, labels, membership)
    predictions, labels, _ = _number_classes(predictions, labels, where, None)
    members = without_masked(membership, where)
    check_shape("membership", members, [len(labels), "G"])
    check_type("membership", members, bool)

    hits, valid = _hits(predictions, labels, where, None, axis_name)
    mask = as_mask(where, len(labels))
    correct, counts, overlaps = total(_tally_members(members, mask, hits), axis_name)
    tally = GroupAccuracy(nan_unless(valid, correct.astype(float)), counts)
    tally._overlaps = divide_or_zero(overlaps, counts)
    if is_frame(membership):
        tally._memberships = (tuple(map(str, membership.columns)),)
    return tally


@jax.jit
def _tally_members(members: jax.Array, mask: jax.Array, hits: jax.Array) -> tuple[jax.Array, ...]:
    members &= mask[:, None]
    memberships = members.sum(axis=1, keepdims=True, dtype=float)
    return (members & hits[:, None]).sum(0), members.sum(0), (members * memberships).sum(0)
