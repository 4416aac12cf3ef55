"""Runs a network that treats each example alone, in the pieces that suit the devices."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from rdbench_jax._platform import devices
from rdbench_jax._platform.workers import usable_cores

# Of a piece's inputs on a CPU: four photographs of 224 px. With more, activations leave the cache.
_MOST_VALUES = 640_000


def in_pieces(function: Callable[[Any], jax.Array], batch: Any, most: int) -> np.ndarray:
    """`function` of a tree of arrays [N, ...]. It gets one shape, of at most `most` rows a device.

    On a CPU each core takes pieces of its own, which is faster than sharing every operation.
    """
    leaves, threads = jax.tree.leaves(batch), 1
    if jax.default_backend() == "cpu":
        fitting = max(1, _MOST_VALUES // sum(leaf[0].size for leaf in leaves))
        most, threads = min(most, 2 ** int(math.log2(fitting))), usable_cores()
    count, size = len(leaves[0]), most * jax.local_device_count()

    def run(start: int) -> np.ndarray:
        rows = np.arange(start, start + size) % count
        return np.asarray(function(devices.scatter(jax.tree.map(lambda leaf: leaf[rows], batch))))

    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(run, range(0, count, size))))[:count]
