import numpy as np
import pytest

from rdbench_jax.configuration import load_config
from rdbench_jax.data import DatasetCache
from rdbench_jax.data.splitting import hold_out
from rdbench_jax.errors import UserError
from tests.data.fakes import cifar10c as fake
from tests.fake_data import edit
from tests.fake_tfds import write_tfds

FOLDER = "cifar-10-batches-bin"


def load(root, bias="hmlp", **fields):
    return DatasetCache().load(
        load_config(f"cifar10c_did:bias={bias}", {"data.dir": str(root), **fields})
    )


def test_images_keep_their_labels_and_get_the_named_corruption(tmp_path):
    fake.write(tmp_path)
    clean, labels = fake.write_batch(tmp_path / FOLDER / "test_batch.bin", 100, seed=9)
    dataset = load(tmp_path)
    np.testing.assert_array_equal(dataset.test.labels, labels)
    np.testing.assert_array_equal(dataset.counts(dataset.test), np.ones((10, 10)))
    rows = np.flatnonzero(dataset.test.attributes == dataset.attribute_names.index("contrast"))
    means = clean[rows].mean(axis=(1, 2), keepdims=True)
    found = dataset.test.inputs["image"][rows]
    np.testing.assert_allclose(found, 0.85 * means + 0.15 * clean[rows], atol=0.51)


def test_training_follows_the_quotas(tmp_path):
    fake.write(tmp_path, size=40)  # 18 training images a class
    expected = 9 * np.eye(10) + (1 - np.eye(10))
    np.testing.assert_array_equal(load(tmp_path, "lmlp").train_counts, expected)


def test_tfds_gives_the_same_examples(tmp_path):
    names = {"train": [f"data_batch_{n}" for n in range(1, 6)], "test": ["test_batch"]}
    splits = {}
    for split, files in names.items():
        batches = [
            fake.write_batch(tmp_path / "files" / FOLDER / f"{name}.bin", 10, [len(split), seed])
            for seed, name in enumerate(files)
        ]
        pairs = zip(*map(np.concatenate, zip(*batches, strict=True)), strict=True)
        splits[split] = [(key, {"image": x, "label": int(y)}) for key, (x, y) in enumerate(pairs)]
    write_tfds(tmp_path / "prepared", "cifar10", splits)
    files, prepared = load(tmp_path / "files"), load(tmp_path / "prepared")
    assert files.fingerprint == prepared.fingerprint
    for one, other in zip(files.splits().values(), prepared.splits().values(), strict=True):
        np.testing.assert_equal(vars(one), vars(other))


def test_the_pickled_version_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "cifar-10-batches-py").mkdir()
    with pytest.raises(UserError, match=r"(?s)Python version.*cifar-10-binary.tar.gz.*tfds build"):
        load(tmp_path)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: b"\x0a" + data[1:]]
)
def test_a_damaged_batch_is_named(tmp_path, damage):
    fake.write(tmp_path)
    edit(tmp_path / FOLDER / "test_batch.bin", damage)
    with pytest.raises(UserError, match=r"test_batch\.bin is truncated or damaged"):
        load(tmp_path)


def test_hold_out_rounds_up_and_leaves_one():
    strata = np.repeat([5, 0, 2, 1], [30, 11, 2, 1])
    assert np.bincount(strata[hold_out(strata, 0.1)]).tolist() == [2, 0, 1, 0, 0, 3]


@pytest.mark.slow
def test_the_real_set_has_the_designed_bias(real_data):
    dataset = load(real_data(FOLDER))
    assert "official counts" not in " ".join(dataset.notes)
    assert dataset.train_counts[:, 0].tolist() == [4410] + [10] * 9
    assert np.all(dataset.counts(dataset.validation) == 50)
    assert np.all(dataset.counts(dataset.test) == 100)
