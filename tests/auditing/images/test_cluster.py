import numpy as np
import pytest
import scipy.special
import scipy.stats

from rdbench_jax.auditing.images.cluster import failure_cluster, refit_mixture


def test_a_step_of_the_mixture_by_hand():
    # The means are 1/2 and -1/2 and the variance within is 3/4, so the log odds are 4/3 x.
    chances = refit_mixture(np.array([[1.0], [-1.0]]), np.array([0.75, 0.25]))
    np.testing.assert_allclose(chances, scipy.special.expit([4 / 3, -4 / 3]))


def test_a_step_of_the_mixture_follows_bayes_rule():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(50, 3))
    white = np.linalg.qr(points - points.mean(axis=0))[0] * np.sqrt(50)
    chances = scipy.special.expit(2 * white[:, 0] - 2)
    sides = [(side, np.average(white, 0, side)) for side in (chances, 1 - chances)]
    within = sum(side * (white - mean).T @ (white - mean) for side, mean in sides) / 50
    inside, outside = (
        side.mean() * scipy.stats.multivariate_normal(mean, within).pdf(white)
        for side, mean in sides
    )
    np.testing.assert_allclose(refit_mixture(white, chances), inside / (inside + outside))


@pytest.mark.parametrize("share", [0.05, 0.3])
def test_the_cluster_takes_in_the_marked_photographs_and_sheds_the_hard_ones(share):
    rng = np.random.default_rng(0)
    images = rng.normal(size=(1000, 32)) * np.linspace(0.3, 3, 32)
    is_marked, known = rng.random(1000) < share, np.arange(1000) % 2 == 0
    images[:, 0] += 3 * is_marked
    wrong = (is_marked & (rng.random(1000) < 0.6)) | (images[:, -1] > 6)
    found = failure_cluster(images, known, np.float64(wrong[known])) > 0.5
    assert found[is_marked].mean() > 0.95
    assert found[wrong & ~is_marked].mean() < 0.1
    assert found[~is_marked].mean() < 0.01


def test_photographs_that_are_all_alike_make_no_cluster():
    chances = failure_cluster(np.ones((40, 8)), np.arange(40) < 20, np.arange(20.0))
    assert chances.max() < 0.01
