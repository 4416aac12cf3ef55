"""A large constant feature changes nothing, and large counts don't wrap around."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rdbench_jax import destroy, losses, metrics
from tests.metrics import cases
from tests.metrics.cases import SIZES, K, N

Z, Y, S = cases.examples()
KERNEL = np.vstack([cases.head_kernel(), np.ones((1, K), np.float32)])


def floats(figures):
    return {name: float(value) for name, value in figures.items()}


def with_column(values):
    return np.column_stack([Z / 100, np.broadcast_to(values, N)]).astype(np.float32)


@jax.jit
def of_centroids(centroids):
    return {
        "ibmi": metrics.ibmi_from_centroids(centroids),
        "w_ibmi": metrics.w_ibmi_from_centroids(centroids, normalize=True),
        "bfr": losses.bfr_loss_from_centroids(centroids, normalize=True, alignment_weight=1.0),
    }


@jax.jit
def of_features(z):
    centroids = metrics.group_centroids(z, Y, S, **SIZES)
    effect = metrics.projection_effect(z, metrics.attribute_directions(centroids), KERNEL)
    return (
        of_centroids(centroids)
        | effect._asdict()
        | {
            "covariance_gap": losses.covariance_gap(z, Y, S, **SIZES),
            "kernel_gap": losses.kernel_gap(z, Y, S, **SIZES),
            "within_class_share": losses.within_class_share(z, Y, num_classes=K),
        }
    )


def streamed(z):
    halves = (
        metrics.stream_centroids(z, Y, S, **SIZES, where=np.arange(N) % 2 == i) for i in (0, 1)
    )
    return of_centroids(metrics.merge_centroids(*halves))


@pytest.mark.slow
@pytest.mark.parametrize("figures", [of_features, streamed])
@pytest.mark.parametrize("constant", [2e6, 1234567.9, -1.7e12])
def test_a_constant_column_changes_no_figure(constant, figures):
    expected, found = (floats(figures(with_column(c))) for c in (0, constant))
    assert min(map(abs, expected.values())) > 1e-3
    assert found == pytest.approx(expected, rel=1e-4)


def test_a_column_that_is_constant_up_to_rounding_hides_no_other():
    z = np.column_stack([Z, 2e6 + 0.125 * (Y == 0)]).astype(np.float32)
    expected, found = (floats(of_features(x)) for x in (z - z[0], z))
    for figures in (expected, found):
        del figures["flip_rate"]  # the head sees the shift
    assert found == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "figure",
    [
        *(metrics.ibmi, metrics.w_ibmi, losses.bfr_loss, losses.covariance_gap, losses.kernel_gap),
        lambda z, y, s, where: losses.within_class_share(z, y, where=where),
        lambda *examples, where: metrics.projection_sensitivity(
            *examples, KERNEL[:-1], where=where
        ),
    ],
)
@pytest.mark.usefixtures("unoptimized")
def test_float64_features_far_from_zero_give_the_figure_of_those_near_it(figure):
    where = np.arange(N) > 0
    expected = float(figure(Z, Y, S, where=where))
    assert abs(expected) > 1e-3
    for offset in (1e9, 1e5, -1e9 * (np.arange(Z.shape[1]) == 1)):
        far = np.where(where[:, None], Z.astype(float) + offset, 0)
        assert float(figure(far, Y, S, where=where)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda z: metrics.group_centroids(z, Y, S).variances,
        lambda z: metrics.stream_centroids(z, Y, S).variances,
        lambda z: metrics.erase(z, np.eye(1, z.shape[1])),
        lambda z: metrics.projection_effect(z, np.eye(1, z.shape[1]), KERNEL),
    ],
)
@pytest.mark.usefixtures("unoptimized")
def test_what_depends_on_the_origin_refuses_variation_that_float32_would_lose(function):
    with pytest.raises(ValueError, match="Subtract the features' mean"):
        function(np.column_stack([Z, 1e9 + S]))
    # A constant, and a saturated unit whose variation is nothing beside the others'.
    for harmless in (np.full(N, 1e9), 1 - 1e-12 * S):
        assert np.isfinite(function(np.column_stack([Z, harmless]))).all()


def test_wilsons_interval_of_billions():
    reach = 1.959964 * np.sqrt(0.09 / 5e9)
    found = metrics.wilson_interval(4_500_000_000, 5_000_000_000)
    assert_allclose(found, [0.9, 0.9 - reach, 0.9 + reach], atol=2e-7)
    with pytest.raises(ValueError, match="between 0 and trials"):
        metrics.wilson_interval(2**32 + 1, 10)


def summaries(tally):
    return [tally.mean(), tally.balanced(), tally.worst_group(), tally.worst_class()]


jitted_summaries = jax.jit(summaries)


@pytest.mark.parametrize(
    ("summarize", "size"),
    [(summaries, 10**9), (summaries, 5 * 10**9), (jitted_summaries, 5 * 10**9)],
)
@pytest.mark.usefixtures("unoptimized")
def test_tallies_beyond_32_bits(summarize, size):
    counts = np.full((2, 2), size)
    tally = metrics.GroupAccuracy(counts // 10 * [[9, 8], [7, 4]], counts)
    assert_allclose(summarize(tally), np.transpose([[0.7, 0.7, 0.4, 0.55]] * 3), atol=1e-4)
    assert tally.weighted(counts * [[3, 0], [0, 1]]).value == pytest.approx(0.775)


@pytest.mark.usefixtures("unoptimized")
def test_a_sum_of_tallies_that_wraps_around_gives_no_figure():
    half = metrics.GroupAccuracy(np.float32([[1e9, 5], [5, 5]]), np.array([[2 * 10**9, 5], [5, 5]]))
    assert jax.tree.map(jnp.add, half, half).worst_group().value == 0.5
    half = half._replace(counts=jnp.asarray(half.counts))
    wrapped = jax.tree.map(jnp.add, half, half)
    with pytest.raises(ValueError, match=r"beyond 2\*\*31"):
        wrapped.worst_group()
    assert np.isnan(jitted_summaries(wrapped._replace(counts=wrapped.counts * 1.0))).all()


@pytest.mark.usefixtures("unoptimized")
def test_centroids_of_billions():
    centroids = metrics.group_centroids(with_column(0), Y, S)
    many = centroids._replace(counts=centroids.counts * 10**8)
    more = centroids._replace(counts=np.asarray(centroids.counts, np.int64) * 10**9)
    merged = metrics.merge_centroids(many, many)
    assert_allclose(merged.counts, np.asarray(centroids.counts) * 2e8, rtol=1e-6)
    expected = floats(of_centroids(centroids))
    for large in (many, more, merged):
        assert floats(of_centroids(large)) == pytest.approx(expected, rel=1e-5)
    assert np.isnan(jax.jit(metrics.merge_centroids)(many, many).means).all()


@pytest.mark.parametrize("name", ["predictions", "labels", "attributes"])
@pytest.mark.usefixtures("unoptimized")
def test_an_index_of_64_bits_does_not_wrap_into_range_under_a_traced_mask(name):
    arguments = {"predictions": Y, "labels": Y, "attributes": S}
    arguments[name] = arguments[name] + 2**32 * (np.arange(N) == 0)
    worst = jax.jit(lambda where: metrics.worst_group_accuracy(**arguments, **SIZES, where=where))
    assert np.isnan(worst(np.arange(N) >= 0))
    assert worst(np.arange(N) > 0) == 1


@pytest.mark.usefixtures("unoptimized")
def test_cells_of_64_bits_do_not_wrap():
    assert metrics.w_ibmi(np.array([[0], [2**32]]), [0, 0], [0, 1]) == 2.0**32
    with pytest.raises(ValueError, match="beyond 32 bits"):
        destroy.column_shuffle(jax.random.key(0), np.array([[0], [2**32]]), [True])
