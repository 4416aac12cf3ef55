"""The package's real training loop, on random data of the real shapes."""

import contextlib
import io
import tempfile
from time import perf_counter
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from benchmarks.timing import Contender
from rdbench_jax._platform import devices
from rdbench_jax.configuration import load_config
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.data.images.coloring import GreyDigits, color_digits
from rdbench_jax.data.images.decoding import normalize_photos
from rdbench_jax.runs.journal import Run
from rdbench_jax.training.loop import train
from rdbench_jax.training.trainer import Trainer


def colored_digits() -> Dataset:
    rng = np.random.default_rng(0)
    digits = GreyDigits(rng.integers(0, 256, (55_000, 28, 28), np.uint8), np.arange(55_000) % 10)
    held_out = digits.take(np.arange(100))
    return color_digits(load_config("cmnist_did"), digits, held_out, held_out)


def photographs(side: int, num_classes: int) -> Dataset:
    rng = np.random.default_rng(0)
    labels, attributes = rng.integers(0, [[num_classes], [2]], (2, 4096), np.int32)
    split = Split(
        {"image": rng.integers(0, 256, (4096, side, side, 3), np.uint8)}, labels, attributes
    )
    classes = tuple(map(str, range(num_classes)))
    return Dataset(split, split, split, classes, ("0", "1"), normalize_photos, "")


class _ClockedTrainer(Trainer):
    started: float | None = None

    def advance(self, *arguments: Any) -> Any:
        self.started = self.started or perf_counter()
        return super().advance(*arguments)


def our_loop(config: ConfigDict, dataset: Dataset) -> Contender:
    """Seconds a step, from the first dispatch to the last step's end.

    Sampling, reading, transfers and logging are in; validation and the checkpoint are out.
    """
    config.train.eval_every = config.train.checkpoint_every = config.train.steps
    print(f"jax {jax.__version__}, {config.method} on {devices.describe()}")
    trainer = _ClockedTrainer(config, dataset)

    def contender() -> float:
        trainer.started, seconds = None, []

        def stop_the_clock(variables: Any) -> dict[str, float | None]:
            seconds.append(perf_counter() - trainer.started)
            return {}

        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
            train(trainer, [Run(config, dataset, stop_the_clock, epath.Path(folder))])
        return seconds[0] / config.train.steps

    return contender
