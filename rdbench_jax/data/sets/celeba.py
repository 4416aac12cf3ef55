"""CelebA on its official split, with any two of its 40 columns as class and attribute."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.celeba_tables import read_annotations
from rdbench_jax.data.dataset import (
    Dataset,
    Source,
    Split,
    data_root,
    fingerprint,
    missing_data,
    note_unofficial_counts,
)
from rdbench_jax.data.image_store import open_images
from rdbench_jax.data.images import normalize_photos
from rdbench_jax.errors import UserError

_LAYOUT = """\
  DIR/celeba/list_attr_celeba.txt      (or Kaggle's .csv)
  DIR/celeba/list_eval_partition.txt   (or Kaggle's .csv)
  DIR/celeba/img_align_celeba/000001.jpg ...
They come from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html; unzip img_align_celeba.zip."""
_OFFICIAL_SPLIT_SIZES = [162_770, 19_867, 19_962]
_OFFICIAL_BLOND_BY_MALE = [
    [[71629, 66874], [22880, 1387]],
    [[8535, 8276], [2874, 182]],
    [[9767, 7535], [2480, 180]],
]


def settings(bias: str) -> dict[str, Any]:
    return {"target": "Blond_Hair", "attribute": "Male", "image_size": 224, "memory_limit_mb": 2560}


def _find(root: Path, places: Sequence[str], exists: Callable[[Path], bool]) -> Path:
    for path in (root / folder / place for folder in ("celeba", "CelebA") for place in places):
        if exists(path):
            return path
    raise missing_data(f"CelebA is missing: there is no {root / 'celeba' / places[-1]}.", _LAYOUT)


def _find_table(root: Path, stem: str, publishers_folder: str) -> Path:
    places = [f"{publishers_folder}/{stem}.txt", f"{stem}.csv", f"{stem}.txt"]
    return _find(root, places, Path.is_file)


def _note_unofficial_counts(dataset: Dataset, columns: tuple[str, str]) -> None:
    is_whole = [len(split) for split in dataset.splits().values()] == _OFFICIAL_SPLIT_SIZES
    is_usual = is_whole and columns == ("Blond_Hair", "Male")
    official = _OFFICIAL_BLOND_BY_MALE if is_usual else _OFFICIAL_SPLIT_SIZES
    note_unofficial_counts(dataset, "CelebA", official)


def load(config: ConfigDict) -> Dataset:
    wanted = [config.data.target, config.data.attribute]
    if wanted[0].lower() == wanted[1].lower():
        raise UserError(f"data.target and data.attribute are both {wanted[0]}. Change one of them.")
    root = data_root(config, _LAYOUT)
    annotations = read_annotations(
        _find_table(root, "list_attr_celeba", "Anno"),
        _find_table(root, "list_eval_partition", "Eval"),
        wanted,
    )
    places = ["img_align_celeba/img_align_celeba", "Img/img_align_celeba", "img_align_celeba"]
    folder = _find(root, places, Path.is_dir)
    if not any((folder / image).is_file() for image in annotations.images):
        raise missing_data(f"CelebA's images are missing from {folder}.", _LAYOUT)
    (target, labels), (attribute, attributes) = annotations.columns.items()

    members = [np.flatnonzero(annotations.partitions == part) for part in range(3)]
    names = [[annotations.images[row] for row in rows] for rows in members]
    images, lengths = open_images(
        folder, names, config.data.image_size, config.data.memory_limit_mb
    )
    train, validation, test = (
        Split({"image": pixels}, labels[rows], attributes[rows])
        for pixels, rows in zip(images, members, strict=True)
    )
    dataset = Dataset(
        train,
        validation,
        test,
        class_names=(f"not {target}", target),
        attribute_names=(f"not {attribute}", attribute),
        prepare=normalize_photos,
        fingerprint=fingerprint([lengths, labels, attributes, annotations.partitions]),
        task=f"{target} against {attribute}, {len(labels):,} of {sum(_OFFICIAL_SPLIT_SIZES):,} "
        f"images, {config.data.image_size} px",
    )
    _note_unofficial_counts(dataset, (target, attribute))
    return dataset


SOURCE = Source(load, settings)
