"""The data that `+guess` gives a method: the same examples, with guessed attributes."""

import dataclasses
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.runs.frozen_data import FrozenData

_CLASSES_THEMSELVES = "classes"


class Guessed(NamedTuple):
    dataset: Dataset  # without any true attribute
    is_rare: np.ndarray  # bool [training examples]
    is_strong: bool
    tails: dict[str, float]  # the evidence along the classes' own direction, and each expert's


def _features(dataset: Dataset, split: Split) -> np.ndarray:
    features = np.asarray(dataset.prepare(split.read(np.arange(len(split)))))  # type: ignore[arg-type]
    return features[:, 0] if features.ndim == 3 else features


def guess_attributes(config: ConfigDict, dataset: Dataset, frozen: FrozenData | None) -> Guessed:
    """The guess reads the features in `frozen`, or else a table's own columns."""
    source, sample, destroyed = dataset, np.zeros(0, int), dict[str, np.ndarray]()
    if frozen:
        source, sample, destroyed = frozen.dataset, frozen.sample, dict(frozen.destroyed)
    first = source.train.take(np.r_[sample, np.setdiff1d(np.arange(len(source.train)), sample)])
    guess = metrics.guess_groups(
        _features(source, first),
        first.labels,
        list(destroyed.values()),
        share=config.guess.share,
        num_classes=dataset.num_classes,
    )
    is_rare = {
        name: np.asarray(guess.is_rare(_features(source, split), split.labels))
        for name, split in (("train", source.train), ("validation", source.validation))
    }
    # Of two classes, the rare examples of one have the other's usual value.
    shares_values = dataset.num_classes == 2 and is_rare["train"].any()

    def guessed(split: Split, rare: np.ndarray) -> Split:
        values = rare != split.labels if shares_values else rare
        return Split(split.inputs, split.labels, values.astype(np.int32))

    train, validation = (guessed(dataset.splits()[name], rare) for name, rare in is_rare.items())
    names = dataset.class_names, ("first guessed value", "second guessed value")
    taught = Dataset(train, validation, validation, *names, dataset.prepare, dataset.fingerprint)
    tails = dict(zip([_CLASSES_THEMSELVES, *destroyed], guess.tails.tolist(), strict=True))
    taught = dataclasses.replace(taught, modality=dataset.modality)
    return Guessed(taught, is_rare["train"], bool(guess.is_strong), tails)
