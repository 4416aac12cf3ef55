"""What a run promises on any devices, with convolutions, batch norm and random views."""

import signal

import jax
import numpy as np
import pytest

from rdbench_jax.data import DatasetCache
from rdbench_jax.errors import Preempted
from rdbench_jax.methods.networks import Networks
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.run import Run
from rdbench_jax.training.step import Step, build_steps
from rdbench_jax.training.train import train_stages
from tests.tiny_runs import read_log, tiny_config

pytestmark = [pytest.mark.device, pytest.mark.slow]

ADVICE = "On a GPU, set XLA_FLAGS=--xla_gpu_deterministic_ops=true."


@pytest.fixture(scope="module")
def weights_after():
    fields = {"train__steps": 20, "train__steps_per_dispatch": 1, "augment__shift": 1}
    batch_size = 16 * jax.device_count()
    config = tiny_config("method=lff+did+bfr,model=cnn", train__batch_size=batch_size, **fields)
    dataset = DatasetCache().load(config)
    networks = Networks(config, dataset)
    steps = build_steps(config, networks)

    def run(folder):
        (selected,), _ = train_stages([Run(config, dataset, Folder(folder), networks)], [steps])
        return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(selected.variables)])

    return run


@pytest.fixture(scope="module")
def first(weights_after, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    return weights_after(folder), read_log(folder)


def test_a_run_repeats_to_the_last_bit(weights_after, first, tmp_path):
    np.testing.assert_array_equal(weights_after(tmp_path), first[0], ADVICE)
    assert read_log(tmp_path) == first[1]


def test_a_resumed_run_ends_as_one_that_was_never_stopped(weights_after, first, tmp_path):
    advance = Step.advance

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return advance(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Step, "advance", interrupted)
        with pytest.raises(Preempted) as stop:
            weights_after(tmp_path)
    assert 0 < stop.value.step < 20
    np.testing.assert_array_equal(weights_after(tmp_path), first[0], ADVICE)
    assert read_log(tmp_path) == first[1]
