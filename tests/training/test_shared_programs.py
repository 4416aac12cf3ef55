"""The trials of a search share a compiled step, and still train at their own values."""

import jax
import numpy as np
import pytest

from rdbench_jax._platform import devices
from rdbench_jax.methods.networks import Networks
from rdbench_jax.training.step import Step
from tests.methods.toy import TOY, toy_config


@pytest.mark.parametrize(
    ("method", "field"),
    [("erm", "optimizer__learning_rate"), ("disent", "lff__q"), ("rwg+bfr", "bfr__weight")],
)
def test_another_value_is_the_same_program_with_another_result(method, field):
    programs, weights = [], []
    for value in (0.1, 0.9):
        config = toy_config(f"method={method}", **{field: value})
        networks = Networks(config, TOY)
        step = Step(config, networks, networks.last)
        arguments = step.init(TOY, 0), step.read_batch(TOY, None, np.arange(0, 128, 4)[None])
        update = jax.jit(jax.vmap(step.update, (None, 0), axis_name=devices.AXIS))
        programs.append(update.lower(*arguments).as_text())
        weights.append(
            np.concatenate([*map(np.ravel, jax.tree.leaves(update(*arguments).variables))])
        )
    assert programs[0] == programs[1]
    assert np.abs(weights[0] - weights[1]).max() > 1e-4
