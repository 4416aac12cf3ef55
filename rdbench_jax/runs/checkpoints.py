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
import time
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
from rdbench_jax.evaluation.selection import Selected
from rdbench_jax.methods.networks import Variables

_KEPT = 2
_PAUSES = (1, 2, 4, 8)  # in seconds, between attempts to save
_CHECKSUM = ("checksum",)
_SYSTEMS_REASON = re.compile(r"No space left on device|Disk quota exceeded|File too large")

Arrays = Mapping[tuple[str, ...], Any]

_log = logging.getLogger(__name__)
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
    # One without a checksum was saved with finite weights.
    return all(np.isfinite(array).all() for path, array in arrays.items() if "variables" in path)


@functools.cache
def _filter_tracebacks() -> None:
    for name in ("asyncio", "absl"):
        logging.getLogger(name).addFilter(lambda record: not (_unconfirmed and record.exc_info))


def _quiet_until_confirmed() -> Callable[[], None]:
    """After one read or write fails, each of the others prints a traceback, even much later.

    Call the result once it has succeeded.
    """
    _filter_tracebacks()
    _unconfirmed.add(transfer := object())
    return functools.partial(_unconfirmed.remove, transfer)


class Checkpoints(contextlib.AbstractContextManager["Checkpoints"]):
    """Those of one stage of one run. `first` is the tree of step 0, which is never stored."""

    def __init__(self, run_path: epath.Path, first: Any) -> None:
        self.run_path, self._folder = run_path, run_path / "checkpoints"
        self._read_so_far = {0: first}
        self._writing: tuple[Any, Callable[[], None]] | None = None
        # The step that is being written, and how to start that again.
        self._unsaved: tuple[int, Callable[[], None]] | None = None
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

    def __exit__(self, *error: object) -> None:
        """A write is still under way only if training has failed, which is the error to report."""
        if self._writing and hosts.is_connected():
            return  # It may be waiting for a host that is lost.
        with contextlib.suppress(OSError):
            self._finish_writing()
        self._checkpointer.close()

    def steps(self) -> list[int]:
        return [checkpoint.step for checkpoint in self._checkpointer.checkpoints]

    def latest_step(self) -> int:
        """0 if there is no checkpoint."""
        return max(self.steps(), default=0)

    def what_is_kept(self) -> str:
        if saved := self.latest_step():
            return f"The last good checkpoint, of step {saved}, is kept"
        return "There is no checkpoint yet"

    def sound_steps(self) -> set[int]:
        """The steps to go on from. A damaged latest checkpoint gives way to the one before."""
        hosts.require_same("the checkpoints that they see", self.steps())
        *earlier, latest = 0, *self.steps()
        try:
            self.read(latest)
        except Damaged as damage:
            # In a bucket, only another download shows that the fault isn't the network's.
            if earlier == [0] and is_remote(self.run_path):
                raise UserError(f"{damage} Try again, or delete it to start afresh.") from damage
            self._read_last_resort(earlier[-1])
            _log.warning(
                f"Note: {damage} It is now in {self._set_aside(latest)}, and training goes on from "
                f"step {earlier[-1]}."
            )
        return {0, *self.steps()}

    def resume(self, step: int) -> Any:
        """The tree at one of the `sound_steps`. Nothing can be read afterwards."""
        tree, self._read_so_far = self._read_last_resort(step), {}
        return tree

    def read(self, step: int) -> Any:
        if step not in self._read_so_far:
            self._read_so_far[step] = self._restore(step, self._read_so_far[0])
        return self._read_so_far[step]

    def save(self, step: int, tree: Any, flush_log: Callable[[], None]) -> None:
        """Writes in the background. Training may go on, but must not change these arrays."""
        self.wait()
        if step <= self.latest_step():
            return  # This seed was ahead of the others that train beside it.

        def start() -> None:
            flush_log()  # first, since resuming drops the lines that are ahead of the checkpoint
            self._start_writing(step, tree)

        self._unsaved = step, start
        try:
            start()
        except OSError as error:
            self._write_again(error)

    def wait(self) -> None:
        """Until the latest `save` is on disk."""
        try:
            self._finish_writing()
        except OSError as error:
            self._write_again(error)
        self._unsaved = None

    def _read_last_resort(self, step: int) -> Any:
        try:
            return self.read(step)
        except Damaged as damage:
            raise UserError(
                f"{damage} Training has no other to go on from. Check the disk or the network and "
                f"try again, or delete {self._folder} to start afresh."
            ) from damage

    def _write_again(self, error: OSError) -> None:
        """Outlasts a disk that is full for a moment. Several hosts couldn't agree to try again."""
        assert self._unsaved is not None
        step, start = self._unsaved
        failure = f"Step {step} couldn't be saved in {self.run_path}"
        for pause in () if hosts.is_connected() else _PAUSES:
            _log.warning(f"Note: {failure} ({error}). Trying again in {pause} s.")
            time.sleep(pause)
            try:
                start()
                return self._finish_writing()
            except OSError as again:
                error = again
        raise UserError(
            f"{failure} ({error}). {self.what_is_kept()}. Once there is room to write, the same "
            "command resumes."
        ) from error

    def _start_writing(self, step: int, tree: Any) -> None:
        # The empty states of optax and of stateless methods hold nothing, and are left out.
        flat = _flatten(jax.tree.map(np.asarray, tree))
        arrays = {path: leaf for path, leaf in flat.items() if isinstance(leaf, np.ndarray)}
        arrays[_CHECKSUM] = np.asarray(_checksum(arrays), np.uint32)
        confirm = _quiet_until_confirmed()
        with self._failing_plainly():
            write = self._checkpointer.save_async(step, traverse_util.unflatten_dict(arrays))
        self._writing = write, confirm

    def _finish_writing(self) -> None:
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

    def _restore(self, step: int, like: Any) -> Any:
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

    def _set_aside(self, step: int) -> epath.Path:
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


def read_selected(
    run_path: epath.Path, shapes: Variables, last_step: int, selected_step: int | None
) -> Selected:
    """A finished run's weights. The checkpoint before the last serves if it has `selected_step`."""
    like = {"selected": Selected(0, 0.0, shapes)}
    remedy = "Restore it, or delete results.json and run the same command to train it again."
    with Checkpoints(run_path, like) as checkpoints:
        if checkpoints.latest_step() != last_step:
            raise UserError(f"{run_path} lacks checkpoints/{last_step}, its last one. {remedy}")
        try:
            return checkpoints.read(last_step)["selected"]
        except Damaged as damage:
            for step in checkpoints.steps()[-2:-1]:
                with contextlib.suppress(Damaged):
                    selected = checkpoints.read(step)["selected"]
                    if selected.step == selected_step:
                        _log.warning(f"Note: {damage} That of step {step} has the same weights.")
                        return selected
            raise UserError(f"{damage} {remedy}") from damage
