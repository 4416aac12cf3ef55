"""The training loop. It never asks which method it runs."""

import contextlib
import logging
import math
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.dataset import Dataset
from rdbench_jax.data.sampling import SAMPLERS
from rdbench_jax.errors import UserError
from rdbench_jax.training import devices
from rdbench_jax.training.checkpoints import Checkpoints
from rdbench_jax.training.logs import Log
from rdbench_jax.training.progress import Progress
from rdbench_jax.training.scores import Figures
from rdbench_jax.training.selection import Selected, select
from rdbench_jax.training.step import Trainer, TrainState, Variables

_log = logging.getLogger(__name__)


def _window_means(state: TrainState) -> Figures:
    window = jax.device_get(state.window)
    return {f"train/{k}": float(s / n) if n else None for k, (s, n) in sorted(window.items())}


def _diverged(what: str, step: int, checkpoints: Checkpoints) -> UserError:
    saved = checkpoints.latest_step()
    kept = f"The last good checkpoint, of step {saved}, is kept" if saved else "Nothing was saved"
    return UserError(
        f"{what} became non-finite at step {step}, so training stopped. {kept}. "
        "Try a lower --config.optimizer.learning_rate, in a new --workdir."
    )


def train(
    config: ConfigDict,
    trainer: Trainer,
    dataset: Dataset,
    validate: Callable[[Variables], Figures],
    folder: Path,
    later_steps: int = 0,
) -> Selected:
    """Trains from the folder's latest checkpoint to the last step, and returns the chosen one."""
    settings = config.train
    sample = SAMPLERS[settings.sampler](dataset.train, settings.batch_size, config.seed)
    state = jax.device_get(trainer.init(dataset, config.seed))
    selected = Selected(0, -math.inf, state.variables)

    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(Checkpoints(folder / "checkpoints"))
        start = checkpoints.latest_step()
        if start:
            _log.info(f"Resuming from step {start}.")
            stored = checkpoints.restore(start, {"train": state, "selected": selected})
            state, selected = stored["train"], stored["selected"]
        log = stack.enter_context(contextlib.closing(Log(folder, start)))
        title = f"{config.method}, seed {config.seed}"
        progress = Progress(title, start, settings.steps, later_steps)
        stack.callback(progress.close)

        state, previous_loss = devices.replicate(state), None
        for step in range(start + 1, settings.steps + 1):
            batch = trainer.read_batch(dataset, devices.local_share(sample(step - 1)))
            state, loss = trainer.advance(state, batch)
            # Waiting one step behind keeps the devices busy and the bar honest.
            if previous_loss is not None:
                previous_loss.block_until_ready()
                progress.reach(step - 1)
            previous_loss = loss

            logs, validates, saves = (
                step % every == 0 or step == settings.steps
                for every in (settings.log_every, settings.eval_every, settings.checkpoint_every)
            )
            if not (logs or validates or saves):
                continue
            if state.diverged_at:
                raise _diverged("The loss", int(state.diverged_at), checkpoints)
            figures = _window_means(state) if logs else {}
            if logs:
                progress.show_loss(figures["train/loss"])
            if validates or saves:
                snapshot = jax.tree.map(np.array, state)
                if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(snapshot)):
                    raise _diverged("The weights or their statistics", step, checkpoints)
            if validates:
                try:
                    figures |= validate(snapshot.variables)
                except FloatingPointError as error:
                    raise _diverged("The model's outputs", step, checkpoints) from error
                selected = select(settings.selection, selected, step, snapshot.variables, figures)
            # The log comes first: resuming drops lines that are ahead of the checkpoint.
            if figures:
                log.write(step, figures)
            if saves:
                checkpoints.save(step, {"train": snapshot, "selected": selected})
        progress.reach(settings.steps)
    return selected
