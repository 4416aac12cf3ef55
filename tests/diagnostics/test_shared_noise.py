import types

import numpy as np
import pytest

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.diagnostics.shared_noise import shared_noise
from rdbench_jax.evaluation.inspector import Inspector

RNG = np.random.default_rng(0)
SOURCES, VALUES = np.indices((40, 3)).reshape(2, -1)
LABELS = SOURCES % 2
# Images differ far more than the versions of one image, whose centroids lie 1 apart.
FEATURES = 3 * RNG.normal(size=(40, 32))[SOURCES] + 0.2 * RNG.normal(size=(120, 32))
FEATURES[:, :3] += np.eye(3)[VALUES] / 2**0.5


def noise_of(split, features=FEATURES):
    centroids = metrics.group_centroids(features, split.labels, split.attributes)
    return shared_noise(features, split, centroids)


@pytest.mark.parametrize("marks", [{"copies": 3}, {"sources": 7 * SOURCES}])
def test_versions_of_one_image_have_the_noise_of_paired_differences(marks):
    versions = FEATURES.reshape(40, 3, 32)[1::2]
    expected = (versions[:, :, None] - versions[:, None]).var(axis=0, ddof=1).sum(axis=-1) / 20
    np.testing.assert_allclose(noise_of(Split({}, LABELS, VALUES, **marks))[1], expected, atol=1e-5)


def test_repeats_within_a_group_count_once():
    rows = np.tile(np.arange(120), 4)
    noise = noise_of(Split({}, LABELS[rows], VALUES[rows], sources=rows), FEATURES[rows])
    each = FEATURES.reshape(40, 3, 32)[::2].var(axis=0, ddof=1).sum(axis=-1) / 20
    assert noise[0, 0, 2] == pytest.approx(each[0] + each[2])


def test_a_run_corrects_for_the_noise_that_its_validation_split_has():
    def corrected(split):
        inspector = Inspector.__new__(Inspector)
        inspector._dataset = Dataset(split, split, split, ("a", "b"), tuple("rgb"), None, "")
        predictor = types.SimpleNamespace(variables={"params": {"head": None}})
        inspector._networks = types.SimpleNamespace(predictor=lambda variables: predictor)
        return inspector._geometry({}, {"early": FEATURES})["early"]["corrected_w_ibmi"]

    assert corrected(Split({}, LABELS, VALUES, copies=3)) == pytest.approx(1, abs=0.06)
    assert corrected(Split({}, LABELS, VALUES)) == 0
    assert corrected(Split({}, LABELS, VALUES[::-1], copies=3)) is None
