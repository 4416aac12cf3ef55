"""Everything that knows about Orbax.

A checkpoint is a nested dictionary of NumPy arrays. It appears under its step's name only once it
is whole, so a run can be killed at any moment. It holds a checksum of its arrays, since Orbax reads
a changed byte without complaint. All hosts save and restore together.
"""

import contextlib
import functools
import logging
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import serialization, traverse_util

from rdbench_jax._platform import hosts
from rdbench_jax._platform.files import is_remote
from rdbench_jax.errors import UserError

_KEPT = 2
_CHECKSUM = ("checksum",)
_SYSTEMS_REASON = re.compile(r"No space left on device|Disk quota exceeded|File too large")

Arrays = Mapping[tuple[str, ...], Any]

_unconfirmed: set[object] = set()  # reads and writes that are under way, or have failed


class Damaged(UserError):
    """A checkpoint can't be read, or isn't what was saved."""


def _flatten(tree: Any) -> dict[tuple[str, ...], Any]:
    return traverse_util.flatten_dict(serialization.to_state_dict(tree), keep_empty_nodes=True)


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for path, array in sorted(arrays.items()):
        if path != _CHECKSUM:
            checksum = zlib.crc32(repr((path, array.dtype.name, array.shape)).encode(), checksum)
            checksum = zlib.crc32(np.ravel(array).view(np.uint8).data, checksum)
    return checksum


def _is_sound(arrays: Arrays) -> bool:
    if _CHECKSUM in arrays:
        return int(arrays[_CHECKSUM]) == _checksum(arrays)
    # Version 0.1.0 kept no checksum, but it saved only finite weights.
    return all(np.isfinite(array).all() for path, array in arrays.items() if "variables" in path)


@functools.cache
def _filter_tracebacks() -> None:
    previous = sys.unraisablehook

    def hook(event: "sys.UnraisableHookArgs") -> None:
        if not (_unconfirmed and str(event.exc_value) == "Event loop is closed"):
            previous(event)

    sys.unraisablehook = hook
    for name in ("asyncio", "absl"):
        logging.getLogger(name).addFilter(lambda record: not (_unconfirmed and record.exc_info))


def _quiet_until_confirmed() -> Callable[[], None]:
    """After one read or write fails, each of the others prints a traceback, even much later.

    Call the result once it has succeeded.
    """
    _filter_tracebacks()
    _unconfirmed.add(transfer := object())
    return functools.partial(_unconfirmed.remove, transfer)


class Checkpoints:
    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self._writing: tuple[Any, Callable[[], None]] | None = None
        self._open()

    def _open(self) -> None:
        from orbax.checkpoint import v1 as orbax

        self._checkpointer = orbax.training.Checkpointer(
            self._folder if is_remote(self._folder) else os.path.abspath(self._folder),
            # The loop decides when to save.
            save_decision_policy=orbax.training.save_decision_policies.FixedIntervalPolicy(1),
            preservation_policy=orbax.training.preservation_policies.LatestN(_KEPT),
            cleanup_tmp_directories=True,
        )

    def close(self) -> None:
        """A write is still under way only if training has failed, which is the error to report."""
        if self._writing and hosts.is_connected():
            return  # It may be waiting for a host that is lost.
        with contextlib.suppress(OSError):
            self.wait()
        self._checkpointer.close()

    def steps(self) -> list[int]:
        return [checkpoint.step for checkpoint in self._checkpointer.checkpoints]

    def latest_step(self) -> int:
        """0 if there is no checkpoint."""
        return max(self.steps(), default=0)

    def start_saving(self, step: int, tree: Any) -> None:
        """Writes in the background. Until `wait` has returned, `steps` can't be trusted.

        Both raise `OSError` if the write fails, and it may then be started again.
        """
        # The empty states of optax and of stateless methods hold nothing, and are left out.
        flat = _flatten(jax.tree.map(np.asarray, tree))
        arrays = {path: leaf for path, leaf in flat.items() if isinstance(leaf, np.ndarray)}
        arrays[_CHECKSUM] = np.asarray(_checksum(arrays), np.uint32)
        confirm = _quiet_until_confirmed()
        with self._failing_plainly():
            write = self._checkpointer.save_async(step, traverse_util.unflatten_dict(arrays))
        self._writing = write, confirm

    def wait(self) -> None:
        if self._writing:
            (write, confirm), self._writing = self._writing, None
            with self._failing_plainly():
                write.result()
            confirm()

    @contextlib.contextmanager
    def _failing_plainly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore and Orbax have no common error type.
            if hosts.is_connected() and not _SYSTEMS_REASON.search(str(error)):
                raise  # Another host may be lost, which has a remedy of its own.
            if not hosts.is_connected():
                with contextlib.suppress(Exception):  # It raises the same error again.
                    self._checkpointer.close()
                self._open()
            reason = _SYSTEMS_REASON.search(str(error))
            raise OSError(reason[0] if reason else " ".join(str(error).split())[:200]) from error

    def restore(self, step: int, like: Any) -> Any:
        """The tree saved at `step`. `like` has its structure, or that of a part of it."""
        flat, cause = _flatten(like), ""
        try:
            confirm = _quiet_until_confirmed()
            stored = traverse_util.flatten_dict(self._checkpointer.load(step))
            confirm()
            for path, leaf in flat.items():
                if leaf is not None and leaf is not traverse_util.empty_node:
                    flat[path] = stored[path]
            cause = "" if _is_sound(stored) else "its contents have changed"
        except MemoryError:
            raise
        except Exception as error:
            cause = type(error).__name__
        if hosts.anywhere(bool(cause)):
            raise Damaged(
                f"The checkpoint {self._folder / str(step)} is truncated or damaged "
                f"({cause or 'on another host'})."
            )
        return serialization.from_state_dict(like, traverse_util.unflatten_dict(flat))

    def set_aside(self, step: int) -> epath.Path:
        """Moves a checkpoint out of the way, so that its step can be saved again."""
        aside = self._folder.parent / f"damaged-checkpoint-{step}"

        @hosts.on_primary
        def move() -> None:
            if aside.exists():
                aside.rmtree()
            (self._folder / str(step)).rename(aside)

        move()
        self._checkpointer.reload()
        return aside
