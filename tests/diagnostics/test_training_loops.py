"""Capturing layers while a model trains, and the monitor's history."""

import warnings

import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rdbench_jax.diagnostics import Monitor, capture_layers, capture_nnx_layers
from rdbench_jax.errors import UserError

LABELS, SIGNS = np.repeat(["cat", "dog"], 10), np.tile([-1, 1], 10)
X = (np.random.default_rng(0).normal(size=(20, 3)) + 2 * SIGNS[:, None] + 5).astype(np.float32)


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, momentum=0.5, epsilon=0, name="norm")(x)
        self.sow("intermediates", "mean", x.mean())
        return nn.Dense(2, name="head")(x)


@pytest.fixture(scope="module")
def variables():
    return Normed().init(jax.random.key(0), X, False)


@pytest.fixture
def nnx():
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


@pytest.fixture
def model(nnx):
    rngs = nnx.Rngs(0)
    norm = nnx.BatchNorm(3, momentum=0.5, epsilon=0, rngs=rngs)
    return nnx.Sequential(norm, nnx.Dropout(0.5, rngs=rngs))


def w_ibmi(features):
    means = features.reshape(2, 5, 2, -1).mean(axis=1)
    return np.linalg.norm(means[:, 0] - means[:, 1], axis=1).mean()


@pytest.mark.parametrize("mutable", [["batch_stats"], "batch_stats", True])
def test_linen_returns_what_apply_returns(variables, mutable):
    found, layers = capture_layers(Normed(), variables, ["norm"], X, True, mutable=mutable)
    jax.tree.map(assert_allclose, found, Normed().apply(variables, X, True, mutable=mutable))
    assert_allclose(found[1]["batch_stats"]["norm"]["mean"], X.mean(axis=0) / 2, rtol=1e-5)
    assert_allclose(layers["norm"], (X - X.mean(axis=0)) / X.std(axis=0), atol=1e-4)


def test_nnx_keeps_its_updates_through_jit_and_grad(nnx, model):
    twin = nnx.clone(model)

    def train(model, forward):
        step = nnx.jit(nnx.grad(lambda model: (forward(model) ** 2).sum()))
        return [step(model), step(model), nnx.state(model, nnx.BatchStat)]

    found = train(
        model, lambda m: capture_nnx_layers(m, ["layers/1"], X, mutable=True)[1]["layers/1"]
    )
    jax.tree.map(assert_allclose, found, train(twin, lambda m: m(X)))
    assert_allclose(model.layers[0].mean[...], 0.75 * X.mean(axis=0), rtol=1e-5)
    with pytest.raises(TypeError):
        capture_nnx_layers(model, ["layers/0"], X, mutable=True, wrong=1)
    assert type(model.layers[0]) is nnx.BatchNorm


def test_nnx_says_when_it_drops_updates_and_only_then(model):
    with pytest.warns(UserWarning, match="mutable=True"):
        capture_nnx_layers(model, ["layers/0"], X)
    with warnings.catch_warnings(action="error", category=UserWarning):
        capture_nnx_layers(model, ["layers/0"], X, mutable=False)
        model.eval()
        capture_nnx_layers(model, ["layers/0"], X)
    assert not model.layers[0].mean[...].any()


@pytest.mark.slow
def test_the_monitor_follows_the_variables_whatever_the_batch_size(variables, ax):
    monitor = Monitor(Normed(), ["norm", "head"], X, LABELS, SIGNS, batch_size=8, train=False)
    shrunk = variables | {"batch_stats": {"norm": {"mean": np.zeros(3), "var": np.full(3, 4.0)}}}
    for step, weights in ((0, variables), (7, variables), (7, shrunk)):
        monitor.record(step, weights)

    expected = [w_ibmi(X), w_ibmi(X) / 2]
    assert monitor.to_frame().w_ibmi[:, "norm"].to_dict() == pytest.approx(
        dict(zip((0, 7), expected, strict=True))
    )
    assert_allclose(monitor.plot("w_ibmi", ax).lines[0].get_data(), [[0, 7], expected], rtol=1e-5)
    assert monitor.centroids["head"].to_frame().examples["dog", -1] == 5
    assert [line.split()[:2] for line in repr(monitor).splitlines()[1:3]] == [
        ["7", "norm"],
        ["7", "head"],
    ]
    with pytest.raises(UserError, match="new Monitor"):
        monitor.record(0, variables)
    with pytest.raises(UserError, match="Did you mean w_ibmi"):
        monitor.plot("wibmi")


def test_the_monitor_measures_an_nnx_model_in_eval_mode_and_leaves_it_training(model):
    monitor = Monitor(model, "layers/1", X, LABELS, SIGNS)
    assert monitor.record(0, model)["layers/1"]["w_ibmi"] == pytest.approx(w_ibmi(X), 1e-5)
    assert not model.layers[0].mean[...].any()
    model(X)
    scaled = X / np.sqrt(0.5 + X.var(axis=0) / 2)
    assert monitor.record(1, model)["layers/1"]["w_ibmi"] == pytest.approx(w_ibmi(scaled), 1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": X[:5]}, r"20 labels, but \[5\] inputs"),
        ({"attributes": SIGNS[:5]}, "attributes must have shape"),
        ({"pairing_counts": np.ones((3, 3))}, "pairing_counts must have shape"),
        ({"layers": []}, "needs a layer"),
    ],
)
def test_a_monitor_is_refused_before_training(change, message):
    arguments = {"layers": ["norm"], "inputs": X, "labels": LABELS, "attributes": SIGNS}
    with pytest.raises(ValueError, match=message):
        Monitor(Normed(), **arguments | change)
