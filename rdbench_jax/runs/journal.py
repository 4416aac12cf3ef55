"""What one stage of one run keeps of its training: its log and its checkpoints."""

import contextlib
import logging
import math
import time
from typing import Any

from rdbench_jax._platform import hosts
from rdbench_jax._platform.files import is_remote
from rdbench_jax.errors import Diverged, UserError
from rdbench_jax.evaluation.scores import Figures
from rdbench_jax.evaluation.selection import Selected
from rdbench_jax.methods.networks import Variables
from rdbench_jax.runs.checkpoints import Checkpoints, Damaged
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.logs import Log
from rdbench_jax.training.step import TrainState

_PAUSES = (1, 2, 4, 8)  # in seconds, between attempts to save
_NOTHING: tuple[int, Any] = 0, None

_log = logging.getLogger(__name__)


class Journal:
    def __init__(self, folder: Folder, first_state: TrainState) -> None:
        self._path = folder.path
        self._checkpoints = Checkpoints(folder.path / "checkpoints")
        self._log: Log | None = None
        self._unsaved = _NOTHING  # a step and its arrays, until they are known to be written
        nothing_yet = Selected(0, -math.inf, first_state.variables)
        self._read_so_far: dict[int, Any] = {0: {"train": first_state, "selected": nothing_yet}}

    def close(self) -> None:
        if self._log:
            self._log.try_to_flush()
        self._checkpoints.close()

    def sound_steps(self) -> set[int]:
        """The steps to go on from. A damaged latest checkpoint gives way to the one before."""
        hosts.require_same("the checkpoints that they see", self._checkpoints.steps())
        *earlier, latest = 0, *self._checkpoints.steps()
        try:
            self._read(latest)
        except Damaged as damage:
            # In a bucket, only another download shows that the fault isn't the network's.
            if earlier == [0] and is_remote(self._path):
                raise UserError(f"{damage} Try again, or delete it to start afresh.") from damage
            self._read(earlier[-1])
            aside = self._checkpoints.set_aside(latest)
            _log.warning(
                f"Note: {damage} It is now in {aside}, and training goes on from step "
                f"{earlier[-1]}."
            )
        return {0, *self._checkpoints.steps()}

    def resume(self, step: int) -> tuple[TrainState, Selected]:
        """Goes back to one of the `sound_steps`."""
        kept, self._read_so_far = self._read(step), {}
        if hosts.is_primary():
            self._log = Log(self._path, step)
        return kept["train"], kept["selected"]

    def log(self, step: int, figures: Figures) -> None:
        if self._log and figures:
            self._log.write(step, figures)

    def start_saving(self, step: int, state: TrainState, selected: Selected) -> None:
        """Training may go on meanwhile, but must not change these arrays."""
        self.finish_saving()
        if step <= self._checkpoints.latest_step():
            return  # This seed was ahead of the others that train beside it.
        self._unsaved = step, {"train": state, "selected": selected}
        try:
            self._write()
        except OSError as error:
            self._write_again(error)

    def finish_saving(self) -> None:
        try:
            self._checkpoints.wait()
        except OSError as error:
            self._write_again(error)
        self._unsaved = _NOTHING

    def diverged(self, what: str, step: int) -> Diverged:
        self.finish_saving()
        return Diverged(
            f"{what} became non-finite at step {step}, so training in {self._path} stopped. "
            f"{self._what_is_kept()}. Try a lower --config.optimizer.learning_rate, in a new "
            "--workdir."
        )

    def _write(self) -> None:
        # The log comes first: resuming drops lines that are ahead of the checkpoint.
        if self._log:
            self._log.flush()
        self._checkpoints.start_saving(*self._unsaved)

    def _write_again(self, error: OSError) -> None:
        """Outlasts a disk that is full for a moment. Several hosts couldn't agree to try again."""
        failure = f"Step {self._unsaved[0]} couldn't be saved in {self._path}"
        for pause in () if hosts.is_connected() else _PAUSES:
            _log.warning(f"Note: {failure} ({error}). Trying again in {pause} s.")
            time.sleep(pause)
            try:
                self._write()
                return self._checkpoints.wait()
            except OSError as again:
                error = again
        raise UserError(
            f"{failure} ({error}). {self._what_is_kept()}. Once there is room to write, the same "
            "command resumes."
        ) from error

    def _read(self, step: int) -> dict[str, Any]:
        if step not in self._read_so_far:
            try:
                self._read_so_far[step] = self._checkpoints.restore(step, self._read_so_far[0])
            except Damaged as damage:
                if step == self._checkpoints.latest_step():
                    raise
                raise UserError(
                    f"{damage} Training has no other to go on from. Check the disk or the network "
                    f"and try again, or delete {self._path / 'checkpoints'} to start afresh."
                ) from damage
        return self._read_so_far[step]

    def _what_is_kept(self) -> str:
        if saved := self._checkpoints.latest_step():
            return f"The last good checkpoint, of step {saved}, is kept"
        return "There is no checkpoint yet"


def read_selected(
    folder: Folder, shapes: Variables, last_step: int, selected_step: int | None
) -> Selected:
    """A finished run's weights. The checkpoint before the last serves if it has `selected_step`."""
    like = {"selected": Selected(0, 0.0, shapes)}
    remedy = "Restore it, or delete results.json and run the same command to train it again."
    with contextlib.closing(Checkpoints(folder.path / "checkpoints")) as checkpoints:
        if checkpoints.latest_step() != last_step:
            raise UserError(f"{folder.path} lacks checkpoints/{last_step}, its last one. {remedy}")
        try:
            return checkpoints.restore(last_step, like)["selected"]
        except Damaged as damage:
            for step in checkpoints.steps()[-2:-1]:
                with contextlib.suppress(Damaged):
                    selected = checkpoints.restore(step, like)["selected"]
                    if selected.step == selected_step:
                        _log.warning(f"Note: {damage} That of step {step} has the same weights.")
                        return selected
            raise UserError(f"{damage} {remedy}") from damage
