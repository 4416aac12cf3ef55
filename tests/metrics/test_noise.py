import itertools

import jax
import numpy as np
import pytest

from rdbench_jax import metrics

corrected = metrics.corrected_w_ibmi_from_centroids


@pytest.mark.slow
def test_the_formula_holds_under_jit_with_an_absent_group_and_a_single_row():
    y, s = np.divmod(np.repeat(np.arange(6), [9, 4, 1, 6, 0, 5]), 3)
    z = np.random.default_rng(0).normal(size=(25, 8)) + 2 * (s == 2)[:, None]
    classes = [[z[(y == k) & (s == a)] for a in np.unique(s[y == k])] for k in (0, 1)]
    pooled = sum(len(g) * g.var(axis=0).sum() for g in itertools.chain(*classes)) / (25 - 5)

    def root(first, second):
        square = np.sum((first.mean(axis=0) - second.mean(axis=0)) ** 2)
        for g in (first, second):
            square -= g.var(axis=0, ddof=1).sum() / len(g) if len(g) > 1 else pooled
        return np.sign(square) * np.sqrt(abs(square))

    expected = np.mean([np.mean([root(*p) for p in itertools.combinations(c, 2)]) for c in classes])
    centroids = metrics.group_centroids(z, y, s)
    assert jax.jit(corrected)(centroids) == pytest.approx(expected, rel=1e-5)
    spread = np.sqrt(z.var(axis=0).sum())
    assert corrected(centroids, normalize=True) == pytest.approx(expected / spread, rel=1e-5)
    gradient = jax.grad(lambda z: corrected(metrics.group_centroids(z, y, s)))(z)
    assert np.isfinite(gradient).all()


@pytest.mark.slow
@pytest.mark.parametrize(("distance", "tolerance"), [(0, 0.5), (2, 0.1)])
def test_it_finds_the_true_distance_where_the_plain_figure_does_not(distance, tolerance):
    y, s = np.divmod(np.repeat(np.arange(4), [100, 20, 20, 100]), 2)
    z = np.random.default_rng(0).normal(size=(100, 240, 128)).astype(np.float32)
    z[..., 0] += distance * s
    centroids = jax.vmap(
        lambda z: metrics.group_centroids(z, y, s, num_classes=2, num_attributes=2)
    )(z)
    assert jax.vmap(metrics.w_ibmi_from_centroids)(centroids).mean() > distance + 1
    assert jax.vmap(corrected)(centroids).mean() == pytest.approx(distance, abs=tolerance)


@pytest.mark.parametrize(
    ("features", "labels", "attributes"),
    [
        ([0, 1, 2, 3], [0, 0, 1, 1], [0, 0, 1, 1]),
        ([0, 1, 2, 3], [0, 0, 1, 1], [0, 1, 0, 1]),
        ([0, 1, 2, np.nan], [0, 0, 0, 0], [0, 1, 0, 1]),
    ],
)
def test_it_is_undefined_without_a_pair_or_a_measure_of_the_noise(features, labels, attributes):
    features = np.array(features, float)[:, None]
    assert np.isnan(corrected(metrics.group_centroids(features, labels, attributes)))


def test_noise_of_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"noise must have shape \[1, 2, 2\]"):
        corrected(metrics.group_centroids([[0.0], [1.0]], [0, 0], [0, 1]), noise=[[1.0, 1.0]])
