"""The accuracy figures that results hold for one set of predictions."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.training.update import KINDS

Figures = dict[str, float | None]

_DEFINED_WITHOUT_ATTRIBUTES = ("accuracy", "worst_class_accuracy")


class Scores(NamedTuple):
    figures: Figures
    intervals: dict[str, list[float] | None]
    groups: list[dict[str, Any]]


def figure(value: Any) -> float | None:
    """A number for JSON, where an undefined one is null."""
    return float(value) if math.isfinite(value) else None


def interval(estimate: metrics.Estimate) -> list[float] | None:
    return [float(estimate.low), float(estimate.high)] if math.isfinite(estimate.value) else None


def tally_by_group(hits: np.ndarray, split: Split, dataset: Dataset) -> metrics.GroupAccuracy:
    correct = metrics.group_counts(split.labels, split.attributes, **dataset.sizes, where=hits)
    return metrics.GroupAccuracy(correct, dataset.counts(split))  # type: ignore[arg-type]


def for_pooling(tally: metrics.GroupAccuracy, split: Split) -> metrics.GroupAccuracy:
    """Copies of an example lie in different groups. Pooled, they mustn't narrow an interval."""
    return metrics.GroupAccuracy(tally.correct / split.copies, tally.counts / split.copies)


def _list_groups(
    tally: metrics.GroupAccuracy, dataset: Dataset, values: Sequence[str], kinds: np.ndarray | None
) -> list[dict[str, Any]]:
    by_group = np.stack(jax.device_get(tally.by_group()), axis=-1)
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


def tally_for_worst_group(
    predictions: np.ndarray, split: Split, dataset: Dataset
) -> metrics.GroupAccuracy:
    """By class and identity where the data has overlapping groups, else by class and value."""
    if split.identities is None:
        return tally_by_group(predictions == split.labels, split, dataset)
    in_class = split.labels[:, None] == np.arange(dataset.num_classes)
    membership = (in_class[:, :, None] & split.identities[:, None]).reshape(len(split), -1)
    tally = metrics.accuracy_by_membership(predictions, split.labels, membership)
    return metrics.GroupAccuracy(*(part.reshape(dataset.num_classes, -1) for part in tally))


def gaps(figures: Figures, dataset: Dataset) -> Figures:
    """The data set's named differences between two of its mixtures' accuracies."""
    differences: Figures = {}
    for name, mixtures in dataset.gaps.items():
        value, baseline = (figures[f"{mixture}_accuracy"] for mixture in mixtures)
        differences[name] = None if value is None or baseline is None else value - baseline
    return differences


def score(predictions: np.ndarray, split: Split, dataset: Dataset) -> Scores:
    tally = tally_by_group(predictions == split.labels, split, dataset)
    pooled = for_pooling(tally, split)
    estimates = {
        "accuracy": pooled.mean(),
        "balanced_accuracy": pooled.balanced(),
        "train_weighted_accuracy": pooled.weighted(dataset.train_counts),
        "worst_group_accuracy": tally.worst_group(),
        "worst_class_accuracy": pooled.worst_class(),
    }
    for name, kind in KINDS.items():
        estimates[f"{name}_accuracy"] = pooled.mean(dataset.group_kinds == kind)
    for name, weights in dataset.mixtures.items():
        estimates[f"{name}_accuracy"] = pooled.weighted(weights)

    groups = _list_groups(tally, dataset, dataset.attribute_names, dataset.group_kinds)
    if dataset.identity_names:
        overlapping = tally_for_worst_group(predictions, split, dataset)
        estimates["worst_group_accuracy"] = overlapping.worst_group()
        groups = _list_groups(overlapping, dataset, dataset.identity_names, None)
    if not dataset.has_attributes:
        undefined = metrics.Estimate(*np.full(3, np.nan))
        estimates |= {
            name: undefined for name in estimates if name not in _DEFINED_WITHOUT_ATTRIBUTES
        }
        groups = _list_groups(tally, dataset, dataset.attribute_names, None)
    return Scores(
        {name: figure(estimate.value) for name, estimate in estimates.items()},
        {name: interval(estimate) for name, estimate in estimates.items()},
        groups,
    )
