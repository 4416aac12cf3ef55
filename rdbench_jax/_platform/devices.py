"""Everything that knows about `pmap`."""

import contextlib
import functools
import gc
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rdbench_jax._platform import hosts
from rdbench_jax._platform.compilation import for_shared_cores
from rdbench_jax._platform.prefetch import usable_cores
from rdbench_jax.errors import UserError

AXIS = "devices"

_FASTER_ON_TWO_DEVICES = ("resnet18", "resnet20")  # The MLP and the small CNN are not.


def split_cpu(configs: Sequence[Any]) -> None:
    """Makes the CPU two devices if that suits all of `configs`, and nobody has chosen a number.

    One device makes poor use of a second core in a convolutional network. With an accelerator, or
    after any JAX work, nothing changes.
    """
    is_chosen = jax.config.values["jax_num_cpu_devices"] >= 0 or (
        "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    )
    suits = all(
        c.model in _FASTER_ON_TWO_DEVICES and c.scale != "frozen" and c.train.batch_size % 2 == 0
        for c in configs
    )
    if suits and usable_cores() != 1 and not is_chosen and not hosts.is_connected():
        with contextlib.suppress(RuntimeError):  # JAX has started.
            jax.config.update("jax_num_cpu_devices", 2)


def data_parallel(function: Callable[[Any, Any], Any], donate: bool = False) -> Callable[..., Any]:
    """Maps `function(shared, shard)` over all devices. Every device must return the same result.

    Neither `shared` nor the result has a device axis, so checkpoints fit any number of devices.
    """
    donated = (0,) if donate else ()
    mapped = jax.pmap(function, AXIS, in_axes=(None, 0), out_axes=None, donate_argnums=donated)
    is_split = jax.default_backend() == "cpu" and 1 < jax.local_device_count() == jax.device_count()
    return for_shared_cores(mapped, donated) if is_split else mapped


def forget_programs() -> None:
    """Frees all compiled programs. Those that are still in use are made again.

    `pmap` keeps every function that it has mapped alive. On a CPU each holds hundreds of memory
    mappings, of which Linux allows a process 65,530, so a long sweep would crash.
    """
    jax.clear_caches()
    gc.collect()


def free_bytes() -> int:
    """Of the default device's own memory. A CPU has none beside the host's."""
    memory = jax.local_devices()[0].memory_stats() or {}
    return max(0, memory.get("bytes_limit", 0) - memory.get("bytes_in_use", 0))


def mean(tree: Any) -> Any:
    """The mean over the devices, without the copy that `pmean` makes on a single one."""
    return tree if jax.lax.axis_size(AXIS) == 1 else jax.lax.pmean(tree, AXIS)


def check_batch_size(batch_size: int) -> None:
    count = jax.device_count()
    if batch_size % count:
        raise UserError(
            f"train.batch_size={batch_size} doesn't divide among {count} devices. Use a multiple "
            f"of {count}, such as --config.train.batch_size={round_up(batch_size)}."
        )


def round_up(batch_size: int) -> int:
    return batch_size + -batch_size % jax.device_count()


def local_share(batch: np.ndarray) -> np.ndarray:
    """This host's part of a global batch: [..., B] -> [local devices, ..., B / all devices]."""
    by_device = batch.reshape(*batch.shape[:-1], jax.process_count(), jax.local_device_count(), -1)
    return np.moveaxis(by_device[..., jax.process_index(), :, :], -2, 0)


@functools.cache
def _local_sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()), (AXIS,)), PartitionSpec(*axes))


def replicate(tree: Any) -> Any:
    """Copies the `shared` argument of a `data_parallel` function to the devices."""
    return jax.device_put(tree, _local_sharding())


def scatter(tree: Any) -> Any:
    """Sends arrays [local devices, ...] to the devices, as the `shard` argument."""
    return jax.device_put(tree, _local_sharding(AXIS))


def describe() -> str:
    count = jax.device_count()
    return f"{count} {jax.default_backend().upper()} device{'s' * (count > 1)}"


_IN_A_RUN = (
    "In training, --config.train.rematerialize or more devices save memory and keep the results. "
    "--config.train.dtype=bfloat16 or a lower train.batch_size save memory too, but change them. "
    "In evaluation, lower train.eval_batch_size."
)
_ELSEWHERE = "Free it of other programs, or set JAX_PLATFORMS=cpu to use the machine's own memory."


def explain_exhaustion(error: BaseException, trains: bool) -> str:
    """The cause and the remedies, or nothing if `error` is about something else."""
    cause = str(error).partition("\n")[0]
    # A program that has run before reports it as a ValueError.
    is_from_xla = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    if not (is_from_xla and cause.startswith("RESOURCE_EXHAUSTED")):
        return ""
    return f"A device ran out of memory ({cause[:100]}). {_IN_A_RUN if trains else _ELSEWHERE}"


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
        return np.asarray(function(scatter(jax.tree.map(lambda leaf: leaf[rows], batch))))

    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(run, range(0, count, size))))[:count]
