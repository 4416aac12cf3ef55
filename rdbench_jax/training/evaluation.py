"""Runs a network over a whole split, every example exactly once."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from rdbench_jax.data.dataset import Prepare, Split
from rdbench_jax.training import devices

# (variables, key, inputs) -> arrays with a row for each example
Forward = Callable[[Any, jax.Array, jax.Array], Any]


class Evaluator:
    def __init__(self, forward: Forward, prepare: Prepare, batch_size: int) -> None:
        def on_batch(shared: tuple[Any, int], inputs: Mapping[str, jax.Array]) -> Any:
            variables, start = shared
            outputs = forward(variables, jax.random.key(start), prepare(inputs))
            return jax.lax.all_gather(outputs, devices.AXIS, tiled=True)

        self._on_batch = devices.data_parallel(on_batch)
        self._batch_size = devices.round_up(batch_size)

    def __call__(self, variables: Any, split: Split) -> Any:
        """The outputs for all of `split`, in its order, as NumPy arrays."""
        variables = devices.replicate(variables)
        batches: list[Any] = []
        for start in range(0, len(split), self._batch_size):
            # The last batch is padded with its last example, to keep the compiled shape.
            indices = np.minimum(np.arange(start, start + self._batch_size), len(split) - 1)
            inputs = split.read(devices.local_share(indices))
            batches.append(self._on_batch((variables, np.int32(start)), inputs))
            # One batch behind, so that the devices work while the next one is read.
            batches[-2:-1] = jax.device_get(batches[-2:-1])
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(split)], *batches)
