"""Lets a run go on to more steps, where that gives what the longer run would from its start."""

import copy
import logging

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from ml_collections import ConfigDict, FieldReference

from rdbench_jax._platform import hosts
from rdbench_jax._platform.files import copy_tree, write_atomically
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.selection import RULES, checkpoint_rule
from rdbench_jax.methods.length import in_steps
from rdbench_jax.methods.networks import Networks
from rdbench_jax.runs.folder import CONFIG, GUIDE, RESULTS, STRESS, Folder
from rdbench_jax.runs.growth import at_stored_length, length_field
from rdbench_jax.runs.logs import LOG, read_log, write_log
from rdbench_jax.runs.predictions import PREDICTIONS
from rdbench_jax.runs.run import MODEL, Run
from rdbench_jax.training.trainer import Lesson, make_trainers

_FINAL = (RESULTS, STRESS, PREDICTIONS, MODEL)  # They describe the last step.

_log = logging.getLogger(__name__)


def is_longer(config: ConfigDict, folder: Folder) -> bool:
    """Whether the folder holds a run with fewer steps."""
    return at_stored_length(config, folder.owner()) is not config


def _method_reads_steps(run: Run) -> bool:
    """Builds the method and traces its last stage, with a config that tells of each reading."""
    readings: list[int] = []

    class Watched(FieldReference):
        def get(self) -> int:
            readings.append(steps := super().get())
            return steps

    watched = copy.deepcopy(in_steps(run.config, run.networks.train_size))
    watched.train.steps = Watched(run.steps)
    readings.clear()
    networks = Networks(watched, run.raw_dataset)
    last, guide = networks.last, run.folder.guide()
    if last.rate_factor:
        last.rate_factor(jnp.zeros((), jnp.int32))
    if not readings and (guide or not last.guide):  # Without its guide, the stage hasn't begun.
        shapes = networks.shapes(last.previous) if last.previous else {}
        previous = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)
        trainer = make_trainers(run.config, networks)[-1]
        trainer.init(Lesson(run.dataset, run.config.seed, guide), previous)
    return bool(readings)


def _obstacle(run: Run) -> str:
    config, last = run.config, run.networks.last
    if (schedule := last.optimizer.get("schedule", config.optimizer.schedule)) != "constant":
        return f"its learning rate falls over all of its steps (optimizer.schedule={schedule})"
    if _method_reads_steps(run):
        part = (
            "the length of an earlier stage, or another setting" if last.previous else "a setting"
        )
        return f"in {config.method}, {part} follows train.steps"
    return ""


def check_lengthening(run: Run) -> None:
    """Refuses unless the folder holds the beginning of `run`. It changes nothing."""
    shorter = at_stored_length(run.config, run.folder.config())
    run.folder.check(shorter, run.digests)
    if obstacle := _obstacle(run):
        unit = length_field(shorter)
        length = shorter.train[unit]
        raise UserError(
            f"{run.folder.path} holds a run of {length} {unit}, which can't go on to "
            f"{run.config.train[unit]}: {obstacle}, so a longer run differs from its start. Choose "
            f"another --workdir, or keep that run with --config.train.{unit}={length}."
        )


def _keep_result(path: epath.Path, steps: int) -> None:
    """As a finished run of its own. The results come last, and mark the copy as whole."""
    kept = path / f"steps-{steps}"
    if (path / RESULTS).exists() and not (kept / RESULTS).exists():
        for name in (CONFIG, LOG, GUIDE, f"checkpoints/{steps}", STRESS, PREDICTIONS, MODEL):
            copy_tree(path / name, kept / name)
        write_atomically(kept / RESULTS, (path / RESULTS).read_bytes())
        _log.info(f"The result at {steps} steps is kept in {kept}.")


@hosts.on_primary
def _undo_the_ending(run: Run, steps: int) -> None:
    """A last step is logged, validated and refitted, where a longer run may do none of that."""
    path, last = run.folder.path, run.networks.last
    train = in_steps(run.config, run.networks.train_size).train
    _keep_result(path, steps)
    for name in _FINAL:
        (path / name).unlink(missing_ok=True)
    logs, validates = (steps % period == 0 for period in (train.log_every, train.eval_every))
    keeps_the_best = RULES[checkpoint_rule(run.config, last)].figure is not None
    checkpoint = path / "checkpoints" / str(steps)
    if keeps_the_best and (last.refit or not validates) and checkpoint.exists():
        checkpoint.rmtree()  # Its best weights aren't the longer run's, so the one before serves.
    lines = read_log(path)
    if lines and lines[-1]["step"] == steps:
        figures = lines.pop().items()
        due = {k: v for k, v in figures if (logs if k.startswith("train/") else validates)}
        write_log(path, [*lines, *[{"step": steps} | due] * bool(due)])


def lengthen(run: Run) -> None:
    """Turns the folder's shorter run into an unfinished `run`. It may be interrupted."""
    shorter = at_stored_length(run.config, run.folder.config())
    with run.folder.claim(shorter, run.digests):
        _undo_the_ending(run, in_steps(shorter, run.networks.train_size).train.steps)
        run.folder.record(run.config, run.digests)
