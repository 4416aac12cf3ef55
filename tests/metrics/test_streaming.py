import tracemalloc

import numpy as np
import pytest

from rdbench_jax import metrics


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("masked", [False, True])
def test_streamed_centroids_match_a_plain_loop(tmp_path, offset, masked):
    rng = np.random.default_rng(0)
    labels, attributes = rng.integers(3, size=3001), rng.integers(2, size=3001)
    attributes[labels == 2] = 0
    features = (offset + labels[:, None] + rng.normal(size=(3001, 5))).astype(np.float32)
    kept = np.ones(3001, bool)
    if masked:
        kept[:1500] = False
        features[~kept], labels[~kept] = np.nan, -1
    np.save(tmp_path / "features.npy", features)
    mapped = np.load(tmp_path / "features.npy", mmap_mode="r")
    found = metrics.stream_centroids(mapped, labels, attributes, where=kept if masked else None)

    assert found.counts[2, 1] == 0
    for y, a in ((0, 0), (0, 1), (1, 0), (1, 1), (2, 0)):
        rows = features[kept & (labels == y) & (attributes == a)].astype(float)
        assert found.counts[y, a] == len(rows)
        np.testing.assert_allclose(found.means[y, a], rows.mean(axis=0), rtol=2e-7, atol=1e-5)
        assert found.variances[y, a] == pytest.approx(rows.var(axis=0).sum(), rel=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_many_groups_near_and_far_from_zero_are_all_accurate(dtype):
    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(10, size=5000))
    offsets = np.array([0, 1, 5, 9, 11, 30, 1e3, 1e5, 0, 7.3])
    spreads = np.array([1] * 8 + [0, 0])
    noise = spreads[labels, None] * rng.normal(size=(5000, 16))
    features = (offsets[labels, None] + noise).astype(dtype)
    found = metrics.stream_centroids(features, labels, np.zeros(5000, int))
    for label in range(10):
        rows = features[labels == label].astype(float)
        np.testing.assert_allclose(found.means[label, 0], rows.mean(axis=0), rtol=5e-7, atol=1e-6)
        assert found.variances[label, 0] == pytest.approx(rows.var(axis=0).sum(), 1e-4, 1e-9)


def test_bad_arguments_raise():
    with pytest.raises(ValueError, match="found 2"):
        metrics.stream_centroids(np.ones((2, 3)), [0, 2], [0, 0], num_classes=2)
    with pytest.raises(ValueError, match="shape"):
        metrics.stream_centroids(np.ones((3, 3)), [0, 1], [0, 0])


def test_memory_is_flat_in_the_number_of_examples():
    def peak(size):
        features, labels = np.ones((size, 64), np.float32), np.arange(size) % 2
        tracemalloc.start()
        metrics.stream_centroids(features, labels, labels)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1000)  # compiles
    assert peak(300_000) < peak(30_000) + 1_000_000
