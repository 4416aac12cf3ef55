"""Colored MNIST and the coloured bundled digits."""

import gzip

import numpy as np
import pytest

from rdbench_jax import metrics
from rdbench_jax.configuration import load_config
from rdbench_jax.data import DatasetCache
from rdbench_jax.data.images.coloring import COLORS
from rdbench_jax.data.quotas import assign_attributes
from tests.fake_data import edit, write_mnist
from tests.tiny_runs import tiny_config


def load_mnist(root, options="", **overrides):
    config = load_config(f"cmnist_did:{options}", {"data.dir": str(root), **overrides})
    return DatasetCache().load(config)


@pytest.mark.parametrize("bias", metrics.RDBENCH_BIASES)
def test_quotas_are_within_one_example_of_the_joint(bias):
    rng = np.random.default_rng(0)
    labels, joint = rng.integers(10, size=5003), np.asarray(metrics.rdbench_joint(bias), float)
    counts = np.zeros((10, 10))
    np.add.at(counts, (labels, assign_attributes(labels, joint, rng)), 1)
    assert np.abs(counts - np.bincount(labels)[:, None] * 10 * joint).max() < 1


def test_inputs_are_grey_level_times_the_attributes_colour(tmp_path):
    write_mnist(tmp_path / "mnist")
    dataset = load_mnist(tmp_path)
    stored = dataset.train.read(np.arange(50))
    colours = np.array(list(COLORS.values()))[dataset.train.attributes[:50]]
    np.testing.assert_allclose(stored["tint"], colours, atol=0.03)
    expected = stored["grey"][..., None] / 255 * stored["tint"][:, None, None]
    np.testing.assert_allclose(dataset.prepare(stored), expected, atol=1e-6)


def test_held_out_splits_are_unbiased_and_the_same_under_every_bias(tmp_path):
    write_mnist(tmp_path / "mnist")
    first, second = load_mnist(tmp_path, "bias=hmhp"), load_mnist(tmp_path, "bias=lmlp")
    assert (first.counts(first.test) == 2).all()
    np.testing.assert_array_equal(first.test.inputs["tint"], second.test.inputs["tint"])
    assert first.bias_targets.tolist() == list(range(10))
    assert load_mnist(tmp_path, "bias=hmlp").bias_targets.tolist() == [0] + [-1] * 9


def test_no_digit_is_in_two_splits():
    dataset = DatasetCache().load(tiny_config())
    images = [{row.tobytes() for row in s.inputs["grey"]} for s in dataset.splits().values()]
    assert list(map(len, images)) == [1200, 200, 397]
    assert len(set.union(*images)) == 1797


def test_torchvisions_gzipped_files_give_the_same_data(tmp_path):
    write_mnist(tmp_path / "plain" / "mnist")
    write_mnist(tmp_path / "zipped" / "MNIST" / "raw")
    for path in list((tmp_path / "zipped" / "MNIST" / "raw").iterdir()):
        edit(path, gzip.compress)
        path.rename(f"{path}.gz")
    assert load_mnist(tmp_path / "plain").fingerprint == load_mnist(tmp_path / "zipped").fingerprint


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("train-images-idx3-ubyte", lambda content: content[:-9], "truncated"),
        ("t10k-labels-idx1-ubyte", lambda content: b"", "IDX header"),
        ("t10k-labels-idx1-ubyte", lambda content: content[:-1] + b"\x0c", "label 12"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, refusal, name, change, cause):
    write_mnist(tmp_path / "mnist")
    edit(tmp_path / "mnist" / name, change)
    message = refusal("--config=cmnist_did", f"--config.data.dir={tmp_path}")
    assert name in message
    assert cause in message


def test_real_mnist_has_rdbenchs_magnitudes(real_data):
    dataset = load_mnist(real_data("mnist"), "bias=hmlp")
    assert list(map(len, dataset.splits().values())) == [55_000, 5_000, 10_000]
    magnitudes = metrics.bias_magnitude(dataset.counts(dataset.train))
    np.testing.assert_allclose(magnitudes, [3.198] + [0.288] * 9, atol=0.03)
