"""Turns labelled image files under one folder into a data set."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax.data.copies import with_copies_marked
from rdbench_jax.data.dataset import (
    Dataset,
    Split,
    data_root,
    digest,
    fingerprint,
    incomplete_data,
    missing_data,
)
from rdbench_jax.data.images.checks import check_files
from rdbench_jax.data.images.decoding import Normalization, list_images
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.images.store import open_images
from rdbench_jax.errors import UserError

SQUASH = Field(
    False, "Squashes a photograph to a square, where otherwise its long side is cut.", before=False
)


class Photos(NamedTuple):
    names: np.ndarray  # paths within the folder
    labels: np.ndarray
    attributes: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[tuple[str, int, int]]) -> "Photos":
        return cls(*map(np.array, zip(*rows, strict=True)))

    def take(self, rows: np.ndarray) -> "Photos":
        return Photos(*(column[rows] for column in self))


def photo_settings(bias: str) -> dict[str, Any]:
    return {
        "image_size": Field(224, "The side in pixels, after cropping.", ranges.between(8, 1024)),
        "memory_limit_mb": Field(
            2560,
            "Photographs are streamed if, decoded, they take more.",
            ranges.NOT_NEGATIVE,
            free=True,
        ),
        "skip_damaged": Field(False, "Leaves out unreadable or missing images, with a note."),
        "upright": Field(
            True,
            "Turns photographs upright, as their EXIF tags say.",
            free=True,  # The data's digest shows whether it mattered.
            before=False,
        ),
    }


def locate(config: ConfigDict, title: str, places: Sequence[str], layout: str) -> Path:
    """The first of `places` that exists in the data folder."""
    if config.data.source == "tfds":
        raise UserError(f"{title} can't be read through TFDS. Leave --config.data.source out.")
    root = data_root(config, layout)
    for place in places:
        if (root / place).exists():
            return root / place
    folders = [root / Path(place).parts[0] for place in places]
    raise missing_data(f"{title} is missing: there is no {root / places[0]}.", layout, folders)


def photos_in(folder: Path, title: str, layout: str) -> list[str]:
    """The names of the images in a folder that must have some."""
    names = list_images(folder) if folder.is_dir() else []
    if not names:
        raise incomplete_data(f"{title} is incomplete: there are no images in {folder}.", layout)
    return names


def photo_dataset(
    config: ConfigDict,
    folder: Path,
    splits: Sequence[Photos],
    *,
    task: str,
    crop: float = 1.0,
    white: int = 0,
    copies: Sequence[np.ndarray] | None = None,
    **fields: Any,
) -> Dataset:
    """Opens the training, validation and test photographs. `fields` go to `Dataset`.

    Without the keys of each split's `copies`, files with the same bytes are copies.
    """
    size = config.data.image_size
    checked = check_files(config, folder, [split.names.tolist() for split in splits])
    splits = [split.take(rows) for split, rows in zip(splits, checked.rows, strict=True)]
    names, memory_limit_mb = [split.names.tolist() for split in splits], config.data.memory_limit_mb
    encode = PhotoEncoder.of(config, size, crop, white)
    framing = encode.framing._replace(upright=checked.upright)
    images, lengths = open_images(folder, names, framing, memory_limit_mb)
    train, validation, test = (
        Split({"image": rows}, split.labels.astype(np.int32), split.attributes.astype(np.int32))
        for rows, split in zip(images, splits, strict=True)
    )
    annotations = [a for s in (train, validation, test) for a in (s.labels, s.attributes)]
    scale = [] if white in (0, 2**16 - 1) else [white]  # Other pixels are other data.
    dataset = Dataset(
        train,
        validation,
        test,
        prepare=Normalization.of(config),
        fingerprint=fingerprint([lengths, *annotations]),
        task=f"{task}, {len(lengths):,} images, {size} px",
        encode=encode,
        contents=digest(checked.digests, fields["class_names"], fields["attribute_names"], *scale),
        **fields,
    )
    if copies is None:
        return with_copies_marked(dataset, checked.digests)
    kept = zip(copies, checked.rows, strict=True)
    return with_copies_marked(dataset, [keys[rows] for keys, rows in kept])
