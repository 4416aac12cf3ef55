"""What a run keeps of its training: the log, the checkpoints and the selected weights."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from rdbench_jax.data.dataset import Dataset
from rdbench_jax.errors import Diverged
from rdbench_jax.training import hosts
from rdbench_jax.training.checkpoints import Checkpoints
from rdbench_jax.training.logs import Log
from rdbench_jax.training.predictor import Variables
from rdbench_jax.training.scores import Figures
from rdbench_jax.training.selection import Selected, select
from rdbench_jax.training.update import TrainState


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
        self.checkpoints = Checkpoints(run.folder / "checkpoints")
        self.callback(self.checkpoints.close)
        self.loss: float | None = None

    def resume(self, step: int, first_state: TrainState) -> TrainState:
        """Goes back to `step`, which is 0 or has a checkpoint, and returns the state there."""
        nothing_yet = Selected(0, -math.inf, first_state.variables)
        kept: dict[str, Any] = {"train": first_state, "selected": nothing_yet}
        if step:
            kept = self.checkpoints.restore(step, kept)
        self.selected: Selected = kept["selected"]
        if hosts.is_primary():
            self._log = Log(self._run.folder, step)
            self.callback(self._log.close)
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
        # The log comes first: resuming drops lines that are ahead of the checkpoint.
        if self._log and figures:
            self._log.write(step, figures)
        if self._log and saves:
            self._log.flush()
        if saves:
            self.checkpoints.save(step, {"train": state, "selected": self.selected})

    def _diverged(self, what: str, step: int) -> Diverged:
        saved = self.checkpoints.latest_step()
        kept = (
            f"The last good checkpoint, of step {saved}, is kept"
            if saved
            else "There is no checkpoint yet"
        )
        return Diverged(
            f"{what} became non-finite at step {step}, so training in {self._run.folder} stopped. "
            f"{kept}. Try a lower "
            "--config.optimizer.learning_rate, in a new --workdir."
        )
