"""Turns the arrays of a train and a test split into a data set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rdbench_jax._core.checks import as_numbers, check_shape, is_frame, number_column, number_frame
from rdbench_jax._core.names import check_alike, check_same_order
from rdbench_jax.data.copies import sources, without_shared
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.data.features.file import Column, as_features
from rdbench_jax.data.features.repeats import find_sources
from rdbench_jax.data.splitting import TEST, TRAIN
from rdbench_jax.errors import UserError

Examples = tuple[Any, Any, Any]  # features [N, D], labels [N] and attributes [N]

_SPLITS = ("train", "test")


def _joined_features(train: Any, test: Any) -> np.ndarray:
    first = as_numbers("The train features", train, ["N", "D"])
    second = as_numbers("The test features", test, ["N", first.shape[1]])
    if is_frame(train) and is_frame(test) and list(train.columns) != list(test.columns):
        raise UserError("The train and the test features need the same columns in the same order.")
    if not (len(first) and len(second)):
        raise UserError("The train and the test split both need examples.")
    wide = np.float64 if max(first.dtype.itemsize, second.dtype.itemsize) > 4 else np.float32
    return as_features(np.concatenate([first, second], dtype=wide, casting="same_kind"))


def _joined_column(
    what: str, parts: Sequence[Any], sizes: Sequence[int], is_target: bool
) -> Column:
    """The train and the test split's values, one after the other, under one numbering."""
    if not isinstance(parts, tuple | list) or len(parts) != len(_SPLITS):
        raise UserError(f"Give the {what} as a pair: those of the train and of the test split.")
    train, test = numbered = [
        number_frame(part) if is_frame(part) else number_column(f"The {split} {what}", part)
        for split, part in zip(_SPLITS, parts, strict=True)
    ]
    for split, own, size in zip(_SPLITS, numbered, sizes, strict=True):
        check_shape(f"The {split} {what}", own.codes, [size])
    check_alike(train.names, test.names, "split")
    if len(train.names) < 2:
        raise UserError(f"The train {what} are all {train.names[0]!r}. They need two values.")
    unseen = sorted(set(test.names) - set(train.names))
    if unseen and (is_target or len(unseen) == len(test.names)):
        raise UserError(
            f"The test {what} have {str(unseen[:3])[1:-1]}, which the train {what} lack. Name them "
            "alike, or leave those examples out."
        )
    places = {name: place for place, name in enumerate(sorted({*train.names, *test.names}))}
    codes = [np.array([places[name] for name in own.names])[own.codes] for own in numbered]
    return Column(np.concatenate(codes, dtype=np.int32), tuple(map(str, places)))


def array_dataset(
    train: Examples, test: Examples, cross_targets: Mapping[str, tuple[Any, Any]], notes: list[str]
) -> tuple[Dataset, list[np.ndarray], np.ndarray]:
    """The data set, its train and test features, and a mask of the test examples that it kept."""
    if not all(isinstance(split, tuple | list) and len(split) == 3 for split in (train, test)):
        raise UserError("train and test must each be a tuple (features, labels, attributes).")
    for examples in (train, test):
        check_same_order(*examples)
    features, sizes = _joined_features(train[0], test[0]), (len(train[0]), len(test[0]))
    labels = _joined_column("labels", (train[1], test[1]), sizes, is_target=True)
    attributes = _joined_column("attributes", (train[2], test[2]), sizes, is_target=False)
    others = {
        name: _joined_column(f"labels of {name!r}", pair, sizes, is_target=True)
        for name, pair in cross_targets.items()
    }

    keys = find_sources(features, labels.codes * len(attributes.names) + attributes.codes, notes)
    is_scored = without_shared(np.repeat([TRAIN, TEST], sizes), keys) == TEST

    def split(rows: slice | np.ndarray, copies: np.ndarray | None = None) -> Split:
        other_labels = {name: column.codes[rows] for name, column in others.items()}
        groups = labels.codes[rows], attributes.codes[rows]
        return Split({}, *groups, other_labels=other_labels, sources=copies)

    fitted, scored = split(slice(sizes[0])), split(is_scored, sources(keys[is_scored]))
    # The features are given, so there is nothing to prepare, and nothing is chosen on validation.
    dataset = Dataset(
        fitted, scored, scored, labels.names, attributes.names, lambda rows: rows["features"], ""
    )
    return dataset, [features[: sizes[0]], features[is_scored]], is_scored[sizes[0] :]
