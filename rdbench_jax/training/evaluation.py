"""Runs a network over a whole split, every example exactly once."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np

from rdbench_jax.data.dataset import Prepare, Split
from rdbench_jax.data.prefetch import prefetch
from rdbench_jax.training import devices

# (variables, key, inputs) -> arrays with a row for each example
Forward = Callable[[Any, jax.Array, jax.Array], dict[str, jax.Array]]


class Evaluator:
    def __init__(self, forward: Forward, prepare: Prepare, batch_size: int) -> None:
        def on_batch(shared: tuple[Any, int], inputs: Mapping[str, jax.Array]) -> Any:
            variables, start = shared
            outputs = forward(variables, jax.random.key(start), prepare(inputs))
            return jax.lax.all_gather(outputs, devices.AXIS, tiled=True)

        self._on_batch = devices.data_parallel(on_batch)
        self._batch_size = devices.round_up(batch_size)

    def __call__(
        self, variables: Any, split: Split, names: Collection[str], shuffled: bool = False
    ) -> dict[str, np.ndarray]:
        """The named outputs for all of `split`, in its order. Every host gets them all.

        With `shuffled`, batches are made of random examples, the same ones at every call.
        """
        order = np.random.default_rng(0).permutation(len(split)) if shuffled else None
        variables = devices.replicate(variables)
        starts = range(0, len(split), self._batch_size)

        def read(position: int) -> Any:
            # The last batch wraps round to keep the compiled shape. A view may mix its rows.
            indices = (starts[position] + np.arange(self._batch_size)) % len(split)
            indices = indices if order is None else order[indices]
            return devices.scatter(split.read(devices.local_share(indices)))

        parts: list[dict[str, Any]] = []
        with prefetch(read, len(starts), split.streamed) as batches:
            for start, inputs in zip(starts, batches, strict=True):
                outputs = self._on_batch((variables, np.int32(start)), inputs)
                parts.append({name: outputs[name] for name in names})
                # One batch behind, so that the devices needn't wait for the copy.
                parts[-2:-1] = jax.device_get(parts[-2:-1])
        rows = slice(len(split)) if order is None else np.argsort(order)
        return {name: np.concatenate([part[name] for part in parts])[rows] for name in names}
