"""The `data` part of results: a data set's group counts, and how biased its training split is."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.training.scores import figure

_THRESHOLD = 0.1


def _measure(counts: np.ndarray, values: Sequence[str]) -> dict[str, Any]:
    magnitudes = metrics.bias_magnitude(counts).tolist()
    return {
        "magnitudes": {
            name: "inf" if math.isinf(magnitude) else figure(magnitude)
            for name, magnitude in zip(values, magnitudes, strict=True)
        },
        "prevalence": float(metrics.bias_prevalence(counts, _THRESHOLD)),
    }


def describe_data(dataset: Dataset) -> dict[str, Any]:
    description = {
        "classes": list(dataset.class_names),
        "attribute_values": list(dataset.attribute_names),
        "counts": {name: dataset.counts(s).tolist() for name, s in dataset.splits().items()},
        "biased_values": {
            name: " or ".join(itertools.compress(dataset.class_names, aligned))
            for name, aligned in zip(
                dataset.attribute_names, dataset.group_kinds.T == metrics.ALIGNED, strict=True
            )
            if aligned.any()
        },
        "threshold": _THRESHOLD,
        "magnitudes": dict.fromkeys(dataset.attribute_names),
        "prevalence": None,
    }
    if dataset.has_attributes:
        description |= _measure(dataset.train_counts, dataset.attribute_names)
    if dataset.factors:
        each = zip(
            dataset.factors.items(), dataset.counts_by_attribute(dataset.train_counts), strict=True
        )
        description["attributes"] = {
            name: _measure(counts, values) for (name, values), counts in each
        }
    return description
