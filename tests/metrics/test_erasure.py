"""The erasure basis and its noise floor, against plain NumPy."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rdbench_jax import losses, metrics
from tests.metrics import cases
from tests.metrics.cases import SIZES, A, K, N

pytestmark = pytest.mark.device

pytestmark = pytest.mark.usefixtures("unoptimized")

WIDTH = 16  # above K (A - 1), so that something is left
RANK = K * (A - 1)


def examples(table=cases.TABLES["full"], seed=0):
    _, y, s = cases.examples(table, seed)
    rng = np.random.default_rng(seed)
    z = 2 * rng.normal(size=(K, A, WIDTH))[y, s] + rng.normal(size=(N, WIDTH))
    return z.astype(np.float32), y, s


def basis_of(z, y, s, **options):
    return np.asarray(metrics.erasure_basis(metrics.group_centroids(z, y, s, **SIZES), **options))


def rank_of(basis):
    return np.any(np.asarray(basis) != 0, axis=-1).sum(axis=-1)


def reference_projector(z, y, s, noise_floor=False):
    groups = {(k, a): z[(y == k) & (s == a)].astype(float) for k, a in zip(y, s, strict=True)}
    scatter = {key: np.sum((rows - rows.mean(axis=0)) ** 2) for key, rows in groups.items()}
    pooled = sum(scatter.values()) / (len(z) - len(groups))
    offsets = []
    for label in set(y):
        own = [key for key in groups if key[0] == label]
        means = np.array([groups[key].mean(axis=0) for key in own])
        sizes = np.array([len(groups[key]) for key in own])
        variances = np.array([scatter[key] for key in own]) / np.maximum(sizes - 1, 1)
        weights = sizes / np.maximum(variances, pooled) if noise_floor else np.ones(len(own))
        offsets.extend(np.sqrt(weights)[:, None] * (means - np.average(means, 0, weights)))
    _, singular, right = np.linalg.svd(offsets, full_matrices=False)
    kept = right[singular > (np.sqrt(len(groups) - len(set(y))) + 1.2 if noise_floor else 1e-8)]
    return kept.T @ kept


@pytest.mark.parametrize("table", cases.TABLES)
@pytest.mark.parametrize(("offset", "tolerance"), [(0, 1e-5), (10_000, 5e-3)])
def test_the_full_basis_matches_numpy_and_leaves_no_bfr(table, offset, tolerance):
    z, y, s = examples(cases.TABLES[table])
    z += offset
    basis, expected = basis_of(z, y, s), reference_projector(z, y, s)
    assert basis.shape == (RANK, WIDTH)
    assert_allclose(basis @ basis.T, np.diag(np.arange(RANK) < expected.trace() - 0.5), atol=1e-5)
    assert_allclose(basis.T @ basis, expected, atol=tolerance)
    erased = metrics.erase(z, basis)
    assert_allclose(erased, z - z.astype(float) @ basis.T @ basis, atol=4 * tolerance)
    assert losses.bfr_loss(erased, y, s, **SIZES) < 4 * tolerance**2


@pytest.mark.parametrize("table", cases.TABLES)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1, 10_000)])
def test_the_noise_floor_matches_numpy(table, scale, offset):
    z, y, s = examples(cases.TABLES[table])
    z = z * scale + offset
    basis = basis_of(z, y, s, noise_floor=True)
    assert rank_of(basis) > 0
    assert_allclose(basis.T @ basis, reference_projector(z, y, s, True), atol=5e-3)


@pytest.mark.parametrize("noise_floor", [False, True])
@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("rank", [0, 1, 5])
def test_rounding_adds_no_direction_to_a_span_of_low_rank(rank, offset, noise_floor):
    _, y, s = examples(cases.TABLES["absent value"])
    rng = np.random.default_rng(0)
    span = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0][:rank]
    z = offset + rng.normal(size=(K, WIDTH))[y] + (rng.normal(size=(K, A, rank)) @ span)[y, s]
    basis = basis_of(z.astype(np.float32), y, s, noise_floor=noise_floor)
    assert rank_of(basis) == rank
    assert_allclose(basis.T @ basis, span.T @ span, atol=1e-3)


@pytest.mark.parametrize("dead", [0, WIDTH])
def test_a_basis_that_would_leave_no_feature_is_refused(dead):
    z, y, s = cases.examples()
    centroids = metrics.group_centroids(np.pad(z, [(0, 0), (0, dead)]), y, s, **SIZES)
    with pytest.raises(ValueError, match=r"no feature would be left.*noise_floor"):
        metrics.erasure_basis(centroids)
    assert np.isnan(jax.jit(metrics.erasure_basis)(centroids)).all()


@pytest.mark.parametrize("noise_floor", [False, True])
def test_nothing_is_erased_if_no_class_has_two_values(noise_floor):
    z, y, s = examples(cases.ONE_VALUE_PER_CLASS)
    assert_allclose(metrics.erase(z, basis_of(z, y, s, noise_floor=noise_floor)), z)


def test_a_single_value_has_an_empty_basis():
    basis = metrics.erasure_basis(metrics.group_centroids([[1.0], [2.0]], [0, 1], [0, 0]))
    assert basis.shape == (0, 1)
    assert metrics.erase([[3.0]], basis).tolist() == [[3.0]]


@pytest.mark.parametrize("spread", [np.ones(WIDTH), np.eye(WIDTH)[0]], ids=["even", "one axis"])
@pytest.mark.parametrize("strength", [0, 1])
def test_the_floor_keeps_the_signal_and_seldom_any_noise(spread, strength):
    _, y, s = examples()
    noise = np.random.default_rng(0).normal(size=(400, N, WIDTH)) * spread / np.linalg.norm(spread)
    z = noise + 3 * strength * (s == 1)[:, None] * np.eye(WIDTH)[1] + y[:, None]
    centroids = jax.vmap(lambda z: metrics.group_centroids(z, y, s, **SIZES))(z)
    bases = jax.vmap(functools.partial(metrics.erasure_basis, noise_floor=True))(centroids)
    assert rank_of(bases).min() == strength
    assert np.mean(rank_of(bases) > strength) <= 0.05
    assert np.abs(np.asarray(bases)[:, 0, 1]).min() >= 0.9 * strength


def test_undefined_bases_are_nan():
    z, y, s = examples()
    centroids = metrics.group_centroids(z, y, s, **SIZES)
    singletons = centroids._replace(counts=centroids.counts**0, variances=0 * centroids.variances)
    assert np.isnan(metrics.erasure_basis(singletons, noise_floor=True)).all()
    z[0, 0] = np.inf
    assert np.isnan(basis_of(z, y, s)).all()


def test_the_gradient_matches_finite_differences():
    z, y, s = examples(cases.TABLES["absent groups"])
    step = np.random.default_rng(1).normal(size=z.shape)

    def kept(z):
        basis = metrics.erasure_basis(metrics.group_centroids(z, y, s, **SIZES))
        return metrics.erase(np.ones((1, WIDTH)), basis).sum()

    ends = [-reference_projector(z + h * step, y, s).sum() for h in (1e-5, -1e-5)]
    slope = np.sum(jax.jit(jax.grad(kept))(z) * step)
    assert slope == pytest.approx((ends[0] - ends[1]) / 2e-5, rel=1e-3)


def test_wrong_shapes_are_refused():
    centroids = metrics.group_centroids(*examples(), **SIZES)
    with pytest.raises(ValueError, match=r"centroids\.counts"):
        metrics.erasure_basis(centroids._replace(counts=centroids.counts.T))
    with pytest.raises(ValueError, match="basis"):
        metrics.erase(np.ones((2, 3)), np.ones((3, 1)))
