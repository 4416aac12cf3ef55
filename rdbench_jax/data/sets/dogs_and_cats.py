"""Kaggle's dogs and cats, with Kim et al.'s labels of bright and dark fur.

Kaggle's test set has no labels, so the split is ours.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax.data.dataset import (
    Dataset,
    Source,
    incomplete_data,
    note_unofficial_counts,
    numbered_lines,
)
from rdbench_jax.data.images.photos import Photos, locate, photo_dataset, photo_settings, photos_in
from rdbench_jax.data.splitting import shuffled_ranks
from rdbench_jax.errors import UserError

_TITLE = "Dogs & Cats"
_LAYOUT = """\
  DIR/dogs_and_cats/train/cat.0.jpg ...   from https://www.kaggle.com/c/dogs-vs-cats
  DIR/dogs_and_cats/list_bright.txt       from https://github.com/feidfoe/learning-not-to-learn
  DIR/dogs_and_cats/list_dark.txt"""
_ANIMALS = ("cat", "dog")
_COLOURS = ("bright", "dark")
_OFFICIAL_COUNTS = np.array([[3086, 4748], [5299, 3652]])
_TEST_PER_GROUP, _VALIDATION_PER_GROUP = 600, 200
# A name may have a folder before it, and a spreadsheet's quotes and empty cells around it.
_PADDING = " \t\xa0,;\"'"
_ENTRY = re.compile(r"(?:\.?[/\\])?(?:train[/\\])?((?:cat|dog)\.[0-9]+\.jpg)")


def settings(bias: str) -> dict[str, Any]:
    return {
        "test_per_group": Field(
            _TEST_PER_GROUP, "How many images of each group are for testing.", ranges.POSITIVE
        ),
        "validation_per_group": Field(
            _VALIDATION_PER_GROUP, "How many of each group are for validation.", ranges.POSITIVE
        ),
        **photo_settings(bias),
    }


def _read_list(path: Path) -> set[str]:
    """The file names that a list holds, in lower case."""
    if not path.is_file():
        raise incomplete_data(f"{_TITLE} is incomplete: there is no {path}.", _LAYOUT)
    names = set()
    for number, line in numbered_lines(path):
        if not (cell := line.strip(_PADDING)):
            continue
        if not (entry := _ENTRY.fullmatch(cell.lower())):
            raise UserError(
                f"{path}, line {number}: expected one name such as cat.0.jpg or dog.0.jpg, found "
                f"{cell[:40]!r}. Correct or remove the line, or download the file again."
            )
        names.add(entry[1])
    if not names:
        raise UserError(f"{path} names no image. Download it again.")
    return names


def _list(folder: Path) -> Photos:
    """From the lists alone, and sorted, so that no lost file or line order moves the split."""
    paths = [folder / f"list_{colour}.txt" for colour in _COLOURS]
    bright, dark = map(_read_list, paths)
    if both := bright & dark:
        raise UserError(
            f"{len(both):,} image(s), such as {min(both)}, are in both {paths[0]} and "
            f"{paths[1].name}. Keep each in one list, or download the lists again."
        )
    on_disk = {name.lower(): name for name in photos_in(folder / "train", _TITLE, _LAYOUT)}
    return Photos.of(
        [
            (f"train/{on_disk.get(name, name)}", _ANIMALS.index(name[:3]), int(name in dark))
            for name in sorted(bright | dark)
        ]
    )


def _split(photos: Photos, validation: int, test: int) -> list[Photos]:
    groups = 2 * photos.labels + photos.attributes
    sizes = np.bincount(groups, minlength=4)
    if sizes.min() <= validation + test:
        animal, colour = divmod(int(sizes.argmin()), 2)
        raise UserError(
            f"list_{_COLOURS[colour]}.txt names {sizes.min():,} {_ANIMALS[animal]}(s), which "
            f"leaves none for training after data.test_per_group={test} and "
            f"data.validation_per_group={validation}. Lower those or, if the list is truncated, "
            "download it again."
        )
    # The test images come first, so that they stay the same whatever the validation size.
    ranks = shuffled_ranks(groups)
    is_test, is_train = ranks < test, ranks >= test + validation
    return [photos.take(rows) for rows in (is_train, ~is_train & ~is_test, is_test)]


def load(config: ConfigDict) -> Dataset:
    folder = locate(config, _TITLE, ["dogs_and_cats"], _LAYOUT)
    validation, test = config.data.validation_per_group, config.data.test_per_group
    task = "animal against fur colour"
    if (validation, test) != (_VALIDATION_PER_GROUP, _TEST_PER_GROUP):
        task += f", {validation:,} validation and {test:,} test images a group"
    dataset = photo_dataset(
        config,
        folder,
        _split(_list(folder), validation, test),
        task=task,
        class_names=_ANIMALS,
        attribute_names=_COLOURS,
        debiased_validation=True,
    )
    held_out = [np.full_like(_OFFICIAL_COUNTS, size) for size in (validation, test)]
    official = [_OFFICIAL_COUNTS - validation - test, *held_out]
    note_unofficial_counts(dataset, _TITLE, [counts.tolist() for counts in official])
    return dataset


SOURCE = Source(load, settings)
