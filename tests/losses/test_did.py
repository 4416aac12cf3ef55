"""GCE, the relative difficulty and the DiD loss."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rdbench_jax import losses
from tests import reference

N, K = 16, 5
LOGITS, DESTROYED = 3 * np.random.default_rng(0).normal(size=(2, N, K)).astype(np.float32)
LABELS = np.arange(N) % K
EVERYONE = np.ones(N, bool)


@jax.jit
def loss_and_gradients(logits=LOGITS, destroyed=DESTROYED, labels=LABELS, q=0.7, where=EVERYONE):
    loss, pull_back = jax.vjp(
        lambda *both: losses.did_loss(*both, labels, q, where=where), logits, destroyed
    )
    return loss, *pull_back(jnp.ones(N))


def traced(**changes):
    """Passes every argument, so that all are traced and one compilation serves."""
    arguments = {"logits": LOGITS, "destroyed": DESTROYED, "labels": LABELS, "q": 0.7}
    return map(np.asarray, loss_and_gradients(**arguments | {"where": EVERYONE} | changes))


@pytest.mark.parametrize("q", [0.1, 0.7, 1.0])
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_losses_match_the_reference(dtype, q):
    logits, destroyed = LOGITS.astype(dtype), DESTROYED.astype(dtype)
    expected = reference.generalized_cross_entropy(logits, LABELS, q)
    assert_allclose(losses.generalized_cross_entropy(logits, LABELS, q), expected, atol=1e-5)
    expected = reference.did_loss(logits, destroyed, LABELS, q)
    assert_allclose(losses.did_loss(logits, destroyed, LABELS, q), expected, atol=1e-5)


@pytest.mark.parametrize("classes", [10, 100])
def test_q_defaults_to_the_published_value_from_ten_classes(classes):
    uniform, gce = np.zeros((N, classes), np.float32), (1 - classes**-0.7) / 0.7
    assert_allclose(losses.generalized_cross_entropy(uniform, LABELS), gce, rtol=1e-6)
    assert_allclose(losses.did_loss(uniform, uniform, LABELS), gce + np.log(classes) / 2, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("stateful", [True, False])
def test_with_two_classes_the_default_q_weakens_the_shortcut_where_the_published_one_reverses_it(
    stateful,
):
    rng = np.random.default_rng(0)
    labels = np.arange(1000) % 2
    aligned = rng.random(1000) < 0.95
    colour = np.where(aligned, 1.0, -1.0) * (2 * labels - 1)
    shape = 2 * labels - 1 + rng.normal(size=1000)
    optimizer, signs = optax.adam(0.05), np.array([-0.5, 0.5])

    def weight_of_the_colour(**q):
        def loss(w, state):
            main, destroyed = (w[0] * shape + w[1] * colour)[:, None], w[2] * colour[:, None]
            batch = main * signs, destroyed * signs, labels
            if not stateful:
                return losses.did_loss(*batch, **q).mean(), state
            terms, state = losses.did_update(state, *batch, np.arange(1000), **q)
            return terms.losses.mean(), state

        def step(_, carried):
            w, moments, state = carried
            gradient, state = jax.grad(loss, has_aux=True)(w, state)
            update, moments = optimizer.update(gradient, moments)
            return w + update, moments, state

        first = jnp.zeros(3), optimizer.init(jnp.zeros(3)), losses.did_init(labels)
        return jax.lax.fori_loop(0, 500, step, first)[0][1]

    # Plain cross-entropy would give the colour its log odds, log(19) = 2.9.
    assert 0 < weight_of_the_colour() < 2.5
    assert weight_of_the_colour(q=0.7) < 0


@pytest.mark.parametrize("label", [2**32 + 1, 2**31, -(2**32)])
def test_did_init_refuses_a_label_that_32_bits_would_wrap(label):
    with pytest.raises(ValueError, match="32 bits"):
        losses.did_init([0, label])


def test_gce_tends_to_cross_entropy():
    gce = losses.generalized_cross_entropy(LOGITS, LABELS, 1e-7)
    assert_allclose(gce, reference.cross_entropy(LOGITS, LABELS), atol=1e-4)


def test_each_model_gets_a_weighted_cross_entropy_gradient_and_none_flows_through_w():
    def cross_entropy_gradient(logits):
        return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True) - np.eye(K)[LABELS]

    _, clean, destroyed = traced()
    w = reference.did_weights(LOGITS, DESTROYED, LABELS)
    assert_allclose(clean, w[:, None] * cross_entropy_gradient(LOGITS), atol=1e-5)
    p_to_the_q = np.exp(-0.7 * reference.cross_entropy(DESTROYED, LABELS))
    assert_allclose(destroyed, p_to_the_q[:, None] * cross_entropy_gradient(DESTROYED), atol=1e-5)


@pytest.mark.parametrize(("margin", "expected"), [(1e4, 0), (-1e4, 1 / 0.7 + 1e4 / 2)])
def test_saturated_logits_stay_finite(margin, expected):
    logits = margin * np.eye(K, dtype=np.float32)[LABELS]
    loss, *gradients = traced(logits=logits, destroyed=logits)
    assert_allclose(loss, expected, rtol=1e-3)
    assert np.isfinite(gradients).all()


def test_masked_rows_have_no_loss_and_no_gradient_whatever_they_hold():
    where = np.arange(N) % 3 > 0
    masked = traced(
        logits=np.where(where[:, None], LOGITS, np.float32(np.nan)),
        destroyed=np.where(where[:, None], DESTROYED, np.float32(np.inf)),
        labels=np.where(where, LABELS, -1),
        where=where,
    )
    for result, unmasked in zip(masked, traced(), strict=True):
        assert_array_equal(result[where], unmasked[where])
        assert_array_equal(result[~where], 0)


def test_vmap_over_models():
    both = np.stack([LOGITS, DESTROYED])
    result = jax.jit(jax.vmap(losses.did_loss, (0, 0, None)))(both, both[::-1], LABELS)
    assert_allclose(
        result[1], reference.did_loss(DESTROYED, LOGITS, LABELS, 0.7 * 4 / 9), atol=1e-5
    )


@pytest.mark.parametrize("label", [-1, K])
def test_a_label_out_of_range_raises_eagerly_and_spoils_its_row_under_jit(label):
    bad = np.arange(N) == 3
    labels = np.where(bad, label, LABELS)
    with pytest.raises(ValueError, match="labels must lie in"):
        losses.did_loss(LOGITS, DESTROYED, labels)
    assert_array_equal(np.isnan(jax.jit(losses.generalized_cross_entropy)(LOGITS, labels)), bad)
    for result in traced(labels=labels):
        assert_array_equal(np.isnan(result).reshape(N, -1).any(axis=1), bad)


@pytest.mark.parametrize("q", [0.0, -0.5, 1.5])
def test_a_bad_q_raises_eagerly_and_gives_nan_under_jit(q):
    with pytest.raises(ValueError, match="q must lie"):
        losses.generalized_cross_entropy(LOGITS, LABELS, q)
    assert np.isnan(next(traced(q=q))).all()


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (losses.generalized_cross_entropy, (LOGITS[:, :1], LABELS), "2 or more classes"),
        (losses.generalized_cross_entropy, (LOGITS, np.eye(K)[LABELS]), "labels must have shape"),
        (losses.did_loss, (LOGITS, DESTROYED[:1], LABELS), "destroyed_logits must have shape"),
        (losses.relative_difficulty, (np.ones(N), np.ones(1)), "debiased_losses must have shape"),
    ],
)
def test_bad_shapes(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_did_update_follows_a_plain_numpy_table_over_several_batches():
    rng, everyone = np.random.default_rng(1), np.arange(40) % K
    state, table = losses.did_init(everyone), np.full((40, 2), np.nan)
    chex.clear_trace_counter()
    # A state that changed its type would compile a user's step again.
    update = jax.jit(chex.assert_max_traces(losses.did_update, n=1))
    for _ in range(6):
        rows, both = rng.permutation(40)[:N], 3 * rng.normal(size=(2, N, K))
        labels = everyone[rows]
        p_y = (np.exp(both) / np.exp(both).sum(axis=2, keepdims=True))[:, np.arange(N), labels]
        current = -np.log(p_y).T  # of the auxiliary model, then of the main one
        table[rows] = np.where(np.isnan(table[rows]), current, 0.6 * table[rows] + 0.4 * current)
        b, d = (table[rows] / [np.nanmax(table[everyone == y], axis=0) for y in labels]).T
        terms, state = update(state, *both[::-1], labels, rows, q=0.7, decay=0.6)
        assert_allclose(terms.weights, b / (b + d), rtol=1e-3, atol=1e-5)
        expected = (1 - p_y[0] ** 0.7) / 0.7 + b / (b + d) * current[:, 1]
        assert_allclose(terms.losses, expected, rtol=1e-3, atol=1e-5)


def test_did_update_is_the_same_on_several_devices_and_ignores_masked_rows():
    state, rows, kept = losses.did_init(LABELS), np.arange(N), np.arange(N) % 3 > 0
    alone = jax.jit(losses.did_update)(state, *(a[kept] for a in (LOGITS, DESTROYED, LABELS, rows)))
    batch = np.where(kept[:, None], LOGITS, np.nan), DESTROYED, LABELS, np.where(kept, rows, -1)

    def on_device(*share, where):
        return losses.did_update(state, *share, where=where, axis_name="devices")

    shares = (array.reshape(4, -1, *array.shape[1:]) for array in batch)
    terms, states = jax.pmap(on_device, "devices")(*shares, where=kept.reshape(4, -1))
    assert_allclose(terms.losses.ravel()[kept], alone[0].losses, rtol=1e-5)
    assert not terms.losses.ravel()[~kept].any()
    for table in states.table:
        assert_allclose(table, alone[1].table, rtol=1e-5)


@pytest.mark.parametrize("shift", [1, N])
def test_did_update_refuses_indices_that_are_not_the_examples_own(shift):
    arguments = losses.did_init(np.tile(LABELS, 2)[: N + 1]), LOGITS, DESTROYED, LABELS
    with pytest.raises(ValueError, match="indices"):
        losses.did_update(*arguments, np.arange(N) + shift)
    terms, _ = jax.jit(losses.did_update)(*arguments, np.arange(N) + shift)
    assert np.isnan(terms.losses.mean())


def test_where_masks_missing_values_of_pandas():
    logits = pd.DataFrame([[0.0, 0.0], [None, None]], dtype="Float64")
    labels, kept = pd.Series([1, None], dtype="Int64"), np.array([True, False])
    terms, _ = losses.did_update(
        losses.did_init([0, 1]), logits, logits, labels, labels, where=kept
    )
    expected = [(1 - 0.5 ** (0.7 / 9)) * 9 / 0.7 + np.log(2) / 2, 0]
    assert_allclose(terms.losses, expected, rtol=1e-5)
    assert_allclose(losses.did_loss(logits, logits, labels, where=kept), expected, rtol=1e-5)
