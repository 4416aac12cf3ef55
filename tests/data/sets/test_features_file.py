"""`custom` on the features that another model made."""

import numpy as np
import pytest

from rdbench_jax.data.encoders import describe_encoder, read_encoder
from rdbench_jax.errors import UserError
from tests.data.loading import load, notes

RNG = np.random.default_rng(0)
X = RNG.normal(3, [1, 10, 100], (200, 3)).astype(np.float32)
Y, A = np.arange(200) % 2, np.arange(200) // 2 % 2
SPLIT = np.repeat(["train", "val", "test"], [120, 40, 40])


@pytest.fixture
def save(tmp_path):
    def write(**arrays):
        np.savez(tmp_path / "f.npz", **{"features": X, "labels": Y, **arrays})
        return tmp_path / "f.npz"

    return write


def test_features_are_standardised_on_the_given_training_split(save):
    dataset = load("custom", path=save(attributes=np.array(["in", "out"])[A], split=SPLIT))
    expected = (X[160:] - X[:120].mean(axis=0)) / X[:120].std(axis=0)
    np.testing.assert_allclose(dataset.test.inputs["row"], expected, atol=1e-5)
    assert (dataset.attribute_names, dataset.test.attributes.tolist()) == (
        ("in", "out"),
        [*A[160:]],
    )


def test_a_split_is_drawn_with_copies_on_one_side_and_attributes_are_optional(save):
    dataset = load("custom", path=save(features=np.tile(X[:100], (2, 1))))
    seen = [len(np.unique(split.inputs["row"], axis=0)) for split in dataset.splits().values()]
    assert seen == [70, 15, 15]
    assert not dataset.has_attributes
    assert "no figures by group" in notes(dataset)


def test_a_column_far_from_zero_is_encoded_as_in_training_whatever_rows_come(save):
    stamped = np.c_[X, 1.7e9 + np.arange(200.0)]
    dataset = load("custom", path=save(features=stamped, split=SPLIT))
    expected = (np.arange(160, 200) - 59.5) / np.arange(120).std()
    np.testing.assert_allclose(dataset.test.inputs["row"][:, 3], expected, atol=1e-5)
    encode = read_encoder(describe_encoder(dataset.encode))
    np.testing.assert_allclose(encode(stamped[160:])["row"], dataset.test.inputs["row"], atol=1e-5)


def test_several_attributes_are_joined_or_picked_by_name(save):
    path = save(attributes=np.c_[A, np.arange(200) % 3], attribute_names=["place", "hour"])
    assert load("custom", path=path).factors == {"place": ("0", "1"), "hour": ("0", "1", "2")}
    assert load("custom", path=path, attribute="hour").attribute_names == ("0", "1", "2")


def test_what_cannot_train_is_refused(save):
    with pytest.raises(UserError, match="Mark the training rows"):
        load("custom", path=save(split=np.full(200, 2)))
    with pytest.raises(UserError, match="Leave scale= out"):
        load("custom:scale=frozen", path=save())
