import jax
import numpy as np
import pytest

from rdbench_jax.models import build_model, load_backbone, trainable
from rdbench_jax.models.tokenizer import encode

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).normal(size=(32, 5)).astype(np.float32)


@pytest.mark.slow
def test_it_squashes_a_standardised_projection_of_the_plain_features():
    plain, narrow = build_model("mlp", 2), build_model("mlp", 2, bottleneck=3, bottleneck_gain=2.5)
    variables = narrow.init(KEY, ROWS)
    kernel = variables["params"]["backbone"]["bottleneck"]["dense"]["kernel"]
    # The same key gives the layers before the bottleneck the same weights.
    z = np.asarray(plain.apply(plain.init(KEY, ROWS), ROWS).features @ kernel)

    outputs, updated = narrow.apply(variables, ROWS, train=True, mutable=["batch_stats"])
    expected = np.tanh(2.5 * (z - z.mean(0)) / np.sqrt(z.var(0) + 1e-5))
    np.testing.assert_allclose(outputs.features, expected, atol=1e-4)

    # A prediction uses the running statistics, here a tenth of the way from (0, 1).
    expected = np.tanh(2.5 * (z - 0.1 * z.mean(0)) / np.sqrt(0.9 + 0.1 * z.var(0) + 1e-5))
    features = narrow.apply(variables | updated, ROWS[:1]).features
    np.testing.assert_allclose(features, expected[:1], atol=1e-4)


def test_its_gradient_is_that_of_a_gain_of_one():
    def gradient(gain):
        model = build_model("mlp", 2, bottleneck=3, bottleneck_gain=gain)
        variables = model.init(KEY, ROWS)
        return jax.grad(lambda rows: model.apply(variables, rows).features.sum())(ROWS)

    gentle = gradient(1.0)
    assert np.abs(gentle).max() > 0.01
    np.testing.assert_allclose(gradient(30.0), gentle, atol=1e-6)


def test_it_starts_at_random_and_learns_on_a_frozen_pretrained_backbone(tiny_bert):
    inputs = encode(tiny_bert, ["the cat", "dog"], None, 5)
    model = build_model("bert", 2, weights=tiny_bert, frozen=3, bottleneck=2)
    first = jax.jit(model.init)(KEY, inputs)
    variables = load_backbone(model, tiny_bert, first)
    for name in ("params", "batch_stats"):
        pair = (tree[name]["backbone"]["bottleneck"] for tree in (variables, first))
        jax.tree.map(np.testing.assert_array_equal, *pair)
    features = jax.jit(model.apply)(variables, inputs).features
    assert features.shape == (2, 2)
    assert np.isfinite(features).all()  # A text backbone is NaN until it is loaded.
    layers = trainable(model, variables["params"])["backbone"]
    assert [name for name, flags in layers.items() if any(jax.tree.leaves(flags))] == ["bottleneck"]
