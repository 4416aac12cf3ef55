"""The TFDS route, on sets that TFDS wrote from the same files that the other route reads."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from rdbench_jax.configuration import load_config
from rdbench_jax.data import DatasetCache
from rdbench_jax.data.images.imagenet import read_photos
from rdbench_jax.data.tfds import open_split, use_tfds
from rdbench_jax.errors import UserError
from tests.fake_data import CLASSES, COLUMNS, edit, write_celeba, write_imagenet, write_mnist
from tests.fake_tfds import write_tfds
from tests.loopback import isolated, needs_loopback
from tests.tiny_runs import ROOT

MNIST = "tensorflow_datasets/mnist/3.0.1"
SHARD = "mnist-train.array_record-00001-of-00002"


def prepare_mnist(root):
    train, test = (
        [(row, {"image": images[row], "label": labels[row]}) for row in range(len(labels))]
        for images, labels in write_mnist(root / "mnist", (120, 30))
    )
    write_tfds(root, "mnist", {"train": train, "test": test})


def prepare_celeba(root):
    signs, partitions = write_celeba(root / "celeba", 32, consecutive_splits=True)
    splits = {"train": [], "validation": [], "test": []}
    for row, path in enumerate(sorted(root.glob("celeba/*/*.jpg"))):
        example = {"image": path, "attributes": dict(zip(COLUMNS, signs[row] > 0, strict=True))}
        list(splits.values())[partitions[row]].append((path.name, example))
    write_tfds(root, "celeb_a", splits)


def prepare_imagenet(root):
    train, validation = (
        [
            (path.name, {"image": path, "label": path.parent.name, "file_name": path.name})
            for path in root.glob(f"imagenet/{split}/*/*")
        ]
        for split in ("train", "val")
    )
    write_tfds(root, "imagenet2012", {"train": train, "validation": validation})


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("both_routes")
    prepare_mnist(root)
    prepare_celeba(root)
    write_imagenet(root / "imagenet")
    prepare_imagenet(root)
    return root


@pytest.fixture
def mnist_copy(root, tmp_path):
    return shutil.copytree(root / MNIST, tmp_path / MNIST)


def describe_as(folder, **fields):
    info = json.loads((folder / "dataset_info.json").read_text())
    (folder / "dataset_info.json").write_text(json.dumps(info | fields))


def config_for(name, root, fields=None):
    return load_config(f"{name}:scale=small", {"data.dir": str(root), **(fields or {})})


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("cmnist_did", {}),
        ("celeba_bfr", {"data.image_size": 8, "stress.cross_targets": ("smiling",)}),
        ("celeba_bfr", {"data.image_size": 8, "data.memory_limit_mb": 0}),
        ("watermark_bfr", {"data.image_size": 8}),
        ("watermark_bfr", {"data.image_size": 8, "data.memory_limit_mb": 0, "data.crop": 0.5}),
    ],
)
def test_both_routes_give_the_same_examples_in_the_same_order(root, name, fields):
    files, records = (
        DatasetCache().load(config_for(name, root, {**fields, "data.source": source}))
        for source in ("files", "tfds")
    )
    for field in ("fingerprint", "contents", "class_names", "attribute_names", "task"):
        assert getattr(records, field) == getattr(files, field)
    for found, expected in zip(records.splits().values(), files.splits().values(), strict=True):
        assert found.streamed == expected.streamed == ("data.memory_limit_mb" in fields)
        rows = np.arange(len(expected))
        np.testing.assert_equal(found.read(rows), expected.read(rows))
        for field in ("labels", "attributes", "other_labels"):
            np.testing.assert_equal(getattr(found, field), getattr(expected, field))


def test_tfds_did_shuffle(root):
    records = open_split(config_for("cmnist_did", root), "mnist", "test")
    in_files = [row % 10 for row in range(30)]
    assert [example["label"] for example in records] != in_files
    assert [example["label"] for example in records.unshuffled()] == in_files


def test_a_set_that_was_built_unshuffled_keeps_its_order(tmp_path, mnist_copy):
    describe_as(mnist_copy, nondeterministicOrder=True)
    records = open_split(config_for("cmnist_did", tmp_path), "mnist", "test")
    assert list(records.unshuffled()) == list(records)


def test_records_are_scanned_and_decoded_once_until_the_set_changes(tmp_path, monkeypatch):
    write_imagenet(tmp_path / "imagenet", sizes=(3, 1))
    prepare_imagenet(tmp_path)
    config = config_for("watermark_bfr", tmp_path, {"data.image_size": 8, "data.source": "tfds"})
    first = DatasetCache().load(config).fingerprint
    with monkeypatch.context() as patch:
        patch.delattr("rdbench_jax.data.tfds.Records._read")
        assert DatasetCache().load(config).fingerprint == first

    shutil.rmtree(tmp_path / "tensorflow_datasets")
    (tmp_path / f"imagenet/val/{CLASSES[1]}/{CLASSES[1]}_0.png").write_text("<html>")
    prepare_imagenet(tmp_path)
    with pytest.raises(UserError, match=rf"{CLASSES[1]}_0.png in .*validation.* is unreadable"):
        DatasetCache().load(config)
    with config.unlocked():
        config.data.skip_damaged = True
    records = read_photos(config)
    config.data.source = "files"
    files = read_photos(config)
    assert records.labels[2].tolist() == files.labels[2].tolist() == [0, 2, 3]
    assert records.contents == files.contents
    assert f"{CLASSES[1]}_0.png" in records.notes[0]


def test_files_come_first_and_tfds_is_found_in_three_places(root, tmp_path, monkeypatch):
    assert not use_tfds(config_for("cmnist_did", root), "mnist", files_exist=True)
    assert not use_tfds(config_for("cmnist_did", root, {"data.source": "files"}), "mnist", False)
    assert not use_tfds(config_for("cmnist_did", tmp_path), "mnist", files_exist=False)
    assert use_tfds(config_for("cmnist_did", root), "mnist", files_exist=False)
    assert len(DatasetCache().load(config_for("cmnist_did", root / "tensorflow_datasets")).test)
    monkeypatch.setenv("TFDS_DATA_DIR", str(root / "tensorflow_datasets"))
    assert len(DatasetCache().load(config_for("cmnist_did", "")).test) == 30


def test_a_misspelt_folder_never_falls_back_on_imagenet(root):
    with pytest.raises(UserError, match=r"there is no .*my_fotos"):
        DatasetCache().load(config_for("watermark_bfr", root, {"data.folder": "my_fotos"}))


@pytest.mark.parametrize("source", ["auto", "tfds"])
@pytest.mark.parametrize(
    ("config", "name"),
    [("cmnist_did", "mnist"), ("celeba_bfr", "celeb_a"), ("watermark_bfr", "imagenet2012")],
)
def test_a_missing_set_gets_the_command_that_prepares_it(tmp_path, refusal, config, name, source):
    flags = [f"--config.data.dir={tmp_path}", f"--config.data.source={source}"]
    message = refusal(f"--config={config}:scale=small", *flags)
    assert f"tfds build {name} --file_format=array_record" in message


def flip_a_byte(content):
    return content[:900] + bytes([content[900] ^ 1]) + content[901:]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda folder: describe_as(folder, fileFormat="tfrecord"),
            "tfds build mnist --file_format=array_record",
        ),
        (lambda folder: (folder / SHARD).unlink(), f"{SHARD} is missing"),
        (lambda folder: edit(folder / SHARD, lambda content: content[:999]), f"{SHARD} is damaged"),
        (lambda folder: edit(folder / SHARD, flip_a_byte), f"{SHARD} is damaged"),
        (lambda folder: (folder / "dataset_info.json").write_text("{"), "3.0.1 is damaged"),
        (lambda folder: (folder / "features.json").unlink(), "3.0.1 is damaged"),
    ],
)
def test_an_unusable_set_is_named(tmp_path, mnist_copy, refusal, spoil, cause):
    spoil(mnist_copy)
    assert cause in refusal("--config=cmnist_did", f"--config.data.dir={tmp_path}")


@pytest.mark.slow
@needs_loopback
def test_reading_opens_no_connection(root):
    script = f"""
import sys
asked = []
events = ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(lambda name, _: name in events and asked.append(name))
from ml_collections import ConfigDict
from rdbench_jax.data.tfds import open_split
config = ConfigDict({{"data": {{"dir": {str(root)!r}}}}})
print(open_split(config, "mnist", "test").small_images()[0].shape, asked)
"""
    done = subprocess.run(
        isolated([sys.executable, "-c", script]), cwd=ROOT, capture_output=True, text=True
    )
    assert done.stdout.strip() == "(30, 28, 28, 1) []", done.stderr
