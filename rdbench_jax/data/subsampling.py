"""Gives a real data set one of RDBench's biases, by leaving training examples out.

RDBench defines them for ten classes and ten values. Other shapes are our extension.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax._platform.compilation import table_jit
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.errors import ImpossibleBias, UserError, unknown

NATURAL = "natural"

_EVERY_VALUE, _LOW_MAGNITUDE = -1, 0.0  # of data.num_biased and data.correlation
_LARGEST = "largest"  # of data.bias_direction
_RDBENCH_SIZE = 10
_SUBSAMPLING_STREAM = 4

_Design = tuple[np.ndarray, np.ndarray]

_bias_magnitude = table_jit(metrics.bias_magnitude)


def settings(bias: str) -> dict[str, Any]:
    if bias == NATURAL:
        return {}
    if bias not in metrics.RDBENCH_BIASES:
        raise unknown("bias", bias, [NATURAL, *metrics.RDBENCH_BIASES])
    num_biased, correlation = metrics.RDBENCH_BIASES[bias]
    return {
        "num_biased": Field(
            _EVERY_VALUE if num_biased is None else num_biased,
            "How many attribute values are made biased; -1 is all of them.",
        ),
        "correlation": Field(
            # With two classes, lmlp's 0.5 would be no bias at all.
            _LOW_MAGNITUDE if bias == "lmlp" else correlation,
            "The share of a biased value's examples that are in its class; 0 is as weak as lmlp.",
            read_if=lambda config: config.data.num_biased != 0,
        ),
        "bias_direction": Field(
            NATURAL,
            "Each attribute leans as it does in the data, or whichever way keeps more examples.",
            ranges.one_of(NATURAL, _LARGEST),
            read_if=lambda config: config.data.num_biased != 0,
        ),
    }


def _low_correlation(num_classes: int) -> float:
    """The c that gives a biased value the magnitude that `lmlp` has with ten classes."""
    from scipy.optimize import brentq

    def magnitude(c: float, k: int) -> float:
        return -math.log(k) - (math.log(c) + (k - 1) * math.log((1 - c) / (k - 1))) / k

    wanted = magnitude(metrics.RDBENCH_BIASES["lmlp"].correlation, _RDBENCH_SIZE)
    return brentq(lambda c: magnitude(c, num_classes) - wanted, 1 / num_classes, 1 - 1e-9)


def _targets(counts: np.ndarray, num_biased: int) -> np.ndarray:
    """The class that each value is to point to, or -1. They follow the data's own leanings."""
    from scipy.optimize import linear_sum_assignment

    num_classes, num_values = counts.shape
    smoothed = counts + 0.5
    lift = np.log(smoothed / smoothed.sum(axis=0) / smoothed.sum(axis=1, keepdims=True))
    turns = np.tile(lift, (math.ceil(num_values / num_classes), 1))
    targets = linear_sum_assignment(turns.T, maximize=True)[1] % num_classes
    weakest_first = np.argsort(_bias_magnitude(smoothed), kind="stable")
    targets[weakest_first[: num_values - num_biased]] = -1
    return targets


def _design(counts: np.ndarray, num_biased: int, correlation: float) -> _Design:
    """P(y, s) and the targets for one attribute. Values without examples stay without."""
    occurs = counts.sum(axis=0) > 0
    num_classes, num_values = len(counts), int(occurs.sum())
    num_biased = num_values if num_biased == _EVERY_VALUE else num_biased
    if not 0 <= num_biased <= num_values:
        raise UserError(f"data.num_biased must be at most the {num_values} values, or -1 for all.")
    targets = np.full(len(occurs), -1)
    targets[occurs] = _targets(counts[:, occurs], num_biased)
    own_class = np.arange(num_classes)[:, None] == targets
    given_value = np.where(own_class, correlation, (1 - correlation) / (num_classes - 1))
    if num_biased == num_values:
        return given_value * occurs / num_values, targets
    # A biased value is as rare as in RDBench, or two values could not have a low prevalence.
    joint = given_value * (targets >= 0) / max(num_values, num_classes, _RDBENCH_SIZE)
    left = 1 / num_classes - joint.sum(axis=1, keepdims=True)
    if left.min() < -1e-9:
        raise UserError(
            "Impossible bias: it breaks the bound sum_a P(y | a) P(a) <= P(y) = "
            f"{1 / num_classes:.3g}. Lower data.num_biased or data.correlation."
        )
    neutral = occurs & (targets < 0)
    return joint + left.clip(0) * neutral / neutral.sum(), targets


def _joint(designs: Sequence[_Design]) -> np.ndarray:
    """P(y, s) of several attributes, which are independent given the class."""
    joint = designs[0][0]
    for other, _ in designs[1:]:
        given_class = other / other.sum(axis=1, keepdims=True).clip(1e-300)
        joint = (joint[:, :, None] * given_class[:, None]).reshape(len(joint), -1)
    return joint


def _capacity(counts: np.ndarray, joint: np.ndarray) -> float:
    """The size of the largest sample with this distribution."""
    return np.min(counts[joint > 0] / joint[joint > 0])


def _largest(dataset: Dataset, designs: Sequence[_Design]) -> tuple[list[_Design], list[str]]:
    """The designs, each reversed if that keeps more examples; and the names of those that are."""
    if dataset.num_classes != 2:
        raise UserError(
            f"data.bias_direction={_LARGEST} needs two classes, and this data has "
            f"{dataset.num_classes}. Leave it out."
        )

    def turned(reversals: Sequence[bool]) -> list[_Design]:
        return [
            (joint[::-1], np.where(targets < 0, -1, 1 - targets)) if reverse else (joint, targets)
            for (joint, targets), reverse in zip(designs, reversals, strict=True)
        ]

    # A tie goes to the first, which reverses nothing.
    best = max(
        itertools.product((False, True), repeat=len(designs)),
        key=lambda reversals: round(_capacity(dataset.train_counts, _joint(turned(reversals)))),
    )
    return turned(best), list(itertools.compress(dataset.factors or ["the attribute"], best))


def _largest_sample(dataset: Dataset, split: Split, joint: np.ndarray, seed: int) -> np.ndarray:
    """The rows of a random sample whose groups have the shares `joint` [K, A]."""
    quotas = np.round(joint * _capacity(dataset.counts(split), joint)).astype(int).ravel()
    groups = split.labels * dataset.num_attributes + split.attributes
    order = np.random.default_rng([seed, _SUBSAMPLING_STREAM]).permutation(len(split))
    return np.sort(np.concatenate([order[groups[order] == g][:n] for g, n in enumerate(quotas)]))


def with_biased_validation(dataset: Dataset) -> Dataset:
    """As much of the validation split as has the training split's shares. No seed changes it."""
    shares = dataset.train_counts * (dataset.counts(dataset.validation) > 0)
    rows = _largest_sample(dataset, dataset.validation, shares / shares.sum(), seed=0)
    thinned = dataset.validation.take(rows)
    return dataclasses.replace(dataset, validation=thinned, debiased_validation=False)


def subsample(dataset: Dataset, config: ConfigDict) -> Dataset:
    """The largest training split with the config's bias. The held-out splits stay whole."""
    if not dataset.has_attributes:
        raise ImpossibleBias(
            f"bias={config.bias} is impossible on {config.data.name}, which has no attribute "
            "labels. Leave bias= out."
        )
    if np.count_nonzero(dataset.train_counts.sum(axis=0)) < 2:
        raise ImpossibleBias(
            f"bias={config.bias} is impossible on this data, whose training examples all have the "
            "same attribute value. Leave bias= out."
        )
    num_classes, num_biased = dataset.num_classes, config.data.num_biased
    correlation = config.data.correlation or _low_correlation(num_classes)
    if num_biased and not 1 / num_classes <= correlation <= 1:
        raise UserError(
            f"Impossible bias: data.correlation must be from {1 / num_classes:.3g} to 1."
        )
    counts = dataset.train_counts
    natural = counts if dataset.natural_counts is None else dataset.natural_counts
    designs = [_design(c, num_biased, correlation) for c in dataset.counts_by_attribute(natural)]
    reversed_names: list[str] = []
    if num_biased and config.data.bias_direction == _LARGEST:
        designs, reversed_names = _largest(dataset, designs)
    joint, targets = _joint(designs), designs[0][1]

    if len(lacking := np.argwhere((joint > 0) & (counts == 0))):
        y, a = lacking[0]
        raise ImpossibleBias(
            f"bias={config.bias} is impossible on this data: it needs training examples of "
            f"{dataset.class_names[y]!r} with {dataset.attribute_names[a]!r}, and there are none. "
            "Leave bias= out."
        )
    train = dataset.train
    rows = _largest_sample(dataset, train, joint, config.seed)
    strength = f" at {correlation:.3g}" if num_biased else ""
    if reversed_names:
        strength += f", against the natural leaning of {' and '.join(reversed_names)}"
    return dataclasses.replace(
        dataset,
        # A frozen run reads a photograph only if its features aren't cached.
        train=train.take(
            rows, lazily=dataset.modality == "image" and config.get("scale") == "frozen"
        ),
        task=f"{dataset.task}; {len(rows):,} of {len(train):,} training examples kept{strength}",
        designed_targets=targets if len(designs) == 1 else None,
    )
