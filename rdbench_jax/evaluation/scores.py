"""The accuracy figures that results hold for one set of predictions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rdbench_jax import metrics
from rdbench_jax._platform.compilation import table_jit
from rdbench_jax.data.dataset import KINDS, Dataset, Split
from rdbench_jax.evaluation.shortcut_gap import gap_estimate
from rdbench_jax.metrics import intervals
from rdbench_jax.metrics.copies import Copies

Figures = dict[str, float | None]

Intervals = dict[str, list[float] | None]
Group = dict[str, Any]  # its class, attribute, kind, count, accuracy and interval

_pooled = table_jit(intervals.pooled_estimate)
_weighted = table_jit(intervals.weighted_estimate)
_worst = table_jit(intervals.worst_estimate)


class Scores(NamedTuple):
    figures: Figures
    intervals: Intervals
    groups: list[Group]


class _Tally(NamedTuple):
    correct: np.ndarray
    counts: np.ndarray
    inflation: np.ndarray  # of each group's variance, by copies within it


def figure(value: Any) -> float | None:
    """A number for JSON, where an undefined one is null."""
    return float(value) if math.isfinite(value) else None


def interval(estimate: metrics.Estimate) -> list[float] | None:
    return [float(estimate.low), float(estimate.high)] if math.isfinite(estimate.value) else None


class Outcomes:
    """Which examples of a split were predicted rightly, with summaries that allow for copies.

    Groups are class x attribute value. `labels` puts another target in the place of the class.
    """

    def __init__(
        self, hits: np.ndarray, split: Split, dataset: Dataset, labels: np.ndarray | None = None
    ) -> None:
        self._hits, self._split = np.asarray(hits), split
        self._labels = np.asarray(split.labels if labels is None else labels, np.intp)
        num_classes = dataset.num_classes if labels is None else int(labels.max()) + 1
        self._shape = (num_classes, dataset.num_attributes)
        self._groups = np.ravel_multi_index((self._labels, split.attributes), self._shape)
        self._identities = split.identities if labels is None and dataset.identity_names else None
        self._copies = Copies(self._hits, split.sources, split.copies)
        self._by_group = self._tally(np.arange(len(split)), self._groups, self._shape)

    def mean(self, groups: np.ndarray | None = None) -> metrics.Estimate:
        """Over all examples, or over those of the groups that a mask [K, A] selects."""
        chosen = np.ones(self._shape, bool) if groups is None else groups
        rows = np.flatnonzero(self._flat(chosen)[self._groups])
        return _pooled(*self._tally(rows, np.zeros_like(rows), ()))

    def balanced(self) -> metrics.Estimate:
        return self.weighted(np.ones(self._shape))

    def weighted(self, weights: np.ndarray) -> metrics.Estimate:
        weights = self._flat(weights).astype(float)
        if (weights < 0).any():
            raise ValueError("weights must not be negative.")
        correct, counts, inflation = (part.ravel() for part in self._by_group)
        jointly = self._copies.across_groups(self._groups, weights)
        return _weighted(correct, counts, weights, inflation, jointly)

    def worst_class(self) -> metrics.Estimate:
        rows = np.arange(len(self._labels))
        return _worst(*self._tally(rows, self._labels, self._shape[:1]))

    def worst_group(self) -> metrics.Estimate:
        return _worst(*self.listed_groups)

    def largest_gap(self) -> metrics.Estimate:
        return gap_estimate(*self.listed_groups)

    @functools.cached_property
    def listed_groups(self) -> _Tally:
        """By class and identity where the data has overlapping groups, else by class and value."""
        if self._identities is None:
            return self._by_group
        rows, identities = np.nonzero(self._identities)
        shape = (self._shape[0], self._identities.shape[1])
        return self._tally(rows, self._labels[rows] * shape[1] + identities, shape)

    def _flat(self, table: np.ndarray) -> np.ndarray:
        if np.shape(table) != self._shape:
            raise ValueError(f"Expected a table of shape {self._shape}, got {np.shape(table)}.")
        return np.ravel(table)

    def _tally(self, rows: np.ndarray, groups: np.ndarray, shape: tuple[int, ...]) -> _Tally:
        size = math.prod(shape)
        correct = np.bincount(groups, self._hits[rows], size).astype(float)
        counts = np.bincount(groups, minlength=size).astype(float)
        inflation = self._copies.within_groups(rows, groups, size)
        return _Tally(*(part.reshape(shape) for part in (correct, counts, inflation)))


def _list_groups(
    tally: _Tally, dataset: Dataset, values: Sequence[str], kinds: np.ndarray | None
) -> list[dict[str, Any]]:
    by_group = np.stack(jax.device_get(_pooled(*tally)), axis=-1)
    kind_names = {kind: name for name, kind in KINDS.items()}
    return [
        {
            "class": dataset.class_names[y],
            "attribute": values[a],
            "kind": None if kinds is None else kind_names[int(kinds[y, a])],
            "count": int(count),
            "accuracy": figure(by_group[y, a, 0]),
            "interval": interval(metrics.Estimate(*by_group[y, a])),
        }
        for (y, a), count in np.ndenumerate(tally.counts)
    ]


def gaps(figures: Figures, dataset: Dataset) -> Figures:
    """The data set's named differences between two of its mixtures' accuracies."""
    differences: Figures = {}
    for name, mixtures in dataset.gaps.items():
        value, baseline = (figures[f"{mixture}_accuracy"] for mixture in mixtures)
        differences[name] = None if value is None or baseline is None else value - baseline
    return differences


class Summary(NamedTuple):
    title: str
    estimate: Callable[[Outcomes, Dataset], metrics.Estimate]
    needs_attributes: bool = True


def _of_kind(kind: int) -> Callable[[Outcomes, Dataset], metrics.Estimate]:
    return lambda outcomes, dataset: outcomes.mean(dataset.group_kinds == kind)


# The figures of every head. One that is added here is logged, stored, printed and reported.
SUMMARIES = {
    "accuracy": Summary("All examples", lambda outcomes, _: outcomes.mean(), False),
    "balanced_accuracy": Summary("Group-balanced mean", lambda outcomes, _: outcomes.balanced()),
    "train_weighted_accuracy": Summary(
        "Train-weighted mean", lambda outcomes, dataset: outcomes.weighted(dataset.train_counts)
    ),
    **{f"{name}_accuracy": Summary(name.title(), _of_kind(kind)) for name, kind in KINDS.items()},
    "worst_class_accuracy": Summary(
        "Worst class", lambda outcomes, _: outcomes.worst_class(), False
    ),
    "worst_group_accuracy": Summary("Worst group", lambda outcomes, _: outcomes.worst_group()),
}


def score(predictions: np.ndarray, split: Split, dataset: Dataset) -> Scores:
    outcomes, undefined = Outcomes(predictions == split.labels, split, dataset), np.full(3, np.nan)
    estimates = {
        name: summary.estimate(outcomes, dataset)
        if dataset.has_attributes or not summary.needs_attributes
        else metrics.Estimate(*undefined)
        for name, summary in SUMMARIES.items()
    }
    for name, weights in dataset.mixtures.items():
        estimates[f"{name}_accuracy"] = outcomes.weighted(weights)

    values = dataset.identity_names or dataset.attribute_names
    has_kinds = dataset.has_attributes and not dataset.identity_names
    groups = _list_groups(
        outcomes.listed_groups, dataset, values, dataset.group_kinds if has_kinds else None
    )
    return Scores(
        {name: figure(estimate.value) for name, estimate in estimates.items()},
        {name: interval(estimate) for name, estimate in estimates.items()},
        groups,
    )
