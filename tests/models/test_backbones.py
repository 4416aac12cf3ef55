import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rdbench_jax.diagnostics import capture_layers
from rdbench_jax.models import (
    BACKBONES,
    build_model,
    monitored_layers,
)
from rdbench_jax.models.cpu.convolution import (
    convolve,
    max_pool,
    product_convolution,
    stock_convolution,
)
from rdbench_jax.models.layers import BatchNorm
from tests.fake_models import write_tiny_bert

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("name", "side", "classes", "parameters"),
    [
        ("mlp", 28, 10, 2352 * 100 + 2 * 100 * 100 + 3 * 100 + 1010),
        ("resnet18", 224, 1000, 11_689_512),  # torchvision's count
        ("resnet20", 32, 10, 272_474),
        ("resnet50", 224, 1000, 25_557_032),
    ],
)
def test_models_have_their_published_size(name, side, classes, parameters):
    variables = jax.eval_shape(build_model(name, classes).init, KEY, jnp.ones((1, side, side, 3)))
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == parameters


@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.slow
def test_bfloat16_models_keep_float32_weights_statistics_and_outputs(name, tmp_path):
    is_text = "text" in BACKBONES[name].MODALITIES
    weights = write_tiny_bert(tmp_path, [], family=name) if is_text else ""
    inputs = np.ones((2, 8, 3), np.int32) if is_text else np.ones((2, 32, 32, 3), np.float32)
    model = build_model(name, 3, dtype="bfloat16", weights=weights)

    def trace(inputs):
        variables = model.init(KEY, inputs)
        _, statistics = model.apply(variables, inputs, train=True, mutable=["batch_stats"])
        return (
            variables,
            statistics,
            capture_layers(model, variables, monitored_layers(name), inputs),
        )

    program, shapes = jax.make_jaxpr(trace, return_shape=True)(inputs)
    assert "bf16" in str(program)
    assert {leaf.dtype for leaf in jax.tree.leaves(shapes)} == {np.dtype("float32")}


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [((8, 8), 3, 1), ((7, 10), 3, 2), ((2, 2), 3, 1), ((5, 6), 1, 2), ((9, 9), 7, 2)],
)
@pytest.mark.parametrize("form", [convolve, product_convolution])
def test_every_form_of_convolution_has_the_same_value_and_gradients(form, shape, size, stride):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(2, *shape, 3)), rng.normal(size=(size, size, 3, 4))

    def evaluate(function):
        value, pull_back = jax.vjp(lambda x, kernel: function(x, kernel, stride), x, kernel)
        return value, *pull_back(jnp.cos(jnp.arange(value.size)).reshape(value.shape))

    found, expected = jax.jit(lambda: (evaluate(form), evaluate(stock_convolution)))()
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("shape", [(8, 8), (7, 10)])
def test_pooling_has_flaxs_value_and_gradient(shape):
    def evaluate(pool):
        x = jax.random.normal(KEY, (2, *shape, 3))
        return jax.jit(jax.value_and_grad(lambda x: jnp.sum(pool(nn.relu(x)) ** 2)))(x)

    ours = evaluate(max_pool)
    theirs = evaluate(lambda x: nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1))))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), ours, theirs)


@pytest.mark.parametrize("train", [True, False])
def test_batch_norm_agrees_with_flaxs(train):
    x = 2 + 3 * jax.random.normal(KEY, (6, 4, 4, 5))
    variables = jax.tree.map(lambda leaf: leaf + 0.5, BatchNorm().init(KEY, x, False))
    ours = BatchNorm().apply(variables, x, train, mutable=["batch_stats"])
    theirs = nn.BatchNorm(not train, momentum=0.9).apply(variables, x, mutable=["batch_stats"])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, theirs)
