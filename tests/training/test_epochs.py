"""train.epochs counts passes over the training split, whatever the batch size."""

import math

import numpy as np
import pytest

from rdbench_jax.configuration import load_config
from rdbench_jax.errors import UserError
from rdbench_jax.experiment import run_experiment
from rdbench_jax.methods.stage import in_steps
from rdbench_jax.runs.run import open_run
from tests.tiny_runs import read_log, tiny_config

FACES = 162_770


@pytest.mark.parametrize(
    ("flags", "steps", "eval_every"),
    [
        ({}, 50 * 1272, 1272),
        ({"train.batch_size": 256}, 50 * 636, 636),
        ({"train.epochs": 2}, 2 * 1272, 1272),
        ({"train.steps": 7}, 7, 1272),
    ],
)
def test_a_published_recipe_keeps_its_epochs_unless_a_flag_sets_a_length(flags, steps, eval_every):
    train = in_steps(load_config("celeba_bfr", flags), FACES).train
    assert (train.steps, train.eval_every) == (steps, eval_every)


def test_two_lengths_are_refused(tmp_path):
    with pytest.raises(UserError, match="They are 7 and 2"):
        load_config("celeba_bfr", {"train.steps": 7, "train.epochs": 2})
    config = tiny_config()
    config.train.epochs = 2
    with pytest.raises(UserError, match="They are 40 and 2"):
        run_experiment(config, tmp_path)


@pytest.mark.slow
def test_a_run_in_epochs_validates_after_each_goes_on_to_more_and_opens(tmp_path):
    for epochs in (1, 2):
        lengths = {"train__steps": 0, "train__epochs": epochs, "train__eval_every": 0}
        results = run_experiment(tiny_config("method=erm", **lengths), tmp_path)
    epoch = math.ceil(np.sum(results["data"]["counts"]["train"]) / 64)
    validated = [line["step"] for line in read_log(tmp_path) if "validation/accuracy" in line]
    assert validated == [epoch, 2 * epoch]
    assert open_run(tmp_path)[1].step == 2 * epoch
    assert open_run(tmp_path / f"steps-{epoch}")[1].step == epoch
