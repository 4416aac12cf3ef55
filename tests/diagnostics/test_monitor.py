import flax.linen as nn
import jax
import numpy as np
import pytest

from rdbench_jax import metrics
from rdbench_jax.diagnostics import (
    capture_layers,
    capture_nnx_layers,
    head_reliance,
    layer_geometry,
)
from rdbench_jax.errors import UserError

KEY = jax.random.key(0)
LABELS, ATTRIBUTES = np.repeat([0, 1], 100), np.tile([0, 1], 100)


class Tagger(nn.Module):
    @nn.compact
    def __call__(self, tokens, scale):
        shared = nn.Dense(3, name="shared")
        return scale * shared(shared(nn.Dense(3, name="embed")(tokens)))


def test_layers_of_an_unchanged_module_are_captured_and_pooled():
    tokens = jax.random.normal(KEY, (5, 7, 2))
    variables = Tagger().init(KEY, tokens, 1.0)
    output, layers = capture_layers(Tagger(), variables, ["embed"], tokens, scale=2.0)
    np.testing.assert_array_equal(output, Tagger().apply(variables, tokens, 2.0))
    expected = tokens.mean(axis=1) @ variables["params"]["embed"]["kernel"]
    np.testing.assert_allclose(layers["embed"], expected, atol=1e-6)
    with pytest.raises(ValueError, match="Did you mean embed"):
        capture_layers(Tagger(), variables, ["embd"], tokens, 1.0)
    with pytest.raises(ValueError, match="runs 2 times"):
        capture_layers(Tagger(), variables, ["shared"], tokens, 1.0)


@pytest.mark.parametrize(("train_counts", "sign"), [([[9, 1], [1, 9]], 1), ([[1, 9], [9, 1]], -1)])
def test_unbiased_held_out_data_is_paired_as_the_training_data_is(train_counts, sign):
    features = (LABELS + ATTRIBUTES)[:, None].astype(float)
    figures = layer_geometry(metrics.group_centroids(features, LABELS, ATTRIBUTES), train_counts)
    expected = {"ibmi": sign, "balanced_ibmi": sign, "w_ibmi": 1, "normalized_w_ibmi": 2**0.5}
    expected |= {"corrected_w_ibmi": 1, "normalized_corrected_w_ibmi": 2**0.5}
    assert figures == pytest.approx(expected)


def test_a_head_that_reads_the_attribute_stands_out_from_the_random_control():
    features = np.zeros((200, 32))
    features[:, 0], features[:, 1] = 2 * LABELS - 1, 2 * ATTRIBUTES - 1
    kernel = np.zeros((32, 2))
    kernel[:2, 1] = 3, 4
    centroids = metrics.group_centroids(features, LABELS, ATTRIBUTES)
    figures = jax.jit(head_reliance)(KEY, features, centroids, kernel)
    assert (figures["projection_sensitivity"], figures["flip_rate"]) == pytest.approx((0.8, 0.5))
    assert 0 < figures["random_projection_sensitivity"] < 0.1
    assert figures["random_flip_rate"] < 0.1


def test_an_nnx_model_is_watched_under_jit_and_left_as_it_was():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(3, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs))
    (dense, norm), tokens = model.layers, np.random.default_rng(0).normal(size=(5, 7, 3))
    with pytest.warns(UserWarning, match="were dropped"):
        _, layers = jax.jit(lambda x: capture_nnx_layers(model, ["layers/0"], x))(tokens)
    np.testing.assert_allclose(
        layers["layers/0"], tokens.mean(axis=1) @ dense.kernel[...], atol=1e-5
    )
    assert type(dense) is nnx.Linear
    assert not norm.mean[...].any()
    with pytest.raises(UserError, match="Did you mean layers/"):
        capture_nnx_layers(model, ["layer/0"], tokens)
