import jax
import numpy as np
import pytest
import scipy.special
from sklearn.linear_model import LogisticRegression

from rdbench_jax._platform import devices
from rdbench_jax.diagnostics import linear, many_classes
from rdbench_jax.diagnostics.linear import LinearSolver, Target

pytestmark = pytest.mark.device

RNG = np.random.default_rng(0)
LABELS, WEIGHTS = RNG.integers(12, size=600), RNG.uniform(0.1, 5, 600)


@pytest.fixture(autouse=True)
def every_head_has_many_classes(monkeypatch):
    monkeypatch.setattr(linear, "_MOST_CURVATURE_ENTRIES", 0)
    monkeypatch.setattr(many_classes, "_CHUNK_ROWS", 200)


def collinear(separation):
    rng = np.random.default_rng(1)
    latent = rng.normal(size=(600, 12)) + separation * np.eye(12)[LABELS]
    features = latent @ rng.normal(size=(12, 16))
    return ((features - features.mean(0)) / features.std(0)).astype(np.float32)


@pytest.mark.parametrize(("separation", "inverse_l2"), [(1, 1), (20, 1), (3, 0.001)])
def test_heads_reach_scikit_learns_optimum_from_any_start(separation, inverse_l2, caplog):
    features = collinear(separation)
    targets = [Target(LABELS, weights, 12) for weights in (WEIGHTS, 1 / WEIGHTS)]
    for head, target in zip(LinearSolver(features).fit(targets, inverse_l2), targets, strict=True):
        reference = LogisticRegression(C=inverse_l2, solver="newton-cholesky", tol=1e-10)
        reference.fit(features.astype(float), LABELS, target.weights / target.weights.mean())
        ours = scipy.special.softmax(features @ head.kernel + head.bias, axis=1)
        np.testing.assert_allclose(ours, reference.predict_proba(features), atol=5e-3)
    assert "converge" not in caplog.text


def test_a_device_keeps_the_chunks_that_fit_and_a_class_may_have_no_example(monkeypatch):
    features, target = collinear(3), Target(LABELS + (LABELS > 4), WEIGHTS, 13)
    monkeypatch.setattr(devices, "free_bytes", lambda: 0)
    (host,) = LinearSolver(features).fit([target], 1)
    monkeypatch.setattr(devices, "free_bytes", lambda: features.nbytes)
    kept = [isinstance(chunk, jax.Array) for chunk in many_classes.Features(features).chunks]
    assert kept == [True, True, False]
    (device,) = LinearSolver(features).fit([target], 1)
    np.testing.assert_allclose(device.kernel, host.kernel, atol=1e-5)
    assert set(host.predict(features)) == set(range(13)) - {5}


def test_imagenets_shape_fits_the_solver():
    assert linear.fits_the_solver(1000, 2048)
    assert not linear.fits_the_solver(21_000, 2048)
