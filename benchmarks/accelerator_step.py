"""A training step as an accelerator would get it, traced on a machine that has none."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

from rdbench_jax.data.dataset import Dataset
from rdbench_jax.methods.stage import Guide
from rdbench_jax.training.step import Step


@contextlib.contextmanager
def without_cpu_forms() -> Iterator[None]:
    """The layers ask for the backend while they are traced, which JAX's caches don't see."""
    jax.clear_caches()
    try:
        with mock.patch("jax.default_backend", return_value="gpu"):
            yield
    finally:
        jax.clear_caches()


def step_arguments(step: Step, dataset: Dataset, num_devices: int) -> tuple[Any, Any]:
    """The shapes of what `Step.advance` sends to the devices. It computes nothing."""
    guide = Guide(np.ones(len(dataset.train), bool)) if step.stage.guide else None
    settings = step.settings
    rows = settings.batch_size * step.stage.batches_per_step // num_devices
    batch = jax.tree.map(
        lambda one: jax.ShapeDtypeStruct(
            (num_devices, settings.steps_per_dispatch, rows, *one.shape[1:]),
            jax.dtypes.canonicalize_dtype(one.dtype),
        ),
        step.read_batch(dataset, guide, np.zeros(1, int)),
    )
    state = jax.eval_shape(lambda: step.init(dataset, 0, guide))
    return [state], ([batch], jax.ShapeDtypeStruct((num_devices, 2), np.int32))
