"""Runs a network over a whole split, every example exactly once."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np

from rdbench_jax._platform import devices
from rdbench_jax._platform.prefetch import prefetch
from rdbench_jax.data.dataset import Prepare, Split

# (variables, key, inputs) -> arrays with a row for each example
Forward = Callable[[Any, jax.Array, jax.Array], dict[str, jax.Array]]


class Evaluator:
    def __init__(self, forward: Forward, prepare: Prepare, batch_size: int) -> None:
        def on_batch(shared: tuple[Any, jax.Array], inputs: Mapping[str, jax.Array]) -> Any:
            variables, seed = shared
            outputs = forward(variables, jax.random.key(seed), prepare(inputs))
            return jax.lax.all_gather(outputs, devices.AXIS, tiled=True)

        self._on_batch = devices.data_parallel(on_batch)
        self._batch_size = devices.round_up(batch_size)

    def __call__(
        self,
        variables: Any,
        split: Split,
        names: Collection[str],
        rng: np.random.Generator | None = None,
    ) -> dict[str, np.ndarray]:
        """The named outputs for all of `split`, in its order. Every host gets them all.

        With `rng`, batches are made of random examples, and each gets a random key.
        """
        starts = range(0, len(split), self._batch_size)
        order, seeds = None, np.zeros(len(starts), int)
        if rng is not None:
            order, seeds = rng.permutation(len(split)), rng.integers(2**31, size=len(starts))
        variables = devices.replicate(variables)

        def read(position: int) -> Any:
            # The last batch wraps round to keep the compiled shape. A view may mix its rows.
            indices = (starts[position] + np.arange(self._batch_size)) % len(split)
            indices = indices if order is None else order[indices]
            return devices.scatter(split.read(devices.local_share(indices)))

        parts: list[dict[str, Any]] = []
        with prefetch(read, len(starts), split.streamed) as batches:
            for seed, inputs in zip(seeds, batches, strict=True):
                outputs = self._on_batch((variables, np.int32(seed)), inputs)
                parts.append({name: outputs[name] for name in names})
                # One batch behind, so that the devices needn't wait for the copy.
                parts[-2:-1] = jax.device_get(parts[-2:-1])
        rows = slice(len(split)) if order is None else np.argsort(order)
        return {name: np.concatenate([part[name] for part in parts])[rows] for name in names}
