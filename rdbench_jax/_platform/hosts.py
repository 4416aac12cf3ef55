"""Several hosts, on JAX's distributed runtime. With one host, all of this does nothing."""

import functools
import json
import os
import re
import sys
import threading
import zlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from tqdm import tqdm

from rdbench_jax.errors import InUse, UserError

_EXPLICIT = ("RDBENCH_COORDINATOR_ADDRESS", "RDBENCH_NUM_PROCESSES", "RDBENCH_PROCESS_ID")
_HEARTBEAT_SECONDS = 30
_FAREWELL_SECONDS = 10
_LOST_HOST = re.compile("gloo|connection|unavailable|deadline|heartbeat|barrier", re.IGNORECASE)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _explicit_cluster() -> dict[str, Any]:
    address, size, rank = (os.environ.get(name, "") for name in _EXPLICIT)
    if not (address or size or rank):
        return {}
    devices = re.findall("[^, ]+", os.environ.get("RDBENCH_LOCAL_DEVICE_IDS", ""))
    numbers_fit = all(map(str.isdecimal, [size, rank, *devices])) and int(rank) < int(size)
    if not (re.fullmatch(r".+:\d+", address) and numbers_fit):
        raise UserError(
            f"Set all of {_EXPLICIT[0]}=HOST:PORT, {_EXPLICIT[1]}=N and {_EXPLICIT[2]} from 0 to "
            f"N - 1, or none. They are {address!r}, {size!r} and {rank!r}."
        )
    return {
        "coordinator_address": address,
        # A coordinator on the loopback has no reason to listen anywhere else.
        "coordinator_bind_address": address if address.startswith("127.") else None,
        "num_processes": int(size),
        "process_id": int(rank),
        "local_device_ids": list(map(int, devices)) or None,
        "cluster_detection_method": "deactivate",
    }


def connect(requested: bool) -> None:
    """Joins the other hosts, if the flag or the environment asks. Call it before any JAX work."""
    cluster = _explicit_cluster()
    if not (cluster or requested or os.environ.get("RDBENCH_DISTRIBUTED", "") not in ("", "0")):
        return
    # The training loop handles SIGTERM itself.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**cluster, heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
    except ValueError as error:
        raise UserError(
            f"JAX found no TPU pod or Slurm job to join ({error}). Set {', '.join(_EXPLICIT)}."
        ) from error
    if jax.default_backend() == "cpu":
        # Under jax 0.12, CPU hosts can hang in a collective that comes from the cache.
        jax.config.update("jax_enable_compilation_cache", False)


def is_connected() -> bool:
    return jax.distributed.is_initialized()


def is_primary() -> bool:
    return not is_connected() or jax.process_index() == 0


def is_lost_host(error: BaseException) -> bool:
    from_runtime = isinstance(error, RuntimeError | ValueError | TimeoutError)
    return is_connected() and from_runtime and _LOST_HOST.search(str(error)) is not None


def leave(status: int) -> None:
    """Ends a failed process. Hosts that fail together part in order; one alone doesn't wait."""
    sys.stdout.flush()
    sys.stderr.flush()
    goodbye = threading.Thread(target=jax.distributed.shutdown, daemon=True)
    goodbye.start()
    goodbye.join(_FAREWELL_SECONDS)
    os._exit(status)


def _broadcast(message: Any) -> Any:
    encoded = json.dumps(message).encode()
    # A power of two, because each length compiles a program.
    length = 1 << int(multihost_utils.broadcast_one_to_all(len(encoded))).bit_length()
    padded = np.frombuffer(encoded.ljust(length)[:length], np.uint8).astype(np.int32)
    return json.loads(multihost_utils.broadcast_one_to_all(padded).astype(np.uint8).tobytes())


def on_primary(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Runs on host 0 alone, and gives every host its JSON result or its error.

    All hosts must call it, so `function` must not call another such function.
    """

    @functools.wraps(function)
    def shared(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not is_connected():
            return function(*args, **kwargs)
        outcome: dict[str, Any] = {}
        if is_primary():
            try:
                outcome = {"result": function(*args, **kwargs)}
            except (UserError, OSError) as error:
                outcome = {"error": str(error), "in_use": isinstance(error, InUse)}
        outcome = _broadcast(outcome)
        if "error" in outcome:
            raise (InUse if outcome["in_use"] else UserError)(outcome["error"])
        return outcome["result"]

    return shared


def anywhere(flag: bool) -> bool:
    return bool(multihost_utils.process_allgather(flag).any()) if is_connected() else flag


def require_same(what: str, value: object) -> None:
    if is_connected():
        checksums = multihost_utils.process_allgather(np.uint32(zlib.crc32(repr(value).encode())))
        if len(set(checksums.tolist())) > 1:
            raise UserError(
                f"The hosts differ in {what}. Give them the same command, the same data, and a "
                "--workdir that they all share."
            )


def progress_bar(title: str, start: int, total: int, unit: str) -> tqdm:
    return tqdm(
        desc=title,
        initial=start,
        total=total,
        unit=unit,
        # A log file gets a line now and then, not ten a second.
        mininterval=0.2 if sys.stderr.isatty() else 30,
        delay=0 if sys.stderr.isatty() else 30,
        leave=False,
        miniters=1,
        disable=not is_primary(),
    )
