"""The compiled step gives the same result however its work is divided."""

import math

import jax
import numpy as np
import pytest

from rdbench_jax.data import DatasetCache
from rdbench_jax.methods import METHODS
from rdbench_jax.methods.networks import Networks
from rdbench_jax.methods.stage import Guide
from rdbench_jax.models import BACKBONES
from rdbench_jax.models.classifier import Backbone
from rdbench_jax.models.layers import ConvNorm
from rdbench_jax.training.step import build_steps
from tests.methods.toy import SMALL_ENSEMBLES, OneLayer
from tests.tiny_runs import tiny_config

# The losses of these are parts of the others'.
COVERED = {"erm", "jtt", "dfr", "afr", "self", "rwg", "subg", "disent", "bel", "group_dro"}
FULLEST = [
    f"{name}{'+did' * METHODS[name].has_auxiliary}+bfr" for name in METHODS if name not in COVERED
]
GUIDE = Guide(np.random.default_rng(1).random(1200) < 0.7)
CHOSEN_STRENGTH = Guide(np.full(1200, 2, np.float32))
INDICES = np.random.default_rng(0).integers(1200, size=(2, 64))


class OneConvolution(Backbone):
    def encode(self, x, train):
        return ConvNorm(4, axis_name=self.axis_name)(x, train).reshape(len(x), -1)


@pytest.fixture(autouse=True)
def _small_backbones(monkeypatch):
    monkeypatch.setitem(BACKBONES, "mlp", OneLayer)
    monkeypatch.setitem(BACKBONES, "cnn", OneConvolution)


@pytest.fixture(scope="module")
def dataset():
    return DatasetCache().load(tiny_config())


def steps_for(options, dataset, **overrides):
    # Plain SGD, so that the weights move by the gradients themselves.
    sgd = {"optimizer__name": "sgd", "optimizer__learning_rate": 0.1, "optimizer__momentum": 0.0}
    config = tiny_config(options, **sgd, **overrides)
    return build_steps(config, Networks(config, dataset))


def train(step, dataset, num_devices=1, seeds=(0,), counts=(2,)):
    """Two steps on the same examples. Returns each run's state, less the first weights."""
    guide = CHOSEN_STRENGTH if step.stage.chooses_on_validation else GUIDE
    first = [jax.device_get(step.init(dataset, seed, guide)) for seed in seeds]
    states, done = first, 0
    for count in counts:
        indices = np.roll(INDICES, -done, axis=0).reshape(2, num_devices, -1).swapaxes(0, 1)
        batches = [step.read_batch(dataset, guide, indices)] * len(seeds)
        states, done = step.advance(states, batches, count, False)[0], done + count
    return [
        state._replace(variables=jax.tree.map(np.subtract, state.variables, start.variables))
        for state, start in zip(jax.device_get(states), first, strict=True)
    ]


def assert_close(found, expected, tolerance=1e-4):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max() + 2e-7)


@pytest.mark.slow
@pytest.mark.parametrize("method", FULLEST)
def test_seeds_side_by_side_on_four_devices_train_as_they_do_alone_on_one(method, dataset):
    settings = SMALL_ENSEMBLES | {"disent__swap_start": 0.0}
    for step in steps_for(f"method={method}", dataset, **settings):
        alone = [*train(step, dataset, seeds=[0]), *train(step, dataset, seeds=[1])]
        assert alone[0].window["loss"][0] != alone[1].window["loss"][0]
        for network in alone[0].variables.values():
            assert max(np.abs(change).max() for change in jax.tree.leaves(network)) > 1e-4
        assert_close(train(step, dataset, 4, seeds=[0, 1]), alone)


@pytest.mark.slow
@pytest.mark.device
def test_batch_norm_augmentation_and_every_bfr_term_ignore_the_devices_too(dataset):
    if (count := math.gcd(64, jax.local_device_count())) == 1:
        pytest.skip("comparing several devices with one needs an even number of them")
    terms = {
        "bfr__alignment_weight": 1.0,
        "bfr__separation_weight": 1.0,
        "bfr__running_decay": 0.5,
        "backbone__bottleneck": 3,
        "augment__flip": True,
        "augment__shift": 1,
    }
    (step,) = steps_for("method=group_dro+bfr,model=cnn", dataset, **terms)
    with jax.default_matmul_precision("highest"):  # or an accelerator's rounding would hide faults
        several, one = (train(step, dataset, each, counts=[1]) for each in (count, 1))
    assert_close(several, one, 1e-3)


@pytest.mark.slow
def test_the_length_of_a_dispatch_changes_nothing(dataset):
    (step,) = steps_for("method=lff+did", dataset)
    together, apart = train(step, dataset, counts=[2]), train(step, dataset, counts=[1, 1])
    jax.tree.map(np.testing.assert_array_equal, together, apart)


@pytest.mark.device
def test_bfloat16_follows_float32(dataset):
    (full,), (half,) = (
        train(*steps_for("method=erm", dataset, train__dtype=dtype), dataset)
        for dtype in ("float32", "bfloat16")
    )
    assert half.window["loss"][0] != full.window["loss"][0]
    assert half.window["loss"][0] == pytest.approx(full.window["loss"][0], rel=0.01)
