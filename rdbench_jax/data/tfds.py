"""Reads a set that tensorflow-datasets has prepared, without TensorFlow and without the network.

Only `builder_from_directory` is used. `tfds.load` and `tfds.builder` may ask a bucket about a name.
"""

import copy
import hashlib
import os
import re
import resource
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.dataset import missing_data
from rdbench_jax.data.images.cache import cached
from rdbench_jax.data.images.decoding import decode
from rdbench_jax.errors import UserError

_SPARE_OPEN_FILES = 1024


def _build_command(name: str) -> str:
    manual = " --manual_dir=FOLDER_WITH_THE_TWO_TARS" if name == "imagenet2012" else ""
    return (
        "pip install tensorflow apache-beam mlcroissant\n  "
        f"tfds build {name} --file_format=array_record --data_dir=DIR/tensorflow_datasets{manual}"
    )


def how_to_prepare(name: str) -> str:
    """The end of a message about a missing data set, after the layout of its files in DIR."""
    return f"Or prepare it with TFDS (only that needs these packages):\n  {_build_command(name)}"


def _versions(config: ConfigDict, name: str) -> list[Path]:
    """The set's folders: by the place searched, and in each place the newest version first."""
    places = [config.data.dir, f"{config.data.dir}/tensorflow_datasets"] if config.data.dir else []
    found = []
    for place in filter(None, [*places, os.environ.get("TFDS_DATA_DIR")]):
        folders = [
            folder
            for folder in Path(place, name).expanduser().glob("*")
            if re.fullmatch(r"\d+\.\d+\.\d+", folder.name)
        ]
        found += sorted(folders, key=lambda f: [*map(int, f.name.split("."))], reverse=True)
    return found


def use_tfds(config: ConfigDict, name: str, files_exist: bool) -> bool:
    """Applies `data.source`. With neither route at hand, the files' reader says what is missing."""
    if config.data.source == "auto":
        return not files_exist and bool(_versions(config, name))
    return config.data.source == "tfds"


def _damaged(path: Path | str, cause: object) -> UserError:
    return UserError(f"{path} is damaged: {cause}. Delete the set's folder and prepare it again.")


def _allow_open_files(count: int) -> None:
    # Every shard stays open, and ImageNet's 1,024 alone reach Linux's usual limit.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count + _SPARE_OPEN_FILES
    if 0 <= soft < wanted:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard)
        )


class Records:
    """A split with random access. Examples are flat dicts, with keys such as `attributes/Male`.

    Text is `str`, labels and flags are `int`, and `image` is the content of the image's file.
    """

    def __init__(self, builder: Any, split: str) -> None:
        import tensorflow_datasets as tfds
        from tensorflow_datasets.proto import tf_example_pb2

        self.folder, self.split = Path(builder.data_dir).resolve(), split
        self.features = builder.info.features
        self._is_shuffled = not (
            builder.info.disable_shuffling or builder.info.nondeterministic_order
        )
        self._parse = tf_example_pb2.Example.FromString
        self._source = builder.as_data_source(
            split,
            file_format="array_record",
            deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES,
        )
        shards = builder.info.splits[split].file_instructions
        self._shards = [Path(shard.filename) for shard in shards]
        self._shard_ends = np.cumsum([shard.take for shard in shards])
        self._positions = np.arange(len(self._source))
        for shard in self._shards:
            if not shard.is_file():
                raise _damaged(self.folder, f"{shard.name} is missing")
        _allow_open_files(sum(other.num_shards for other in builder.info.splits.values()))

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, row: int) -> dict[str, Any]:
        return self._read(row)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self._read, range(len(self)))

    def _shard(self, row: int) -> Path:
        return self._shards[np.searchsorted(self._shard_ends, self._positions[row], side="right")]

    def _read(self, row: int, keys: Iterable[str] | None = None) -> dict[str, Any]:
        # TFDS's own decoding converts every feature, and gives images that Pillow never checked.
        position = self._positions[row]
        try:
            features = self._parse(self._source[position]).features.feature
        except (RuntimeError, IndexError) as error:
            raise _damaged(self._shard(row), "it is truncated or overwritten") from error
        example = {}
        for key in keys or features:
            if key not in features:
                raise _damaged(self._shard(row), f"an example has no {key}")
            value = getattr(features[key], features[key].WhichOneof("kind")).value[0]
            example[key] = value.decode() if isinstance(value, bytes) and key != "image" else value
        return example

    def take(self, rows: np.ndarray) -> "Records":
        taken = copy.copy(self)
        taken._positions = self._positions[rows]
        return taken

    def unshuffled(self, keys: Iterable[int | str] | None = None) -> "Records":
        """The whole split in the order in which its builder read it from the publisher's files.

        TFDS sorts a split by a hash of each example's key, and doesn't store the keys. `keys` are
        the builder's, by default 0, 1, 2 ... Wrong ones give the same examples in another order.
        """
        from tensorflow_datasets.core.hashing import Hasher

        if not self._is_shuffled:
            return self
        hasher = Hasher(salt=self.split)
        hashes = [hasher.hash_key(key) for key in (range(len(self)) if keys is None else keys)]
        return self.take(np.argsort(sorted(range(len(self)), key=hashes.__getitem__)))

    def version(self) -> str:
        """Changes whenever a shard or the choice of rows does."""
        digest = hashlib.sha256(self._positions.tobytes())
        for status in map(os.stat, self._shards):
            digest.update(ascii((status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
        return digest.hexdigest()[:32]

    def columns(self, keys: Sequence[str]) -> np.ndarray:
        """Short features of all examples, as a structured array. `image` gives the file's length.

        They lie between the images, so finding them reads the whole split, and they are cached.
        """

        def scan() -> np.ndarray:
            examples = (self._read(row, keys).items() for row in range(len(self)))
            rows = [tuple(len(v) if k == "image" else v for k, v in items) for items in examples]
            return np.rec.fromrecords(rows, formats=None, names=keys)

        return cached(f"{self.folder} {self.split} {keys}", "columns", self.version(), scan)

    def images(self) -> list["_RecordImage"]:
        """What `images.decode` takes, for each example. Nothing is read yet."""
        return [_RecordImage(self, row) for row in range(len(self))]

    def small_images(self) -> tuple[np.ndarray, np.ndarray]:
        """A set of squares such as MNIST, whole: uint8 [N, side, side, channels] and the labels."""
        side, _, channels = self.features["image"].shape
        pixels = np.stack([decode(image, side)[..., :channels] for image in self.images()])
        return pixels, np.array([self._read(row, ["label"])["label"] for row in range(len(self))])


class _RecordImage(NamedTuple):
    records: Records
    row: int

    def read_bytes(self) -> bytes:
        return self.records._read(self.row, ["image"])["image"]

    def __str__(self) -> str:
        name = self.records[self.row].get(
            "file_name", f"number {self.records._positions[self.row]}"
        )
        return f"{name} in {self.records._shard(self.row)}"


def _open_builder(config: ConfigDict, name: str) -> Any:
    versions = _versions(config, name)
    folders = [folder for folder in versions if (folder / "dataset_info.json").exists()]
    if versions and not folders:
        raise _damaged(versions[0], "dataset_info.json is missing")
    if not folders:
        raise missing_data(
            f"TFDS's {name} is not in DIR, DIR/tensorflow_datasets or $TFDS_DATA_DIR.",
            f"  what these commands write:\n  {_build_command(name)}",
        )
    from tensorflow_datasets import builder_from_directory, core

    for folder in folders:
        try:
            builder = builder_from_directory(folder)
        except Exception as error:  # Its parsers of JSON, protos and features each have their own.
            raise _damaged(folder, f"TFDS can't read its description ({error!s:.200})") from error
        if core.FileFormat.ARRAY_RECORD in builder.info.available_file_formats():
            return builder
    raise UserError(
        f"{folders[0]} is not in the ArrayRecord format, and TFDS's default, TFRecord, can't be "
        "read in random order. Move it away, or take another DIR as the data folder, and run:\n"
        f"  {_build_command(name)}"
    )


def open_split(config: ConfigDict, name: str, split: str) -> Records:
    """A split in TFDS's shuffled order. A set with configs is named `set/config`."""
    builder = _open_builder(config, name)
    if split not in list(builder.info.splits):
        raise UserError(
            f"{builder.data_dir} has no {split} split. Delete it and prepare it again:\n"
            f"  {_build_command(name)}"
        )
    return Records(builder, split)
