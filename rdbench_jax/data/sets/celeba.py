"""CelebA on its official split, with any of its 40 columns as the class and as attributes."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core.fields import Field
from rdbench_jax.data.copies import with_copies_marked
from rdbench_jax.data.dataset import (
    Dataset,
    Rows,
    Source,
    Split,
    data_root,
    digest,
    fingerprint,
    incomplete_data,
    missing_data,
    note_unofficial_counts,
)
from rdbench_jax.data.images.celeba_tables import find_columns, read_annotations
from rdbench_jax.data.images.checks import check_files, check_records
from rdbench_jax.data.images.decoding import Normalization
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.images.photos import photo_settings
from rdbench_jax.data.images.pixels import Framing
from rdbench_jax.data.images.store import open_images, open_record_images
from rdbench_jax.data.splitting import members
from rdbench_jax.data.tfds import how_to_prepare, open_split, use_tfds
from rdbench_jax.errors import UserError

_LAYOUT = f"""\
  DIR/celeba/list_attr_celeba.txt      (or Kaggle's .csv)
  DIR/celeba/list_eval_partition.txt   (or Kaggle's .csv)
  DIR/celeba/img_align_celeba/000001.jpg ...
They come from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html; unzip img_align_celeba.zip.
{how_to_prepare("celeb_a")}"""
_FOLDERS = ("celeba", "CelebA", "celebA_v1.0", "celebA/data")  # The last two: WILDS and GroupDRO.
_MOST_ATTRIBUTES = 6  # 128 groups
_OFFICIAL_SPLIT_SIZES = [162_770, 19_867, 19_962]
_OFFICIAL_BLOND_BY_MALE = [
    [[71629, 66874], [22880, 1387]],
    [[8535, 8276], [2874, 182]],
    [[9767, 7535], [2480, 180]],
]


class _Faces(NamedTuple):
    images: list[Rows]  # of each split
    lengths: np.ndarray  # of the images' files
    partitions: np.ndarray
    columns: dict[str, np.ndarray]
    digests: list[np.ndarray]  # of each split's files


def settings(bias: str) -> dict[str, Any]:
    return {
        "target": Field("Blond_Hair", "The class: any of the 40 columns, in any letter case."),
        "attribute": Field("Male", "The attribute: another column, or several, as in Male,Young."),
        **photo_settings(bias),
    }


def _find(root: Path, places: Sequence[str], exists: Callable[[Path], bool]) -> Path:
    for path in (root / folder / place for folder in _FOLDERS for place in places):
        if exists(path):
            return path
    cause = f"CelebA is missing: there is no {root / 'celeba' / places[-1]}."
    raise missing_data(cause, _LAYOUT, [root / folder for folder in _FOLDERS])


def _find_table(root: Path, stem: str, publishers_folder: str) -> Path:
    places = [f"{publishers_folder}/{stem}.txt", f"{stem}.csv", f"{stem}.txt"]
    return _find(root, places, Path.is_file)


def _note_unofficial_counts(dataset: Dataset, columns: tuple[str, ...]) -> None:
    is_whole = [len(split) for split in dataset.splits().values()] == _OFFICIAL_SPLIT_SIZES
    is_usual = is_whole and columns == ("Blond_Hair", "Male")
    official = _OFFICIAL_BLOND_BY_MALE if is_usual else _OFFICIAL_SPLIT_SIZES
    note_unofficial_counts(dataset, "CelebA", official)


def _read_files(config: ConfigDict, wanted: list[str]) -> _Faces:
    root = data_root(config, _LAYOUT)
    files, partitions, columns = read_annotations(
        _find_table(root, "list_attr_celeba", "Anno"),
        _find_table(root, "list_eval_partition", "Eval"),
        wanted,
    )
    places = ["img_align_celeba/img_align_celeba", "Img/img_align_celeba", "img_align_celeba"]
    folder = _find(root, places, Path.is_dir)
    if not any((folder / file).is_file() for file in files):
        raise incomplete_data(f"CelebA's images are missing from {folder}.", _LAYOUT)
    splits = members(partitions)
    checked = check_files(config, folder, [[files[row] for row in rows] for rows in splits])
    splits = [rows[usable] for rows, usable in zip(splits, checked.rows, strict=True)]
    names = [[files[row] for row in rows] for rows in splits]
    framing = Framing(config.data.image_size, upright=checked.upright)
    images, lengths = open_images(folder, names, framing, config.data.memory_limit_mb)
    kept = np.sort(np.concatenate(splits))
    columns = {name: column[kept] for name, column in columns.items()}
    return _Faces(images, lengths, partitions[kept], columns, checked.digests)


def _read_records(config: ConfigDict, wanted: list[str]) -> _Faces:
    splits, first = [], 1
    for name in ("train", "validation", "test"):
        # The builder's keys are the file names, which the official splits number consecutively.
        records = open_split(config, "celeb_a", name)
        splits.append(records.unshuffled(f"{first + row:06}.jpg" for row in range(len(records))))
        first += len(records)
    names = find_columns(wanted, sorted(splits[0].features["attributes"].keys()))
    keys = {name: f"attributes/{name}" for name in names}
    checked = check_records(config, splits)
    splits = [split.take(rows) for split, rows in zip(splits, checked.rows, strict=True)]
    table = np.concatenate([split.columns(["image", *keys.values()]) for split in splits])
    return _Faces(
        open_record_images(
            splits, config.data.image_size, config.data.memory_limit_mb, upright=checked.upright
        ),
        table["image"],
        np.repeat(np.arange(3, dtype=np.int32), [len(split) for split in splits]),
        {name: table[key].astype(np.int32) for name, key in keys.items()},
        checked.digests,
    )


def _task_columns(config: ConfigDict) -> list[str]:
    """The class's column, and then those of the attributes, as the config spells them."""
    target = config.data.target
    names = [name.strip() for name in config.data.attribute.split(",") if name.strip()]
    distinct = {name.lower(): name for name in names}
    if target.lower() in distinct:
        raise UserError(f"data.target and data.attribute are both {target}. Change one of them.")
    if not 1 <= len(distinct) <= _MOST_ATTRIBUTES:
        raise UserError(
            f"data.attribute must name from 1 to {_MOST_ATTRIBUTES} of CelebA's columns, such as "
            f"Male or Male,Young. It names {len(distinct)}."
        )
    return [target, *distinct.values()]


def load(config: ConfigDict) -> Dataset:
    wanted = _task_columns(config)
    folders = [Path(config.data.dir, folder).expanduser() for folder in _FOLDERS]
    files_exist = bool(config.data.dir) and any(map(Path.is_dir, folders))
    read = _read_records if use_tfds(config, "celeb_a", files_exist) else _read_files
    faces = read(config, [*wanted, *config.stress.cross_targets])
    target, *names = find_columns(wanted, list(faces.columns))
    factors = {name: (f"not {name}", name) for name in names}
    labels, codes = faces.columns[target], [faces.columns[name] for name in names]
    attributes = np.asarray(np.ravel_multi_index(codes, [2] * len(names)), np.int32)
    by_lower = {name.lower(): column for name, column in faces.columns.items()}

    def split(part: int) -> Split:
        rows = faces.partitions == part
        others = {name: by_lower[name.lower()][rows] for name in config.stress.cross_targets}
        inputs = {"image": faces.images[part]}
        return Split(inputs, labels[rows], attributes[rows], other_labels=others)

    dataset = Dataset(
        train=split(0),
        validation=split(1),
        test=split(2),
        class_names=(f"not {target}", target),
        attribute_names=tuple(map(" & ".join, itertools.product(*factors.values()))),
        factors=factors if len(names) > 1 else {},
        prepare=Normalization.of(config),
        fingerprint=fingerprint([faces.lengths, labels, attributes, faces.partitions]),
        task=f"{target} against {' and '.join(names)}, {len(labels):,} of "
        f"{sum(_OFFICIAL_SPLIT_SIZES):,} images, {config.data.image_size} px",
        encode=PhotoEncoder.of(config, config.data.image_size),
        contents=digest(faces.digests),
    )
    _note_unofficial_counts(dataset, (target, *names))
    return with_copies_marked(dataset, faces.digests)


SOURCE = Source(load, settings)
