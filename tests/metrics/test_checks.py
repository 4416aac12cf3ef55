"""Shapes and types are refused even in a program that has switched chex's assertions off."""

import re

import chex
import jax
import numpy as np
import pytest

from rdbench_jax import destroy, losses, metrics

Y, Z, KEY = np.array([0, 1]), np.eye(2), jax.random.key(0)
ONE = np.ones(1)  # broadcasts against anything
TALLY = metrics.GroupAccuracy(Z, Z)
CENTROIDS = metrics.GroupCentroids(np.ones((2, 2, 2)), Z, Z)
ONE_CLASS = metrics.GroupCentroids(*(field[:1] for field in CENTROIDS))

REFUSALS = {
    "attributes must have shape [2], got (1,).": lambda: metrics.group_counts(Y, Y[:1]),
    "labels must hold integers, got float64.": lambda: metrics.group_counts(Y / 2, Y),
    "labels must hold integers, got timedelta": lambda: metrics.group_counts(Y.astype("m8[s]"), Y),
    "where must have shape [2]": lambda: metrics.group_counts(Y, Y, where=[True]),
    "where must be a boolean mask": lambda: metrics.group_counts(Y, Y, where=Y),
    "features must have shape [2, D]": lambda: metrics.group_centroids(Z[:1], Y, Y),
    "membership must have shape [2, G]": lambda: metrics.accuracy_by_membership(Y, Y, [[True]]),
    "weights must have shape [2, 2]": lambda: TALLY.weighted(Y),
    "groups must be a boolean mask": lambda: TALLY.mean(Z),
    "targets must hold integers": lambda: metrics.group_kinds(["a", "b"], 2),
    "merge must have shape [2, 2, 2]": lambda: metrics.merge_centroids(CENTROIDS, ONE_CLASS),
    "pairing_counts must have shape [2, 2]": lambda: metrics.ibmi_from_centroids(
        CENTROIDS, pairing_counts=Z[:1]
    ),
    "noise must have shape [2, 2, 2]": lambda: metrics.corrected_w_ibmi_from_centroids(
        CENTROIDS, noise=ONE
    ),
    "head_bias must have shape [2]": lambda: metrics.projection_effect(Z, Z, Z, ONE),
    "head_kernel needs K >= 2": lambda: metrics.projection_effect(Z, Z, Z[:, :1]),
    "destroyed_logits must have shape [2, 2]": lambda: jax.jit(losses.did_loss)(Z, Z[:1], Y),
    "auxiliary_losses must have shape [2]": lambda: jax.jit(losses.did_update)(
        losses.did_init(Y), Z, Z, Y, Y, auxiliary_losses=ONE
    ),
    "adjustments must have shape [2]": lambda: losses.group_dro_loss(Y, Y, Y, adjustments=ONE),
    "keep must have shape [2]": lambda: destroy.column_shuffle(KEY, Z, [True]),
}


@pytest.fixture
def _asserts_disabled():
    chex.disable_asserts()
    yield
    chex.enable_asserts()


@pytest.mark.usefixtures("unoptimized", "_asserts_disabled")
@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_outlasts_disable_asserts(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        REFUSALS[message]()
    chex.assert_shape(ONE, (2,))  # The program's own assertions stay off.
