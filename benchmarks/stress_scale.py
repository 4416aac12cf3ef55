"""The stress test's growth towards ImageNet's 1.28 million x 2,048 features and 1,000 classes."""

import resource
from time import perf_counter
from unittest import mock

import jax
import numpy as np
from tabulate import tabulate

from rdbench_jax._platform import devices
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.data.images.decoding import normalize_photos
from rdbench_jax.diagnostics import many_classes
from rdbench_jax.diagnostics.fresh_heads import FreshHeads
from rdbench_jax.evaluation.stress_scores import score_sections

_SIZE, _WIDTH, _CLASSES = 1_280_000, 2048, 1000
_LATENT, _CHUNK_ROWS = 256, 4096


def _imagenet_like(size: int, agreement: float, seed: int) -> tuple[np.ndarray, Split]:
    """Collinear ReLU features. Half of the classes mostly carry a mark, as under `watermark`."""
    shared, rng = np.random.default_rng(0), np.random.default_rng(seed)
    centres = 0.3 * shared.standard_normal((_CLASSES, _LATENT), np.float32)
    mixing = shared.standard_normal((_LATENT, _WIDTH), np.float32)
    mixing /= np.sqrt(np.arange(1, _LATENT + 1, dtype=np.float32))[:, None]
    labels = np.arange(size, dtype=np.int32) % _CLASSES
    marks = ((labels % 2 == 0) == (rng.random(size) < agreement)).astype(np.int32)
    features = np.empty((size, _WIDTH), np.float32)
    for start in range(0, size, _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        latent = centres[labels[rows]]
        latent += rng.standard_normal(latent.shape, np.float32)
        latent[:, 0] += 3 * marks[rows]
        features[rows] = np.maximum(latent @ mixing, 0)
    return features, Split({}, labels, marks)


def _measure(size: int) -> list[float]:
    """The peak of memory is this size's, as long as the sizes rise."""
    (fitted, train), (scored, test) = _imagenet_like(size, 0.9, 1), _imagenet_like(4000, 0.5, 2)
    classes = tuple(map(str, range(_CLASSES)))
    dataset = Dataset(train, test, test, classes, ("0", "1"), normalize_photos, "")
    passes, evaluate = [], many_classes.Problem.loss_and_gradient

    def timed(problem: many_classes.Problem, head: jax.Array) -> tuple[float, jax.Array]:
        start, result = perf_counter(), jax.block_until_ready(evaluate(problem, head))
        passes.append(perf_counter() - start)
        return result

    start = perf_counter()
    with mock.patch.object(many_classes.Problem, "loss_and_gradient", timed):
        heads = FreshHeads(fitted, dataset, 1.0, (), with_projection=False, overwrite=True)
    accuracy = score_sections(heads, scored, test, dataset)["stress"].figures["accuracy"]
    seconds, peak = perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    memory = fitted.nbytes / 1e9, (1024 * peak - fitted.nbytes) / 1e9
    return [size, seconds, len(passes), np.median(passes), *memory, 100 * accuracy]


def stress_scale(rounds: int) -> None:
    """Once each. A CPU stops at a tenth."""
    shares = (100, 10) if jax.default_backend() == "cpu" else (100, 10, 1)
    rows = [_measure(_SIZE // share) for share in shares]
    print(f"\nThree heads for {_CLASSES:,} classes and four probes, on {devices.describe()}")
    titles = "Examples", "Seconds", "Passes", "Seconds a pass", "Features, GB", "Other memory, GB"
    print(tabulate(rows, [*titles, "Accuracy, %"], "github", floatfmt=".2f"))
