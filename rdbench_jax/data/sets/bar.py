"""Biased Action Recognition: six actions, trained in their usual places and tested elsewhere.

The places aren't labelled, and there is no official validation split.
"""

import re
from pathlib import Path

from ml_collections import ConfigDict

from rdbench_jax.data.dataset import NO_ATTRIBUTES, Dataset, Source, note_unofficial_counts
from rdbench_jax.data.images.photos import Photos, locate, photo_dataset, photo_settings, photos_in
from rdbench_jax.data.splitting import hold_out
from rdbench_jax.errors import UserError

_LAYOUT = """\
  DIR/bar/train/climbing_0.jpg ...
  DIR/bar/test/climbing_326.jpg ...
They come from https://github.com/alinlab/BAR."""
_CLASSES = ("climbing", "diving", "fishing", "pole vaulting", "racing", "throwing")
_VALIDATION_SHARE = 0.1


def _label(path: Path) -> int:
    parts = re.fullmatch(r"(.+)_\d+", path.stem)
    action = parts[1].lower().replace("_", " ") if parts else None
    if action not in _CLASSES:
        raise UserError(
            f"{path} isn't named CLASS_N.jpg, with one of the classes {', '.join(_CLASSES)}. "
            "Rename or remove it."
        )
    return _CLASSES.index(action)


def _list(folder: Path, split: str) -> Photos:
    names = photos_in(folder / split, "BAR", _LAYOUT)
    return Photos.of([(f"{split}/{name}", _label(folder / split / name), 0) for name in names])


def load(config: ConfigDict) -> Dataset:
    folder = locate(config, "BAR", ["bar", "BAR"], _LAYOUT)
    train, test = _list(folder, "train"), _list(folder, "test")
    held = hold_out(train.labels, _VALIDATION_SHARE)
    dataset = photo_dataset(
        config,
        folder,
        [train.take(~held), train.take(held), test],
        task="actions, tested in unusual places",
        class_names=_CLASSES,
        attribute_names=NO_ATTRIBUTES,
    )
    note_unofficial_counts(dataset, "BAR", [1745, 196, 654])
    return dataset


SOURCE = Source(load, photo_settings)
