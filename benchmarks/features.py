"""Work on cached features: streamed centroids, and the stress test."""

import tracemalloc

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.timing import compare, stopwatch
from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.data.images.decoding import normalize_photos
from rdbench_jax.diagnostics.fresh_heads import FreshHeads
from rdbench_jax.evaluation.stress_scores import score_heads


def centroids(rounds: int) -> None:
    rng = np.random.default_rng(0)
    features = rng.random((1_000_000, 512), np.float32)
    labels, attributes = rng.integers(2, size=(2, len(features)))

    def measure(size: int = len(features)) -> tuple[float, float]:
        summary = metrics.stream_centroids(features[:size], labels[:size], attributes[:size])
        return float(metrics.ibmi_from_centroids(summary)), float(
            metrics.w_ibmi_from_centroids(summary)
        )

    contenders = {
        "ours": stopwatch(measure),
        "NumPy's sum": stopwatch(lambda: features.sum(axis=0)),
    }
    compare("IBMI and W-IBMI of 1,000,000 x 512 features", contenders, rounds)
    for size in (100_000, 1_000_000):
        tracemalloc.start()
        measure(size)
        print(
            f"  extra memory for {size:,} rows: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB"
        )
        tracemalloc.stop()


def _face_like(size: int, seed: int) -> tuple[np.ndarray, Split]:
    """Collinear ReLU features, with CelebA's group shares."""
    rng = np.random.default_rng(seed)
    labels, attributes = np.divmod(rng.choice(4, size, p=[0.44, 0.41, 0.14, 0.01]), 2)
    latent = rng.standard_normal((size, 64), np.float32) / np.sqrt(
        np.arange(1, 65, dtype=np.float32)
    )
    latent[:, :2] += np.stack([3 * labels, 2 * attributes], axis=1)
    mixing = np.random.default_rng(0).standard_normal((64, 512), np.float32)
    noise = 0.1 * rng.standard_normal((size, 512), np.float32)
    return np.maximum(latent @ mixing + noise, 0), Split({}, labels, attributes)


def stress(rounds: int) -> None:
    (features, train), (test_features, test) = _face_like(160_000, 1), _face_like(20_000, 2)
    dataset = Dataset(train, test, test, ("0", "1"), ("0", "1"), normalize_photos, "")
    accuracies = {}

    def ours() -> None:
        fitted = FreshHeads(features, dataset, 1.0, strengths=(), with_projection=False)
        biased, balanced = score_heads(fitted, test_features, test, dataset)
        heads = [biased.figures["accuracy"], balanced.figures["accuracy"]]
        accuracies["ours"] = [*heads, biased.figures["probe_accuracy"]]

    def theirs() -> None:
        scaler = StandardScaler().fit(features)
        x, test_x = scaler.transform(features), scaler.transform(test_features)
        even = 1 / dataset.counts(train)[train.labels, train.attributes]
        accuracies["scikit-learn"] = [
            LogisticRegression(max_iter=1000).fit(x, y, weights).score(test_x, test_y)
            for y, test_y in ((train.labels, test.labels), (train.attributes, test.attributes))
            for weights in (None, even / even.mean())
        ][:3]
        classes = 1 / np.bincount(train.labels)[train.labels]
        LogisticRegression(max_iter=1000).fit(x, train.labels, classes / classes.mean())

    title = "The stress test on 160,000 x 512 features, beside its five linear heads alone"
    compare(
        title, {"ours": stopwatch(ours), "scikit-learn": stopwatch(theirs)}, max(2, rounds // 3)
    )
    for name, values in accuracies.items():
        print(f"  {name}: biased head, balanced head and probe score {np.round(values, 4)}")
