"""The package's real training loop, on random data of the real shapes."""

from pathlib import Path
from time import perf_counter

import jax
import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from benchmarks.timing import Contender
from rdbench_jax._platform import devices
from rdbench_jax.configuration import load_config
from rdbench_jax.data.dataset import Dataset, Prepare, Split
from rdbench_jax.data.images.coloring import GreyDigits, color_digits
from rdbench_jax.data.images.decoding import normalize_photos
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.run import Run
from rdbench_jax.training.batches import plan_calls, read_batches
from rdbench_jax.training.step import build_steps


def colored_digits() -> Dataset:
    rng = np.random.default_rng(0)
    digits = GreyDigits(rng.integers(0, 256, (55_000, 28, 28), np.uint8), np.arange(55_000) % 10)
    held_out = digits.take(np.arange(100))
    return color_digits(load_config("cmnist_did"), digits, held_out, held_out)


def _random_set(
    inputs: np.ndarray, name: str, prepare: Prepare, num_classes: int, num_values: int
) -> Dataset:
    """Every group has examples, if there are enough."""
    groups = np.random.default_rng(0).permutation(len(inputs)).astype(np.int32)
    split = Split({name: inputs}, groups % num_classes, groups // num_classes % num_values)
    classes, values = (tuple(map(str, range(count))) for count in (num_classes, num_values))
    return Dataset(split, split, split, classes, values, prepare, "", modality=name)


def photographs(side: int, num_classes: int, num_values: int = 2, count: int = 4096) -> Dataset:
    pixels = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    return _random_set(pixels, "image", normalize_photos, num_classes, num_values)


def write_jpegs(folder: Path, count: int, width: int, height: int) -> list[str]:
    """Blotches, which take about as many bytes as photographs do."""
    rng, paths = np.random.default_rng(0), [f"{folder}/{index}.jpg" for index in range(count)]
    for path in paths:
        blobs = Image.fromarray(rng.integers(0, 256, (height // 4, width // 4, 3), np.uint8))
        blobs.resize((width, height)).save(path, quality=90)
    return paths


def texts(length: int, num_classes: int) -> Dataset:
    tokens = np.random.default_rng(0).integers(0, 2, (256, length, 3), np.int32)
    return _random_set(tokens, "text", lambda stored: stored["text"], num_classes, 2)


def our_loop(config: ConfigDict, dataset: Dataset) -> Contender:
    """Seconds a step, from the loop's start to the last step's end.

    Sampling, reading and transfers are in; validation and the run's files are out.
    """
    config.train.eval_every = config.train.checkpoint_every = config.train.steps
    print(f"jax {jax.__version__}, {config.method} on {devices.describe()}")
    run = Run(config, dataset, Folder("unwritten"))
    (step,), calls = build_steps(config, run.networks), plan_calls(0, config.train)

    def contender() -> float:
        states = devices.replicate([jax.block_until_ready(step.init(dataset, 0))])
        started = perf_counter()
        with read_batches([step], [run], [None], calls) as batches:
            for call, batch in zip(calls, batches, strict=True):
                states, _ = step.advance(states, batch, len(call), False)
        jax.block_until_ready(states)
        return (perf_counter() - started) / config.train.steps

    return contender
