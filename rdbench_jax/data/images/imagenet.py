"""Reads an ImageNet-style folder or TFDS's imagenet2012, and holds a validation split out."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core.notes import collect_notes
from rdbench_jax.data.copies import note_shared, sources
from rdbench_jax.data.dataset import Rows, data_root, digest, fingerprint, missing_data
from rdbench_jax.data.images.checks import Checked, check_files, check_records
from rdbench_jax.data.images.decoding import list_images
from rdbench_jax.data.images.pixels import Framing
from rdbench_jax.data.images.store import open_images, open_record_images
from rdbench_jax.data.splitting import hold_out
from rdbench_jax.data.tfds import how_to_prepare, open_split, use_tfds
from rdbench_jax.errors import UserError

IMAGENET_FOLDER = "imagenet"

_TFDS_NAME = "imagenet2012"
_LAYOUT = f"""\
  DIR/imagenet/train/CLASS/*.JPEG
  DIR/imagenet/val/CLASS/*.JPEG
ImageNet comes from https://image-net.org; --config.data.folder names a folder of other images.
{how_to_prepare(_TFDS_NAME)}"""
_MOST_CLASSES = 1000
_VALIDATION_SHARE, _VALIDATION_PER_CLASS = 0.1, 50  # whichever is less


class Photos(NamedTuple):
    """Train, validation and test, each sorted by class and then by file name."""

    images: list[Rows]
    labels: list[np.ndarray]
    class_names: list[str]
    fingerprint: str
    contents: str
    sources: list[np.ndarray | None]  # as in `Split`
    notes: tuple[str, ...] = ()


def _photos(
    images: list[Rows],
    labels: list[np.ndarray],
    class_names: list[str],
    lengths: list[np.ndarray],
    checked: Checked,
) -> Photos:
    note_shared(checked.digests)
    return Photos(
        images,
        labels,
        class_names,
        fingerprint([*lengths, *labels]),
        digest(checked.digests, class_names),
        [sources(digests) for digests in checked.digests],
    )


def _kept(splits: list[Any], checked: Checked) -> list[Any]:
    return [split.take(rows) for split, rows in zip(splits, checked.rows, strict=True)]


def _divide(labels: np.ndarray, class_names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The rows that stay for training, and those for validation."""
    sizes = np.bincount(labels)
    if sizes.min() < 2:
        raise UserError(
            f"The class {class_names[sizes.argmin()]!r} has under two training images, and one is "
            "needed for validation. Add images, or remove the class."
        )
    held_out = hold_out(labels, min(_VALIDATION_SHARE, _VALIDATION_PER_CLASS / sizes.mean()))
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def _some_classes(classes: Any, most: int) -> Any:
    """At most `most` of them, or all if it is 0; evenly spaced, since neighbours are alike."""
    count = min(most or len(classes), len(classes))
    return [classes[index * len(classes) // count] for index in range(count)]


def _first_of_each(labels: np.ndarray, most: int) -> np.ndarray:
    """The rows of each class's first `most` examples, or of all if it is 0. `labels` are sorted."""
    ranks = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return np.flatnonzero(ranks < (most or len(labels)))


def _subfolders(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:  # which, unlike `Path.is_dir`, asks for no file's status
        names = [entry.name for entry in entries if entry.is_dir()]
    return sorted(name for name in names if not name.startswith((".", "__MACOSX")))


def _list_classes(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise missing_data(
            f"The images are missing: there is no {folder}.", _LAYOUT, [folder.parent]
        )
    if loose := list_images(folder):
        raise UserError(
            f"{folder / loose[0]} has no class. Move every image into {folder}/CLASS. ImageNet's "
            "validation archive unpacks flat; its development kit lists the classes."
        )
    names = _subfolders(folder)
    if not 2 <= len(names) <= _MOST_CLASSES:
        raise UserError(
            f"{folder} has {len(names):,} class folders. Give it from 2 to {_MOST_CLASSES:,}."
        )
    return names


def _list_split(
    folder: Path, split: str, class_names: list[str], most: int
) -> tuple[list[str], np.ndarray]:
    files, sizes = [], []
    for name in class_names:
        own = folder / split / name
        # Tiny ImageNet keeps a class's images one folder further down.
        parts = [own, *(own / inner for inner in _subfolders(own))]
        found = [f"{part.relative_to(folder)}/{f}" for part in parts for f in list_images(part)]
        if not found:
            raise UserError(f"{own} holds no images. Unpack them there, or remove the class.")
        files += found
        sizes.append(len(found))
    labels = np.repeat(np.arange(len(class_names), dtype=np.int32), sizes)
    rows = _first_of_each(labels, most)
    return [files[row] for row in rows], labels[rows]


def _read_folder(config: ConfigDict) -> Photos:
    folder = Path(config.data.folder).expanduser()
    if not folder.is_absolute():
        folder = data_root(config, _LAYOUT) / folder
    class_names = _list_classes(folder / "train")
    if odd := set(class_names) ^ set(_list_classes(folder / "val")):
        raise UserError(
            f"The class {min(odd)!r} is in only one of {folder}/train and {folder}/val. "
            "Give both the same class folders."
        )
    class_names = _some_classes(class_names, config.data.max_classes)
    files, labels = _list_split(folder, "train", class_names, config.data.max_per_class)
    test_files, test_labels = _list_split(folder, "val", class_names, config.data.max_per_class)
    parts = _divide(labels, class_names)
    names = [*([files[row] for row in rows] for rows in parts), test_files]
    checked = check_files(config, folder, names)
    images, lengths = open_images(
        folder,
        _kept([np.array(split, object) for split in names], checked),
        Framing(config.data.image_size, config.data.crop, checked.upright),
        config.data.memory_limit_mb,
    )
    by_split = _kept([*(labels[rows] for rows in parts), test_labels], checked)
    return _photos(images, by_split, class_names, [lengths], checked)


def _read_records(config: ConfigDict) -> Photos:
    records, tables = [], []
    for split in ("train", "validation"):
        shuffled = open_split(config, _TFDS_NAME, split)
        table = shuffled.columns(["label", "file_name", "image"])
        order = np.lexsort((table["file_name"], table["label"]))
        classes = _some_classes(np.unique(table["label"]), config.data.max_classes)
        order = order[np.isin(table["label"][order], classes)]
        order = order[_first_of_each(table["label"][order], config.data.max_per_class)]
        records.append(shuffled.take(order))
        tables.append(table[order])
    present = np.unique(tables[0]["label"])
    if not np.array_equal(present, np.unique(tables[1]["label"])):
        raise UserError(
            f"The train and validation splits of {records[0].folder} have different classes. "
            "Delete it and prepare it again, whole."
        )
    class_names = np.array(records[0].features["label"].names)[present].tolist()
    parts = _divide(np.searchsorted(present, tables[0]["label"]), class_names)
    splits = [*(records[0].take(rows) for rows in parts), records[1]]
    checked = check_records(config, splits)
    images = open_record_images(
        _kept(splits, checked),
        config.data.image_size,
        config.data.memory_limit_mb,
        config.data.crop,
        checked.upright,
    )
    tables = _kept([*(tables[0][rows] for rows in parts), tables[1]], checked)
    by_split = [np.searchsorted(present, table["label"]).astype(np.int32) for table in tables]
    lengths = [table["image"] for table in tables]
    return _photos(images, by_split, class_names, lengths, checked)


def _read(config: ConfigDict) -> Photos:
    if config.data.folder != IMAGENET_FOLDER:
        if config.data.source == "tfds":
            raise UserError("data.source=tfds reads ImageNet, not data.folder. Leave one out.")
        return _read_folder(config)
    folder = Path(config.data.dir, IMAGENET_FOLDER, "train").expanduser()
    files_exist = bool(config.data.dir) and folder.is_dir()
    return (_read_records if use_tfds(config, _TFDS_NAME, files_exist) else _read_folder)(config)


def read_photos(config: ConfigDict) -> Photos:
    """The images of `data.folder`. Its `val/` is the test split."""
    with collect_notes() as notes:
        photos = _read(config)
    return photos._replace(notes=tuple(notes))
