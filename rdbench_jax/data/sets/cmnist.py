"""Colored MNIST, from the four IDX files or from TFDS."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.copies import pixel_copies, with_copies_marked
from rdbench_jax.data.dataset import Dataset, Source, data_root, missing_data
from rdbench_jax.data.images.coloring import NUM_DIGITS, GreyDigits, color_digits, settings
from rdbench_jax.data.tfds import how_to_prepare, open_split, use_tfds
from rdbench_jax.errors import UserError

_LAYOUT = f"""\
  DIR/mnist/train-images-idx3-ubyte    DIR/mnist/train-labels-idx1-ubyte
  DIR/mnist/t10k-images-idx3-ubyte     DIR/mnist/t10k-labels-idx1-ubyte
The files may be gzipped (.gz), or lie in DIR/MNIST/raw as torchvision leaves them.
{how_to_prepare("mnist")}"""
_FOLDERS = ("mnist", "MNIST", "MNIST/raw", "mnist/raw")
_VALIDATION_SHARE = 1 / 12  # 5,000 of 60,000


def _copies(root: Path, name: str) -> list[Path]:
    # Some archivers and Kaggle's copy write train-images.idx3-ubyte.
    spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    paths = (root / folder / spelling for folder in _FOLDERS for spelling in spellings)
    return [path for path in paths if path.is_file()]


def _find(root: Path, name: str) -> Path:
    if paths := _copies(root, name):
        return paths[0]
    cause = f"MNIST is missing: there is no {root / 'mnist' / name}."
    raise missing_data(cause, _LAYOUT, [root / folder for folder in _FOLDERS])


def _read_idx(path: Path, rank: int) -> np.ndarray:
    def damaged(cause: object) -> UserError:
        return UserError(f"{path} is truncated or damaged: {cause}. Download it again.")

    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise damaged(error) from error
    header_size = 4 + 4 * rank
    if len(content) < header_size or content[:4] != bytes([0, 0, 8, rank]):
        raise damaged("it doesn't start with the right IDX header")
    shape = np.frombuffer(content, ">u4", rank, offset=4).tolist()
    if len(content) != header_size + math.prod(shape):
        raise damaged(f"it has {len(content):,} bytes, not {header_size + math.prod(shape):,}")
    return np.frombuffer(content, np.uint8, offset=header_size).reshape(shape)


def _read_digits(root: Path, prefix: str) -> GreyDigits:
    images_path = _find(root, f"{prefix}-images-idx3-ubyte")
    labels_path = _find(root, f"{prefix}-labels-idx1-ubyte")
    images, labels = _read_idx(images_path, rank=3), _read_idx(labels_path, rank=1)
    if len(images) != len(labels):
        raise UserError(
            f"{images_path} has {len(images):,} images, but {labels_path} has {len(labels):,} "
            "labels. Download both again."
        )
    if labels.max(initial=0) >= NUM_DIGITS:
        raise UserError(f"{labels_path} has the label {labels.max()}, no digit. Download it again.")
    return GreyDigits(images, labels)


def _read_files(config: ConfigDict) -> tuple[GreyDigits, GreyDigits]:
    root = data_root(config, _LAYOUT)
    train, test = _read_digits(root, "train"), _read_digits(root, "t10k")
    if train.images.shape[1:] != test.images.shape[1:]:
        raise UserError(
            f"MNIST's train and t10k images in {root} differ in size. Download them again."
        )
    return train, test


def _read_records(config: ConfigDict, split: str) -> GreyDigits:
    # In the files' order, so that the validation split and the colours are the same as theirs.
    images, labels = open_split(config, "mnist", split).unshuffled().small_images()
    return GreyDigits(images[..., 0], labels.astype(np.uint8))


def load(config: ConfigDict) -> Dataset:
    root = Path(config.data.dir).expanduser()
    files_exist = bool(config.data.dir and _copies(root, "train-images-idx3-ubyte"))
    if use_tfds(config, "mnist", files_exist):
        official_train, test = _read_records(config, "train"), _read_records(config, "test")
    else:
        official_train, test = _read_files(config)
    size = len(official_train.labels)
    # RandomState's stream is frozen, so the split is the same under every NumPy.
    order = np.random.RandomState(0).permutation(size)
    validation, train = np.split(order, [round(size * _VALIDATION_SHARE)])
    splits = official_train.take(train), official_train.take(validation), test
    keys = pixel_copies([split.images for split in splits])
    return with_copies_marked(color_digits(config, *splits), keys)


SOURCE = Source(load, settings, depends_on_seed=True, generates_bias=True)
