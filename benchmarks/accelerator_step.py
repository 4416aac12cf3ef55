"""A training step as an accelerator would get it, traced on a machine that has none."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np
from rdbench_jax.training.trainer import Lesson, Trainer

from rdbench_jax.data.dataset import Dataset
from rdbench_jax.methods.stage import Guide


@contextlib.contextmanager
def without_cpu_forms() -> Iterator[None]:
    """The layers ask for the backend while they are traced, which JAX's caches don't see."""
    jax.clear_caches()
    try:
        with mock.patch("jax.default_backend", return_value="gpu"):
            yield
    finally:
        jax.clear_caches()


def step_arguments(trainer: Trainer, dataset: Dataset, num_devices: int) -> tuple[Any, Any]:
    """The shapes of what `Trainer.advance` sends to the devices. It computes nothing."""
    guide = Guide(np.ones(len(dataset.train), bool)) if trainer.stage.guide else None
    lesson, settings = Lesson(dataset, 0, guide), trainer.settings
    rows = settings.batch_size * trainer.stage.batches_per_step // num_devices
    batch = jax.tree.map(
        lambda one: jax.ShapeDtypeStruct(
            (num_devices, settings.steps_per_dispatch, rows, *one.shape[1:]),
            jax.dtypes.canonicalize_dtype(one.dtype),
        ),
        trainer.read_batch(lesson, np.zeros(1, int)),
    )
    state = jax.eval_shape(lambda: trainer.init(lesson))
    return [state], ([batch], jax.ShapeDtypeStruct((num_devices, 2), np.int32))
