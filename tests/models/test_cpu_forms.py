"""What is done only for a CPU's speed: forms of products, and the number of devices."""

import os
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ml_collections import ConfigDict

from rdbench_jax._platform import devices
from rdbench_jax.models import build_model
from rdbench_jax.models.cpu.convolution import convolve, stock_convolution
from rdbench_jax.models.cpu.product import dense_product

CONVOLUTIONS = (lambda x, k: convolve(x, k, 1), lambda x, k: stock_convolution(x, k, 1))
HALVINGS = (lambda x, k: convolve(x, k, 2), lambda x, k: stock_convolution(x, k, 2))
PRODUCTS = (lambda x, k: dense_product(x, k, (((1,), (0,)), ((), ()))), jnp.matmul)


@pytest.mark.parametrize(
    ("forms", "shapes"),
    [
        pytest.param(CONVOLUTIONS, [(5, 3, 6, 2), (3, 3, 2, 4)], id="paired pixels"),
        pytest.param(CONVOLUTIONS, [(5, 4, 7, 2), (3, 3, 2, 4)], id="odd width"),
        pytest.param(CONVOLUTIONS, [(5, 3, 4, 2), (3, 3, 2, 17)], id="many channels"),
        pytest.param(HALVINGS, [(5, 4, 6, 3), (3, 3, 3, 4)], id="stride 2"),
        pytest.param(HALVINGS, [(5, 2, 2, 1), (3, 3, 1, 4)], id="stride 2 to one pixel"),
        pytest.param(PRODUCTS, [(5, 1024), (1024, 3)], id="dense"),
    ],
)
def test_values_and_gradients_are_the_stock_ones_for_several_seeds_at_once(forms, shapes):
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=(2, *shape)) for shape in shapes)

    def evaluate(x, kernel):
        def differentiate(form):
            value, pull_back = jax.vjp(form, x, kernel)
            return value, *pull_back(jnp.cos(jnp.arange(value.size)).reshape(value.shape))

        return [differentiate(form) for form in forms]

    for ours, theirs in zip(*jax.jit(jax.vmap(evaluate))(x, kernel), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4)


def recipe(model="resnet20", batch_size=128, scale="full"):
    return ConfigDict({"model": model, "scale": scale, "train": {"batch_size": batch_size}})


@pytest.fixture
def splits(monkeypatch):
    def decide(*configs, chosen=-1, cores=2, connected=False):
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(cores), raising=False)
        monkeypatch.setattr(devices.hosts, "is_connected", lambda: connected)
        with mock.patch.object(devices, "jax") as fake:
            fake.config.values = {"jax_num_cpu_devices": chosen}
            devices.split_cpu(configs)
        return fake.config.update.call_args_list == [mock.call("jax_num_cpu_devices", 2)]

    return decide


def test_the_cpu_is_split_only_where_it_helps_and_nobody_chose(splits, monkeypatch):
    assert splits(recipe(), recipe("resnet18"))
    assert not splits(recipe(), recipe("mlp"))
    assert not splits(recipe(batch_size=127))
    assert not splits(recipe(scale="frozen"))
    assert not splits(recipe(), chosen=1)
    assert not splits(recipe(), cores=1)
    assert not splits(recipe(), connected=True)
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=1")
    assert not splits(recipe())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "side"), [("mlp", 20), ("resnet20", 8)])
def test_the_plain_forms_give_the_same_result_and_allow_second_derivatives(name, side):
    x = np.random.default_rng(0).normal(size=(2, side, side, 3)).astype(np.float32)
    fast, plain = (build_model(name, 2, plain_forms=wanted) for wanted in (False, True))
    variables = jax.jit(fast.init)(jax.random.key(0), x)

    def slope(model):
        return jax.grad(lambda x: (model.apply(variables, x).logits ** 2).sum())

    gradient, curvature = jax.jit(lambda x: jax.jvp(slope(plain), (x,), (x,)))(x)
    expected = jax.jit(slope(fast))(x)
    np.testing.assert_allclose(gradient, expected, atol=1e-5)
    # With ReLUs and no biases, the gradient of a square is linear along x.
    np.testing.assert_allclose(curvature, gradient, atol=1e-5)
    with pytest.raises(TypeError, match="custom_vjp"):
        jax.jvp(lambda x: fast.apply(variables, x).logits, (x,), (x,))
