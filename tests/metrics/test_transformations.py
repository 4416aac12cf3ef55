"""What every metric and loss of examples promises under JAX's transformations.

All functions are compiled together, once for each transformation, because compiling dominates.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

from rdbench_jax import losses, metrics
from tests.metrics import cases
from tests.metrics.cases import SIZES, A, K, N

DEVICES, AXIS = 4, "batch"
KERNEL = cases.head_kernel()


def of_features(function, *extra, **options):
    return lambda b, **kw: function(b["z"], b["y"], b["s"], *extra, **SIZES, **options, **kw)


def of_predictions(function):
    return lambda b, **kw: function(b["predictions"], b["y"], b["s"], **SIZES, **kw)


def group_dro(b, **kw):
    groups = jnp.where((b["s"] >= 0) & (b["s"] < A), b["y"] * A + b["s"], -1)
    return losses.group_dro_loss(b["z"][:, 0], groups, np.full(K * A, 1 / (K * A)), 0.5, **kw)


DIFFERENTIABLE = {
    "ibmi": of_features(metrics.ibmi),
    "ibmi balanced": of_features(metrics.ibmi, balanced=True),
    "w_ibmi": of_features(metrics.w_ibmi),
    "w_ibmi normalized": of_features(metrics.w_ibmi, normalize=True),
    "projection_sensitivity": of_features(metrics.projection_sensitivity, KERNEL),
    "bfr": of_features(losses.bfr_loss),
    "bfr normalized": of_features(losses.bfr_loss, normalize=True),
    "bfr alignment": of_features(losses.bfr_loss, pull_weight=0.0, alignment_weight=1.0),
    "bfr separation": of_features(losses.bfr_loss, pull_weight=0.0, separation_weight=1.0),
    "covariance_gap": of_features(losses.covariance_gap),
    "kernel_gap": of_features(losses.kernel_gap),
    "group_dro": lambda b, **kw: group_dro(b, **kw)[0],
}
FUNCTIONS = DIFFERENTIABLE | {
    "group_dro weights": lambda b, **kw: group_dro(b, **kw)[1],
    "group_centroids": of_features(metrics.group_centroids),
    "projection_effect": lambda b, **kw: metrics.projection_effect(
        b["z"], np.eye(2, cases.D), KERNEL, **kw
    ),
    "group_counts": lambda b, **kw: metrics.group_counts(b["y"], b["s"], **SIZES, **kw),
    "group_accuracy": of_predictions(metrics.group_accuracy),
    "worst_group_accuracy": of_predictions(metrics.worst_group_accuracy),
    "accuracy_by_membership": lambda b, **kw: metrics.accuracy_by_membership(
        b["predictions"], b["y"], b["s"][:, None] >= np.arange(A), **kw
    ),
}
GEOMETRY = [name for name in DIFFERENTIABLE if name != "group_dro"]
# The others see the devices only through the centroids, as normalised BFR does.
OWN_PSUM = ["bfr normalized", "projection_sensitivity", "kernel_gap", "group_dro"]


def make_batch(table=cases.TABLES["absent groups"], seed=0):
    """Masked rows hold rubbish, and fill the whole of the last device."""
    z, y, s = cases.examples(table, seed)
    where = (np.arange(N) % 7 != 3) & (np.arange(N) < N - N // DEVICES)
    return {
        "z": np.where(where[:, None], z, np.float32(np.nan)),
        "y": np.where(where, y, -1),
        "s": np.where(where, s, 99),
        "predictions": np.where(where, cases.noisy_predictions(y), -1),
        "where": where,
    }


def values(batch, axis_name=None):
    keywords = {"where": batch.get("where"), "axis_name": axis_name}
    return {name: function(batch, **keywords) for name, function in FUNCTIONS.items()}


def gradients(batch, axis_name=None, names=DIFFERENTIABLE):
    """With respect to the features, and to a scale on them that stands for shared parameters."""

    def scalar(z, scale, function):
        scaled = batch | {"z": jnp.where(batch["where"][:, None], z * scale, z)}
        return function(scaled, where=batch["where"], axis_name=axis_name)

    gradient = jax.grad(scalar, argnums=(0, 1))
    return {name: gradient(batch["z"], jnp.ones(cases.D), DIFFERENTIABLE[name]) for name in names}


def split(batch):
    return jax.tree.map(lambda x: x.reshape(DEVICES, -1, *x.shape[1:]), batch)


def shard_mapped(function):
    mesh = Mesh(np.array(jax.devices()[:DEVICES]), (AXIS,))
    specs = {"in_specs": PartitionSpec(AXIS), "out_specs": PartitionSpec()}
    return jax.jit(jax.shard_map(functools.partial(function, axis_name=AXIS), mesh=mesh, **specs))


def last(tree):
    return jax.tree.map(lambda x: np.asarray(x)[-1], tree)


jitted_values = jax.jit(values)
jitted_gradients = jax.jit(gradients)
pmapped_values = jax.pmap(functools.partial(values, axis_name=AXIS), AXIS)

WAYS = {
    "jit": jitted_values,
    "vmap": lambda b: last(
        jax.jit(jax.vmap(values))(jax.tree.map(lambda *x: np.stack(x), make_batch(seed=1), b))
    ),
    "pmap": lambda b: last(pmapped_values(split(b))),
    "shard_map": shard_mapped(values),
    "masked rows dropped": lambda b: jitted_values(
        {name: x[b["where"]] for name, x in b.items() if name != "where"}
    ),
}


@functools.cache
def computed(way):
    return (values if way == "eager" else WAYS[way])(make_batch())


def assert_close(actual, expected):
    for a, e in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, e, rtol=1e-4, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("way", WAYS)
def test_agrees_with_eager(way, name):
    assert_close(computed(way)[name], computed("eager")[name])


def without_nan(batch):
    # The test's own `z * scale` would turn a masked NaN into a NaN gradient for the scale.
    return batch | {"z": np.nan_to_num(batch["z"], nan=1e3)}


def scale_gradients(batch, axis_name=None):
    return {name: pair[1] for name, pair in gradients(batch, axis_name, OWN_PSUM).items()}


@functools.cache
def distributed_gradients(way):
    batch = without_nan(make_batch())
    if way == "shard_map":
        return shard_mapped(scale_gradients)(batch)
    step = jax.pmap(lambda b: jax.lax.pmean(scale_gradients(b, AXIS), AXIS), AXIS)
    return last(step(split(batch)))


@pytest.mark.slow
@pytest.mark.parametrize("name", OWN_PSUM)
@pytest.mark.parametrize("way", ["pmap with pmean", "shard_map"])
def test_gradient_over_devices_equals_that_on_one(way, name):
    _, expected = jitted_gradients(without_nan(make_batch()))[name]
    assert np.abs(expected).max() > 1e-3
    assert_close(distributed_gradients(way)[name], expected)


@pytest.mark.parametrize("name", GEOMETRY)
@pytest.mark.parametrize("table", cases.TABLES)
def test_gradient_matches_finite_differences(table, name):
    batch = make_batch(cases.TABLES[table])
    gradient = np.asarray(jitted_gradients(batch)[name][0])
    # Partly along the gradient, so that the slope stands clear of float32's rounding.
    noise = np.random.default_rng(0).normal(size=gradient.shape).astype(np.float32)
    step = 0.02 * (gradient / np.linalg.norm(gradient) + 0.2 * noise)
    up, down = (jitted_values(batch | {"z": batch["z"] + d})[name] for d in (step, -step))
    assert (up - down) / 2 == pytest.approx(np.sum(gradient * step), rel=0.01)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_masked_rows_get_a_zero_gradient(name):
    batch = make_batch()
    gradient = np.asarray(jitted_gradients(batch)[name][0])
    np.testing.assert_array_equal(gradient[~batch["where"]], 0)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradient_is_finite_where_centroids_coincide(name):
    batch = make_batch()
    only_class = np.eye(K, cases.D, dtype=np.float32)[batch["y"]]
    assert np.isfinite(jitted_gradients(batch | {"z": only_class})[name][0]).all()


@pytest.mark.parametrize("name", [name for name in GEOMETRY if name.startswith("bfr")])
@pytest.mark.parametrize(
    "batch",
    [
        pytest.param(make_batch(cases.ONE_VALUE), id="one value"),
        pytest.param(make_batch() | {"where": np.zeros(N, bool)}, id="all masked"),
        pytest.param(make_batch() | {"z": np.zeros((N, cases.D), np.float32)}, id="dead features"),
    ],
)
def test_a_bfr_term_that_the_batch_does_not_define_is_zero_with_zero_gradient(batch, name):
    assert jitted_values(batch)[name] == 0
    np.testing.assert_array_equal(jitted_gradients(batch)[name][0], 0)


def spoiled(field, value, rows=0):
    batch = make_batch()
    batch[field][rows] = value
    return batch


BAD_INDICES = {
    "label -1": spoiled("y", -1),
    "label K": spoiled("y", K),
    "attribute A": spoiled("s", A),
    "every attribute -1": spoiled("s", -1, slice(None)),
}
LOSSES = ("bfr", "group_dro", "covariance_gap", "kernel_gap")
SCALARS = [*DIFFERENTIABLE, "worst_group_accuracy"]


@pytest.mark.parametrize("name", SCALARS)
@pytest.mark.parametrize("fault", BAD_INDICES)
def test_an_index_out_of_range_raises_eagerly(fault, name):
    batch = BAD_INDICES[fault]
    if name == "group_dro":
        message = r"groups must lie in \[0, the number of weights\)"
    else:
        message = r"(labels|attributes) must lie in \[0, num_"
    with pytest.raises(ValueError, match=message):
        FUNCTIONS[name](batch, where=batch["where"])


@pytest.mark.parametrize("name", SCALARS)
@pytest.mark.parametrize("fault", BAD_INDICES)
def test_a_traced_index_out_of_range_gives_nan_on_every_device(fault, name):
    batch = BAD_INDICES[fault]
    assert np.isnan(jitted_values(batch)[name])
    assert np.isnan(pmapped_values(split(batch))[name]).all()


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("fault", BAD_INDICES)
def test_a_traced_index_out_of_range_spoils_the_gradient(fault, name):
    assert np.isnan(jitted_gradients(BAD_INDICES[fault])[name][0]).any()


@pytest.mark.parametrize("fault", BAD_INDICES)
def test_a_traced_index_out_of_range_spoils_the_tables(fault):
    result = jitted_values(BAD_INDICES[fault])
    np.testing.assert_array_equal(result["group_counts"], -1)
    assert np.isnan(result["group_centroids"].means).all()
    assert np.isnan(result["group_accuracy"].correct).all()
    assert np.isnan(result["group_dro weights"]).all()


@pytest.mark.parametrize("name", [*DIFFERENTIABLE, "group_dro weights", "projection_effect"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_diverged_feature_never_gives_a_finite_figure(value, name):
    batch = spoiled("z", value)
    assert not np.isfinite(jitted_values(batch)[name]).any()
    assert not np.isfinite(FUNCTIONS[name](batch, where=batch["where"])).any()


@pytest.mark.parametrize("name", [n for n in SCALARS if not n.startswith(LOSSES)])
def test_a_metric_of_no_examples_is_nan(name):
    assert np.isnan(jitted_values(make_batch() | {"where": np.zeros(N, bool)})[name])
