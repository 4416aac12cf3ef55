import jax
import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.special import erf, softmax

from rdbench_jax.diagnostics import capture_layers
from rdbench_jax.errors import UserError
from rdbench_jax.models import build_model, load_backbone, monitored_layers
from rdbench_jax.models.tokenizer import PADDING, encode
from tests.fake_models import state_pooling, write_tiny_bert
from tests.models.conftest import WORDS

KEY = jax.random.key(0)
TEXTS, PAIRS = ["the cat sleeps", "dog"], ["the dog, sleeping", ""]


def run(name, weights, inputs, layers=(), **fields):
    model = build_model(name, 2, weights=weights, **fields)
    shapes = jax.eval_shape(model.init, KEY, inputs)
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    layers = (*monitored_layers(name), *layers)
    forward = jax.jit(lambda variables, x: capture_layers(model, variables, layers, x)[1])
    return jax.device_get(forward(load_backbone(model, weights, zeros), inputs))


def numpy_states(weights, row):
    """The states of one unpadded example, after the embeddings and after both layers."""
    tensors = load_file(f"{weights}/model.safetensors")

    def dense(name, x):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * tensors[f"{name}.LayerNorm.weight"] + tensors[f"{name}.LayerNorm.bias"]

    ids = {"word": row[:, 0], "token_type": row[:, 1], "position": np.arange(len(row))}
    x = sum(tensors[f"embeddings.{table}_embeddings.weight"][i] for table, i in ids.items())
    yield (x := norm("embeddings", x))
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        parts = [dense(f"{layer}.attention.self.{part}", x) for part in ("query", "key", "value")]
        heads = zip(*(np.hsplit(part, 2) for part in parts), strict=True)
        attended = np.hstack([softmax(q @ k.T / 8**0.5, axis=1) @ v for q, k, v in heads])
        x = x + dense(f"{layer}.attention.output.dense", attended)
        x = norm(f"{layer}.attention.output", x)
        inner = dense(f"{layer}.intermediate.dense", x)
        inner = inner * (1 + erf(inner / 2**0.5)) / 2
        yield (x := norm(f"{layer}.output", x + dense(f"{layer}.output.dense", inner)))


def test_features_and_monitored_layers_follow_the_formulas_without_the_padding(tiny_bert):
    inputs = encode(tiny_bert, TEXTS, PAIRS, 16)
    found = run("bert", tiny_bert, inputs, ["backbone/mean0", "backbone/mean1"])
    for index, row in enumerate(inputs):
        states = list(numpy_states(tiny_bert, row[row[:, 2] != PADDING]))
        depths = {"mean0": 0, "mean1": 1, "early": 0, "middle": 1, "late": 1}
        expected = {f"backbone/{tap}": states[depth].mean(0) for tap, depth in depths.items()}
        for layer, value in {**expected, "backbone": states[2][0]}.items():
            np.testing.assert_allclose(found[layer][index], value, atol=2e-5, err_msg=layer)


@pytest.mark.parametrize(
    ("stated", "given", "pool"),
    [
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, "", np.mean),
        ({"pooling_mode": "max"}, "", np.max),
        ({"pooling_mode": "mean"}, "cls", lambda states, axis: states[0]),
    ],
)
def test_tokens_are_pooled_as_the_checkpoint_or_the_user_says(tiny_bert, stated, given, pool):
    state_pooling(tiny_bert, **stated)
    inputs = encode(tiny_bert, TEXTS, PAIRS, 16)
    for row, found in zip(
        inputs, run("bert", tiny_bert, inputs, pooling=given)["backbone"], strict=True
    ):
        *_, states = numpy_states(tiny_bert, row[row[:, 2] != PADDING])
        np.testing.assert_allclose(found, pool(states, axis=0), atol=2e-5)


def test_a_pooling_that_isnt_implemented_is_refused(tiny_bert):
    state_pooling(tiny_bert, pooling_mode_cls_token=True, pooling_mode_mean_tokens=True)
    with pytest.raises(UserError, match=r"cls and mean.*Set backbone\.pooling"):
        build_model("bert", 2, weights=tiny_bert)


def test_distilbert_ignores_padding_and_segments(tmp_path):
    weights = write_tiny_bert(tmp_path, WORDS, family="distilbert", depth=1)
    inputs = encode(weights, TEXTS, PAIRS, 16)
    altered = inputs.copy()
    altered[..., 1] = 0
    altered[inputs[..., 2] == PADDING, 0] = 7
    for values in run("distilbert", weights, np.concatenate([inputs, altered])).values():
        np.testing.assert_allclose(values[:2], values[2:], atol=1e-6)
        assert np.abs(values[0] - values[1]).max() > 0.05


def test_bfloat16_is_near_float32(tiny_bert):
    inputs = encode(tiny_bert, TEXTS, PAIRS, 16)
    *_, exact = numpy_states(tiny_bert, inputs[0, inputs[0, :, 2] != PADDING])
    rounded = run("bert", tiny_bert, inputs, dtype="bfloat16")["backbone"]
    assert 1e-4 < np.abs(exact[0] - rounded[0]).max() < 0.1


def test_no_layer_that_includes_padding_can_be_monitored(tiny_bert):
    inputs = encode(tiny_bert, TEXTS, None, 8)
    model = build_model("bert", 2, weights=tiny_bert)
    _, state = jax.eval_shape(
        lambda: model.apply(model.init(KEY, inputs), inputs, capture_intermediates=True)
    )
    for name, calls in state["intermediates"]["backbone"].items():
        if name != "__call__":
            assert list(calls) == ["__call__"]
    with pytest.raises(UserError, match="Name another"):
        run("bert", tiny_bert, inputs, ["backbone/layer1"])


@pytest.mark.parametrize(
    ("shape", "message"), [((1, 17, 3), "at most 16 tokens"), ((1, 8), r"\[N, T, 3\]")]
)
def test_inputs_that_dont_fit_are_refused(tiny_bert, shape, message):
    with pytest.raises(UserError, match=message):
        run("bert", tiny_bert, np.zeros(shape, np.int32))


def test_a_text_model_that_was_never_loaded_has_no_random_weights(tiny_bert):
    model = build_model("bert", 2, weights=tiny_bert)
    inputs = encode(tiny_bert, TEXTS, None, 8)
    embeddings = jax.jit(lambda: model.init(KEY, inputs)["params"]["backbone"]["embeddings"])()
    assert all(np.isnan(weight).all() for weight in embeddings.values())
