import numpy as np
import pytest
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax.data import subsampling
from rdbench_jax.data.dataset import NO_ATTRIBUTES, Dataset, Split
from rdbench_jax.errors import UserError


def dataset(counts, values=None, **fields):
    counts = np.array(counts)
    labels, attributes = np.divmod(
        np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1]
    )
    split = Split({"row": np.arange(len(labels))}, labels, attributes)
    classes, numbers = (tuple(map(str, range(size))) for size in counts.shape)
    return Dataset(split, split, split, classes, values or numbers, None, "", **fields)


def subsample(data, bias, seed=0, **changes):
    fields = {
        "name": "mine",
        **{k: field.default for k, field in subsampling.settings(bias).items()},
        **changes,
    }
    return subsampling.subsample(data, ConfigDict({"bias": bias, "seed": seed, "data": fields}))


CELEBA = dataset([[7163, 6687], [2288, 140]])


@pytest.mark.parametrize(
    ("bias", "counts", "targets"),
    [
        ("unbiased", [[140, 140], [140, 140]], [-1, -1]),
        ("hmhp", [[47, 2288], [2288, 47]], [1, 0]),
        ("hmlp", [[1847, 450], [2288, 9]], [-1, 0]),
    ],
)
def test_two_by_two_keeps_the_most_that_the_bias_allows_in_its_own_direction(bias, counts, targets):
    biased = subsample(CELEBA, bias)
    assert (biased.train_counts.tolist(), biased.bias_targets.tolist()) == (counts, targets)
    assert biased.test is CELEBA.test
    rows = biased.train.inputs["row"]
    assert len(set(rows)) == len(rows)
    np.testing.assert_array_equal(CELEBA.train.labels[rows], biased.train.labels)


def test_lmlp_has_rdbenchs_magnitude_with_any_number_of_classes():
    magnitudes = metrics.bias_magnitude(subsample(CELEBA, "lmlp").train_counts)
    np.testing.assert_allclose(magnitudes, 0.368, atol=0.005)


@pytest.mark.parametrize("bias", metrics.RDBENCH_BIASES)
def test_ten_by_ten_is_rdbenchs_distribution(bias):
    counts = subsample(dataset(np.full((10, 10), 441)), bias).train_counts
    expected = np.sort(metrics.rdbench_joint(bias), axis=None)
    np.testing.assert_allclose(np.sort(counts, axis=None) / counts.sum(), expected, atol=1 / 4500)


def test_several_attributes_are_each_biased_and_independent_given_the_class():
    factors = {"bg": ("u", "c"), "object": ("u", "c")}
    counts = [[2401, 100, 100, 10], [10, 100, 100, 2401]]
    biased = subsample(dataset(counts, factors=factors), "hmhp")
    assert biased.train_counts.tolist() == [[2401, 49, 49, 1], [1, 49, 49, 2401]]


def test_the_largest_direction_reverses_an_attribute_only_to_keep_more():
    factors = {"Male": ("no", "yes"), "Young": ("no", "yes")}
    faces = dataset([[871, 8584, 3636, 6340], [1890, 9417, 2847, 3955]], factors=factors)
    natural, largest = (
        subsample(faces, "hmhp", correlation=0.95, bias_direction=direction)
        for direction in ("natural", "largest")
    )
    assert natural.train_counts.tolist() == [[5, 99, 99, 1890], [1890, 99, 99, 5]]
    assert largest.train_counts.tolist() == [[191, 10, 3636, 191], [191, 3636, 10, 191]]
    assert largest.bias_targets.tolist() == [-1, 1, 0, -1]
    assert largest.task.endswith("at 0.95, against the natural leaning of Young")
    assert subsample(CELEBA, "hmhp", bias_direction="largest").task.endswith("at 0.98")


def test_a_reversed_attribute_points_to_the_other_class():
    biased = subsample(dataset([[49, 98], [98, 980]]), "hmhp", bias_direction="largest")
    assert biased.train_counts.tolist() == [[2, 98], [98, 2]]
    assert biased.bias_targets.tolist() == [1, 0]
    with pytest.raises(UserError, match="needs two classes"):
        subsample(dataset(np.full((3, 2), 9)), "hmhp", bias_direction="largest")


def test_an_evened_out_sample_leans_as_the_whole_set_did():
    multinli = np.array([[67376, 1521], [57498, 11158], [66630, 1992]])
    sample = dataset(np.full((3, 2), 320), natural_counts=multinli)
    assert subsample(sample, "hmlp").bias_targets.tolist() == [-1, 1]


def test_the_seed_decides_which_examples_stay():
    first, again, other = (subsample(CELEBA, "hmhp", s).train.inputs["row"] for s in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist()


def test_what_cannot_be_reached_is_refused():
    with pytest.raises(UserError, match="examples of '1' with '0', and there are none"):
        subsample(dataset([[5, 5], [0, 5]]), "unbiased")
    with pytest.raises(UserError, match="no attribute labels"):
        subsample(dataset([[5], [5]], NO_ATTRIBUTES), "hmhp")
