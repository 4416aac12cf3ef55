"""What a run keeps of its training: the log, the checkpoints and the selected weights."""

import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from rdbench_jax._platform import hosts
from rdbench_jax._platform.files import is_remote
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.errors import Diverged, UserError
from rdbench_jax.evaluation.scores import Figures
from rdbench_jax.evaluation.selection import Selected, select
from rdbench_jax.methods.networks import Variables
from rdbench_jax.runs.checkpoints import Checkpoints, Damaged
from rdbench_jax.runs.logs import Log
from rdbench_jax.training.step import TrainState

_PAUSES = (1, 2, 4, 8)  # in seconds, between attempts to save

_log = logging.getLogger(__name__)


class Run(NamedTuple):
    config: ConfigDict
    dataset: Dataset
    # Takes the variables, and `inferred=` with the validation marks of a stage that infers groups.
    validate: Callable[..., Figures]
    folder: epath.Path


def _window_means(state: TrainState) -> Figures:
    window = jax.device_get(state.window)
    return {f"train/{k}": float(s / n) if n else None for k, (s, n) in sorted(window.items())}


class Record(contextlib.ExitStack):
    """`finish` has the last word on the selected variables, before they are saved."""

    def __init__(self, run: Run, finish: Callable[[Variables], Variables] | None = None) -> None:
        super().__init__()
        self._finish = finish
        self._run, self._settings = run, run.config.train
        self._log: Log | None = None
        self._kept: dict[int, dict[str, Any]] = {}
        self.checkpoints = Checkpoints(run.folder / "checkpoints")
        self.callback(self.checkpoints.close)
        self.loss: float | None = None

    def sound_steps(self, first_state: TrainState) -> set[int]:
        """The steps to go on from. A damaged latest checkpoint gives way to the one before."""
        nothing_yet = Selected(0, -math.inf, first_state.variables)
        self._kept = {0: {"train": first_state, "selected": nothing_yet}}
        *earlier, latest = 0, *self.checkpoints.steps()
        try:
            self._read(latest)
        except Damaged as damage:
            # In a bucket, only another download shows that the fault isn't the network's.
            if earlier == [0] and is_remote(self._run.folder):
                raise UserError(f"{damage} Try again, or delete it to start afresh.") from damage
            self._read(earlier[-1])
            aside = self.checkpoints.set_aside(latest)
            _log.warning(
                f"Note: {damage} It is now in {aside}, and training goes on from step "
                f"{earlier[-1]}."
            )
        return {0, *self.checkpoints.steps()}

    def _read(self, step: int) -> None:
        if step not in self._kept:
            try:
                self._kept[step] = self.checkpoints.restore(step, self._kept[0])
            except Damaged as damage:
                if step == self.checkpoints.latest_step():
                    raise
                raise UserError(
                    f"{damage} Training has no other to go on from. Check the disk or the network "
                    f"and try again, or delete {self._run.folder / 'checkpoints'} to start afresh."
                ) from damage

    def resume(self, step: int) -> TrainState:
        """Goes back to one of the `sound_steps`, and returns the state there."""
        self._read(step)
        kept, self._kept = self._kept[step], {}
        self.selected: Selected = kept["selected"]
        if hosts.is_primary():
            self._log = Log(self._run.folder, step)
            self.callback(self._log.try_to_flush)
        return kept["train"]

    def visit(self, step: int, state: TrainState, stopping: bool) -> None:
        """Logs, validates and saves, as far as they are due. Otherwise it leaves the state be."""
        settings = self._settings
        logs, validates, saves = (
            step % every == 0 or step == settings.steps
            for every in (settings.log_every, settings.eval_every, settings.checkpoint_every)
        )
        saves = (saves or stopping) and step > self.checkpoints.latest_step()
        if not (logs or validates or saves):
            return
        if state.diverged_at:
            raise self._diverged("The loss", int(state.diverged_at))
        figures = _window_means(state) if logs else {}
        self.loss = figures.get("train/loss", self.loss)
        if validates or saves:
            # A copy, because the next step takes over the state's memory.
            state = jax.tree.map(np.array, state)
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
                raise self._diverged("The weights or their statistics", step)
        if validates:
            try:
                figures |= self._run.validate(state.variables)
            except FloatingPointError as error:
                raise self._diverged("The model's outputs", step) from error
            self.selected = select(
                settings.selection, self.selected, step, state.variables, figures
            )
        if self._finish and step == settings.steps:
            self.selected = self.selected._replace(variables=self._finish(self.selected.variables))
        if self._log and figures:
            self._log.write(step, figures)
        if saves:
            self._save(step, state)

    def _save(self, step: int, state: TrainState) -> None:
        """Outlasts a disk that is full for a moment. Several hosts couldn't agree to try again."""
        for pause in [0] if hosts.is_connected() else [*_PAUSES, 0]:
            try:
                # The log comes first: resuming drops lines that are ahead of the checkpoint.
                if self._log:
                    self._log.flush()
                self.checkpoints.save(step, {"train": state, "selected": self.selected})
                return
            except OSError as error:
                failure = f"Step {step} couldn't be saved in {self._run.folder} ({error})."
                if not pause:
                    raise UserError(
                        f"{failure} {self._what_is_kept()}. Once there is room to write, the same "
                        "command resumes."
                    ) from error
                _log.warning(f"Note: {failure} Trying again in {pause} s.")
                time.sleep(pause)

    def _what_is_kept(self) -> str:
        if saved := self.checkpoints.latest_step():
            return f"The last good checkpoint, of step {saved}, is kept"
        return "There is no checkpoint yet"

    def _diverged(self, what: str, step: int) -> Diverged:
        return Diverged(
            f"{what} became non-finite at step {step}, so training in {self._run.folder} stopped. "
            f"{self._what_is_kept()}. Try a lower "
            "--config.optimizer.learning_rate, in a new --workdir."
        )
