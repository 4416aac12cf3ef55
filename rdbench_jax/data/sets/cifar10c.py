"""Corrupted CIFAR-10, whose spurious attribute is the corruption that an image has had."""

from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data import tfds
from rdbench_jax.data.copies import pixel_copies, with_copies_marked
from rdbench_jax.data.dataset import (
    Dataset,
    Source,
    Split,
    data_root,
    fingerprint,
    missing_data,
    note_unofficial_counts,
)
from rdbench_jax.data.images.corruptions import CORRUPTIONS, corrupt
from rdbench_jax.data.images.decoding import Normalization
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.quotas import assign_attributes, bias_settings, designed_bias
from rdbench_jax.data.splitting import hold_out
from rdbench_jax.errors import UserError

_LAYOUT = f"""\
  DIR/cifar-10-batches-bin/data_batch_1.bin ... data_batch_5.bin
  DIR/cifar-10-batches-bin/test_batch.bin
Unpack https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz in DIR.
{tfds.how_to_prepare("cifar10")}"""
_FOLDER = "cifar-10-batches-bin"
_FILES = {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]}
_CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
_SIDE = 32
_RECORD = np.dtype([("label", np.uint8), ("planes", np.uint8, (3, _SIDE, _SIDE))])
_VALIDATION_SHARE = 0.1
_CORRUPTION_STREAM = 3


def _settings(bias: str) -> dict[str, Any]:
    return bias_settings(bias, len(CORRUPTIONS))


def _read_batch(path: Path) -> np.ndarray:
    if not path.is_file():
        raise missing_data(f"CIFAR-10 is missing: there is no {path}.", _LAYOUT, [path.parent])
    content = path.read_bytes()
    records = np.frombuffer(content, _RECORD, len(content) // _RECORD.itemsize)
    if not content or records.nbytes != len(content) or records["label"].max() >= len(_CLASSES):
        raise UserError(
            f"{path} is truncated or damaged: it isn't a series of {_RECORD.itemsize:,}-byte "
            "records that start with a label from 0 to 9. Download it again."
        )
    return records


def _read_split(config: ConfigDict, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The clean images and their labels, in the publisher's order by either route."""
    files_exist = bool(config.data.dir) and Path(config.data.dir, _FOLDER).expanduser().is_dir()
    if tfds.use_tfds(config, "cifar10", files_exist):
        return tfds.open_split(config, "cifar10", split).unshuffled().small_images()
    root = data_root(config, _LAYOUT)
    if not files_exist and (pickled := root / "cifar-10-batches-py").is_dir():
        raise missing_data(
            f"{pickled} is CIFAR-10's Python version. It isn't read, because loading its pickles "
            "can run code. Fetch the binary version.",
            _LAYOUT,
        )
    records = np.concatenate([_read_batch(root / _FOLDER / name) for name in _FILES[split]])
    return records["planes"].transpose(0, 2, 3, 1), records["label"]


def load(config: ConfigDict) -> Dataset:
    joint, targets = designed_bias(config, len(_CLASSES), len(CORRUPTIONS))
    images, labels = _read_split(config, "train")
    test_images, test_labels = _read_split(config, "test")
    labels, test_labels = labels.astype(np.int32), test_labels.astype(np.int32)
    held, unbiased = hold_out(labels, _VALIDATION_SHARE), np.ones_like(joint)

    def stamp(images: np.ndarray, labels: np.ndarray, joint: np.ndarray, stream: int) -> Split:
        # One stream for each split, so that the held-out ones are the same under every bias.
        rng = np.random.default_rng([config.seed, _CORRUPTION_STREAM, stream])
        kinds = assign_attributes(labels, joint, rng)
        return Split({"image": corrupt(images, kinds, rng)}, labels, kinds)

    dataset = Dataset(
        train=stamp(images[~held], labels[~held], joint, 0),
        validation=stamp(images[held], labels[held], unbiased, 1),
        test=stamp(test_images, test_labels, unbiased, 2),
        class_names=_CLASSES,
        attribute_names=tuple(CORRUPTIONS),
        prepare=Normalization.of(config),
        fingerprint=fingerprint([images, labels, test_images, test_labels]),
        task=f"{config.data.num_biased} of {len(CORRUPTIONS)} corruptions biased"
        + (f" at {config.data.correlation}" if config.data.num_biased else ""),
        designed_targets=targets,
        debiased_validation=True,
        encode=PhotoEncoder.of(config, _SIDE),
    )
    note_unofficial_counts(dataset, "CIFAR-10", [45_000, 5000, 10_000])
    return with_copies_marked(dataset, pixel_copies([images[~held], images[held], test_images]))


SOURCE = Source(load, _settings, depends_on_seed=True, generates_bias=True)
