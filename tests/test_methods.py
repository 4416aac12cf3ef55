"""Each method's defining step, on cases small enough to work by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rdbench_jax.methods import build_method
from rdbench_jax.methods.stage import Examples, Task
from rdbench_jax.models import Outputs
from tests.runs import tiny_config

TASK = Task(num_classes=2, num_attributes=2, input_shape=(8, 8, 3), num_features=1, axis_name=None)
TRAIN = Examples(jnp.arange(4), jnp.array([0, 0, 1, 1]), jnp.array([0, 1, 0, 0]))


def build(method, **overrides):
    stage = build_method(tiny_config(f"method={method}", **overrides), TASK)
    return stage, stage.init(TRAIN)


def step(stage, state, rows, features=None, **losses):
    """Evaluates a batch in which each network has the given cross-entropies."""
    batch = jax.tree.map(lambda array: array[np.array(rows)], TRAIN)
    features = jnp.zeros((len(rows), 1)) if features is None else jnp.array(features)[:, None]
    outputs = {}
    for network, values in losses.items():
        own = np.exp(-np.array(values, float))[:, None]
        outputs[network] = Outputs(
            jnp.log(np.where(np.eye(2)[batch.labels], own, 1 - own)), features
        )
    return stage.loss(outputs, state, batch)


def test_erm_is_the_mean_cross_entropy():
    assert step(*build("erm"), [0, 2], main=[1, 2]).loss == pytest.approx(1.5)


def test_group_dro_reweights_before_the_loss_and_leaves_out_empty_groups():
    stage, state = build("group_dro", group_dro__step_size=1.0, group_dro__adjustment=2.0)
    result = step(stage, state, [0, 2, 3], main=[1, 1, 3])
    weights = np.exp([1 + 2, 0 + 2, 2 + 2 / 2**0.5, -np.inf])
    weights /= weights.sum()
    np.testing.assert_allclose(result.state.weights, weights, rtol=1e-5)
    assert result.loss == pytest.approx(weights[0] + 2 * weights[2], rel=1e-5)


def test_lff_weights_by_moving_losses_over_their_class_maxima():
    stage, state = build("lff")
    first = step(stage, state, [0, 1, 2], auxiliary=[1, 4, 2], main=[2, 1, 1])
    # Class 0 has the maxima 4 and 2.
    weights = np.array([0.25 / (0.25 + 1), 1 / (1 + 0.5), 0.5])
    np.testing.assert_allclose(first.diagnostics["weight"], weights, rtol=1e-5)
    gce = (1 - np.exp(-0.7 * np.array([1, 4, 2]))) / 0.7
    assert first.loss == pytest.approx(np.mean(gce + weights * [2, 1, 1]), rel=1e-5)

    # Example 0 moves to 1.3 and 1.7, and the 4 of example 1 counts although it isn't in the batch.
    second = step(stage, first.state, [0], auxiliary=[2], main=[1])
    assert second.diagnostics["weight"][0] == pytest.approx(0.325 / (0.325 + 1), rel=1e-5)


def test_lffs_table_ignores_the_order_of_an_example_drawn_twice():
    stage, state = build("lff")
    tables = [step(stage, state, [0, 0], auxiliary=a, main=a).state.table for a in ([1, 2], [2, 1])]
    np.testing.assert_array_equal(*tables)


@pytest.mark.parametrize("transform", ["pixel_shuffle", "patch_shuffle", "center_occlusion"])
def test_did_changes_only_what_the_auxiliary_network_sees(transform):
    views = build("lff+did", did__transform=transform)[0].views
    key, images = jax.random.key(0), jnp.arange(1.0, 193).reshape(1, 8, 8, 3)
    assert (views["main"](key, images) == images).all()
    assert (views["auxiliary"](key, images) != images).mean() >= 0.25


def test_bfr_adds_its_weighted_term_and_reports_the_classes_it_reached():
    result = step(*build("erm+bfr", bfr__weight=0.5), [0, 1, 2], [1.0, 4.0, 9.0], main=[1, 1, 1])
    assert result.loss == pytest.approx(1 + 0.5 * 3**2)
    assert result.diagnostics["bfr_active"] == 0.5


def test_running_centroids_reach_groups_that_never_share_a_batch():
    stage, state = build("erm+bfr", bfr__weight=1.0, bfr__running_decay=0.9)
    first = step(stage, state, [0], [1.0], main=[1])
    second = step(stage, first.state, [1], [4.0], main=[1])
    assert (first.diagnostics["bfr"], second.diagnostics["bfr"]) == (0, pytest.approx(9))
