"""Everything that knows about `pmap`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rdbench_jax.errors import UserError

AXIS = "devices"


def data_parallel(function: Callable[[Any, Any], Any], donate: bool = False) -> Callable[..., Any]:
    """Maps `function(shared, shard)` over all devices. Every device must return the same result.

    Neither `shared` nor the result has a device axis, so checkpoints fit any number of devices.
    """
    return jax.pmap(
        function, AXIS, in_axes=(None, 0), out_axes=None, donate_argnums=(0,) if donate else ()
    )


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
