"""The accuracy figures that results hold for one set of predictions."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.training.step import KINDS

Figures = dict[str, float | None]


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


def score(predictions: np.ndarray, split: Split, dataset: Dataset) -> Scores:
    tally = tally_by_group(predictions == split.labels, split, dataset)
    pooled = for_pooling(tally, split)
    estimates = {
        "accuracy": pooled.mean(),
        "balanced_accuracy": pooled.balanced(),
        "train_weighted_accuracy": pooled.weighted(dataset.counts(dataset.train)),
        "worst_group_accuracy": tally.worst_group(),
        "worst_class_accuracy": pooled.worst_class(),
    }
    for name, kind in KINDS.items():
        estimates[f"{name}_accuracy"] = pooled.mean(dataset.group_kinds == kind)

    by_group = np.stack(jax.device_get(tally.by_group()), axis=-1)
    kind_names = {kind: name for name, kind in KINDS.items()}
    groups = [
        {
            "class": dataset.class_names[y],
            "attribute": dataset.attribute_names[a],
            "kind": kind_names[int(dataset.group_kinds[y, a])],
            "count": int(count),
            "accuracy": figure(by_group[y, a, 0]),
            "interval": interval(metrics.Estimate(*by_group[y, a])),
        }
        for (y, a), count in np.ndenumerate(tally.counts)
    ]
    return Scores(
        {name: figure(estimate.value) for name, estimate in estimates.items()},
        {name: interval(estimate) for name, estimate in estimates.items()},
        groups,
    )
