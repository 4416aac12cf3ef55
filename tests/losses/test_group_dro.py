"""GroupDRO's loss and its weights."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rdbench_jax import losses
from tests import reference
from tests.metrics import cases

G = cases.K * cases.A
UNIFORM = np.full(G, 1 / G, np.float32)
_, Y, S = cases.examples(cases.TABLES["absent groups"])
GROUPS = Y * cases.A + S
LOSSES = np.random.default_rng(0).exponential(size=cases.N).astype(np.float32)

step = jax.jit(jax.value_and_grad(losses.group_dro_loss, has_aux=True))


@pytest.mark.parametrize("adjustments", [None, np.linspace(0, 2, G)])
def test_several_steps_match_the_reference(adjustments):
    weights = expected_weights = UNIFORM
    for seed, table in enumerate(cases.TABLES.values()):
        z, y, s = cases.examples(table, seed)
        batch = z[:, 0] ** 2, y * cases.A + s
        loss, weights = losses.group_dro_loss(*batch, weights, adjustments=adjustments)
        expected, expected_weights = reference.group_dro_loss(
            *batch, expected_weights, adjustments=0 if adjustments is None else adjustments
        )
        assert loss == pytest.approx(expected, rel=1e-5)
        assert_allclose(weights, expected_weights, rtol=1e-5)


def test_a_step_by_hand():
    # The groups' means are 1, 2 and, being absent, 0. So the weights go as 2 : 4 : 1.
    loss, weights = jax.jit(losses.group_dro_loss)(
        np.array([0.5, 2.0, 1.5]), np.array([0, 1, 0]), np.full(3, 1 / 3), np.log(2)
    )
    assert_allclose(weights, np.array([2, 4, 1]) / 7, rtol=1e-6)
    assert loss == pytest.approx(10 / 7)


def test_an_example_s_gradient_is_its_group_s_new_weight_over_the_group_s_size():
    _, gradient = step(LOSSES, GROUPS, UNIFORM, 0.5)
    _, weights = reference.group_dro_loss(LOSSES, GROUPS, UNIFORM, 0.5)
    assert_allclose(gradient, weights[GROUPS] / np.bincount(GROUPS)[GROUPS], rtol=1e-5)


def test_a_weight_recovers_after_a_huge_loss_elsewhere():
    (_, weights), _ = step(np.float32(1e6) * (GROUPS == 0), GROUPS, UNIFORM, 0.5)
    assert_allclose(weights, np.eye(G)[0], atol=1e-6)
    (_, weights), _ = step(np.float32(1e3) * (GROUPS == 1), GROUPS, weights, 0.5)
    assert_allclose(weights, np.eye(G)[1], atol=1e-6)


def test_a_weight_of_zero_stays_zero():
    (_, weights), _ = step(LOSSES, GROUPS, UNIFORM * (np.arange(G) > 0), 0.5)
    assert np.asarray(weights)[0] == 0


@pytest.mark.parametrize(
    ("groups", "weights", "step_size", "message"),
    [
        (GROUPS + 1, UNIFORM, 0.5, "groups must lie in"),
        (GROUPS, UNIFORM * 0, 0.5, "not all zero"),
        (GROUPS, UNIFORM * np.sign(np.arange(G, dtype=np.float32) - 1), 0.5, "non-negative"),
        (GROUPS, UNIFORM, -0.5, "step_size must not be negative"),
    ],
)
def test_bad_values_raise_eagerly_and_give_nan_under_jit(groups, weights, step_size, message):
    with pytest.raises(ValueError, match=message):
        losses.group_dro_loss(LOSSES, groups, weights, step_size)
    (loss, weights), gradient = step(LOSSES, groups, weights, step_size)
    assert np.isnan(np.hstack([loss, weights, gradient])).all()


def test_bad_shapes():
    with pytest.raises(ValueError, match=r"example_losses must have shape \[N\]"):
        losses.group_dro_loss(LOSSES.mean(), GROUPS, UNIFORM)
    with pytest.raises(ValueError, match="adjustments must have shape"):
        losses.group_dro_loss(LOSSES, GROUPS, UNIFORM, adjustments=[1.0])
