"""The `data` part of results: a data set's group counts, and how biased its training split is."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

import jax
import numpy as np

from rdbench_jax import metrics
from rdbench_jax._platform.compilation import table_jit
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.evaluation.scores import figure

_THRESHOLD = 0.1
_SMOOTHING = 0.5
_NOTEWORTHY = 0.01  # a difference in prevalence


class DataDescription(TypedDict):
    classes: list[str]
    attribute_values: list[str]
    counts: dict[str, list[list[int]]]  # [K, A] of each split
    biased_values: dict[str, str]  # the class that each points to
    threshold: float
    magnitudes: dict[str, float | str | None]
    prevalence: float | None
    smoothed_prevalence: NotRequired[float | None]
    notes: NotRequired[list[str]]
    guessed_groups: NotRequired[bool]  # by a model, so figures by group are by its guesses
    attributes: NotRequired[dict[str, dict[str, Any]]]  # each of several, alone


class _Bias(NamedTuple):
    magnitudes: jax.Array
    prevalence: jax.Array
    smoothed_prevalence: jax.Array
    smoothed_targets: jax.Array


@table_jit
def _bias(counts: np.ndarray) -> _Bias:
    return _Bias(
        metrics.bias_magnitude(counts),
        metrics.bias_prevalence(counts, _THRESHOLD),
        metrics.bias_prevalence(counts, _THRESHOLD, _SMOOTHING),
        metrics.bias_targets(counts, _THRESHOLD, _SMOOTHING),
    )


def _measure(counts: np.ndarray, values: Sequence[str]) -> dict[str, Any]:
    bias = _bias(counts)
    return {
        "magnitudes": {
            name: "inf" if math.isinf(magnitude) else figure(magnitude)
            for name, magnitude in zip(values, bias.magnitudes.tolist(), strict=True)
        },
        "prevalence": float(bias.prevalence),
        "smoothed_prevalence": float(bias.smoothed_prevalence),
    }


def _note_empty_cells(dataset: Dataset) -> list[str]:
    counts = dataset.train_counts
    bias = jax.device_get(_bias(counts))
    fragile = np.isinf(bias.magnitudes) & (bias.smoothed_targets < 0)
    sizes = counts.sum(axis=0) * fragile
    if (share := sizes.sum() / counts.sum()) < _NOTEWORTHY:
        return []
    value = sizes.argmax()
    label = np.argmax(counts.sum(axis=1) * (counts[:, value] == 0))
    return [
        f"{share:.1%} of the training examples count as biased only because of an empty group, "
        f"which makes a magnitude infinite: {dataset.attribute_names[value]!r} never occurs with "
        f"the class {dataset.class_names[label]!r} ({counts[label].sum():,} examples). Don't quote "
        "the prevalence as the sign of a bias."
    ]


def describe_data(dataset: Dataset) -> DataDescription:
    description: dict[str, Any] = {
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
        "smoothed_prevalence": None,
        "notes": [],
        "guessed_groups": dataset.guessed_groups,
    }
    if dataset.has_attributes:
        description |= _measure(dataset.train_counts, dataset.attribute_names)
        description["notes"] = _note_empty_cells(dataset)
    if dataset.factors:
        each = zip(
            dataset.factors.items(), dataset.counts_by_attribute(dataset.train_counts), strict=True
        )
        description["attributes"] = {
            name: _measure(counts, values) for (name, values), counts in each
        }
    return cast(DataDescription, description)
