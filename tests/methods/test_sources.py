"""Where XRM, BiasEnsemble and DisEnt follow their authors' code in how a stage is trained."""

import dataclasses

import jax
import numpy as np
import pytest

from rdbench_jax.errors import UserError
from rdbench_jax.methods import build_method
from rdbench_jax.methods.networks import Networks
from rdbench_jax.methods.stage import MAIN, Task
from rdbench_jax.training.batches import step_sampler
from rdbench_jax.training.step import Step
from tests.methods.toy import TOY, toy_config

ROWS = np.arange(0, 128, 4)
TASK = Task(2, 2, (2, 2, 3), 16, None)


def step_of(config, earlier=False, **changes):
    networks = Networks(config, TOY)
    stage = networks.last.previous if earlier else networks.last
    return Step(config, networks, dataclasses.replace(stage, **changes))


def states(step, *batches):
    """The first state, and that after each batch."""
    found = [jax.device_get(step.init(TOY, 0))]
    for rows in batches:
        batch = step.read_batch(TOY, None, rows[None, None])
        found += jax.device_get(step.advance(found[-1:], [batch], 1, False)[0])
    return found


def test_xrms_twins_start_without_an_opinion_and_so_flip_no_label_at_first():
    first, second = states(step_of(toy_config("method=xrm"), earlier=True), ROWS)
    np.testing.assert_array_equal(second.method.labels, TOY.train.labels)
    assert second.window["loss"][0] == pytest.approx(np.log(2))
    for twin in first.variables.values():
        assert not twin["params"]["head"]["kernel"].any()
        assert twin["params"]["backbone"]["hidden1"]["kernel"].all()


@pytest.mark.parametrize(
    ("fields", "modality", "linear"),
    [
        ({"backbone__weights": "some"}, "image", True),
        ({"backbone__weights": "some"}, "text", False),
        ({"backbone__weights": "some", "backbone__bottleneck": 1}, "image", False),
        ({"backbone__weights": "some", "xrm__linear": False}, "image", False),
        ({}, "image", False),
    ],
)
def test_xrms_twins_are_linear_on_pretrained_images_and_decay_little(fields, modality, linear):
    config = toy_config("method=xrm", optimizer__weight_decay=1.0, **fields)
    last = build_method(config, TASK._replace(modality=modality))
    assert (last.previous.heads_only, last.previous.optimizer["weight_decay"]) == (linear, 1e-3)
    assert ("learning_rate" in last.previous.optimizer) == linear
    assert not any([last.heads_only, last.zero_heads, last.optimizer])


def test_a_stage_of_heads_alone_takes_a_logistic_regressions_step_at_its_own_rate():
    config = toy_config("method=erm", optimizer__weight_decay=0.5)
    step = step_of(config, heads_only=True, zero_heads=True, optimizer={"learning_rate": 2.0})
    before, after = (state.variables[MAIN]["params"] for state in states(step, ROWS))
    jax.tree.map(np.testing.assert_array_equal, before["backbone"], after["backbone"])
    layer = before["backbone"]["hidden1"]
    features = np.tanh(TOY.train.inputs["x"][ROWS].reshape(32, -1) @ layer["kernel"])
    gradient = features.T @ (0.5 - np.eye(2)[TOY.train.labels[ROWS]]) / 32
    np.testing.assert_allclose(after["head"]["kernel"], -2 * gradient, atol=1e-6)


def test_a_stages_mistaken_optimizer_is_refused():
    for changes, message in (({"learningrate": 1}, "mean learning_rate"), ({"name": "x"}, "adam")):
        with pytest.raises(UserError, match=message):
            step_of(toy_config("method=erm"), optimizer=changes)


def test_the_ensembles_members_take_turns_at_one_stream_of_batches():
    own, shared = (
        step_sampler(step_of(toy_config("method=bel", **fields), earlier=True), TOY.train, 0, None)
        for fields in ({"bel__steps": 3}, {"bel__steps": 3, "bel__own_batches": False})
    )
    np.testing.assert_array_equal(own(1).reshape(32, 2).T, [shared(1), shared(4)])


def test_each_member_learns_from_its_own_batch_alone():
    own, shared = (
        step_of(toy_config("method=bel", bel__own_batches=flag), earlier=True)
        for flag in (True, False)
    )
    batches = {"member1": ROWS, "member2": ROWS[::-1] + 1}
    together = states(own, np.stack([*batches.values()], axis=1).ravel())[-1].variables
    for member, rows in batches.items():
        alone = states(shared, rows)[-1].variables[member]
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), together[member], alone
        )


def test_disent_halves_its_rate_every_ten_thousand_steps_once_it_swaps():
    for method in ("disent", "bed"):
        factor = build_method(toy_config(f"method={method}", train__steps=50_000), TASK).rate_factor
        steps = np.array([0, 10_000, 19_999, 20_000, 30_000, 49_999])
        assert factor(steps).tolist() == [1, 1, 1, 0.5, 0.25, 0.125]


def test_a_rate_factor_scales_that_steps_update():
    config = toy_config("method=erm")
    plain, halved = (
        np.diff([s.variables[MAIN]["params"]["head"]["kernel"] for s in found], axis=0)
        for factor in (None, lambda step: 0.5**step)
        for found in [states(step_of(config, rate_factor=factor), ROWS, ROWS + 1)]
    )
    np.testing.assert_allclose(halved, [plain[0], plain[1] / 2], atol=1e-6)
