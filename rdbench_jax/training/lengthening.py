"""Lets a run go on to more steps, where that gives what the longer run would from its start."""

import logging

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from rdbench_jax._platform import devices, hosts
from rdbench_jax._platform.files import copy_tree, write_atomically
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.selection import RULES, checkpoint_rule
from rdbench_jax.methods.networks import Networks
from rdbench_jax.methods.stage import in_steps
from rdbench_jax.runs.folder import CONFIG, GUIDE, PAGE, RESULTS, STRESS, Folder
from rdbench_jax.runs.growth import at_stored_length, length_field
from rdbench_jax.runs.logs import LOG, read_log, write_log
from rdbench_jax.runs.predictions import PREDICTIONS
from rdbench_jax.runs.run import MODEL, Run
from rdbench_jax.training.step import Step

_FINAL = (RESULTS, STRESS, PREDICTIONS, MODEL, PAGE)  # They describe the last step.

_log = logging.getLogger(__name__)


def is_longer(config: ConfigDict, folder: Folder) -> bool:
    """Whether the folder holds a run with fewer steps."""
    return at_stored_length(config, folder.owner()) is not config


def _program(run: Run, config: ConfigDict) -> str:
    """The text of the last stage's first step, at the length that `config` gives it."""
    networks, guide = Networks(config, run.raw_dataset), run.folder.guide()
    step = Step(config, networks, last := networks.last)
    shapes = networks.shapes(last.previous) if last.previous else {}
    previous = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)
    state = step.init(run.dataset, config.seed, guide, previous)
    batch = step.read_batch(run.dataset, guide, np.zeros((1, 2), int))
    update = jax.vmap(step.update, (None, 0), axis_name=devices.AXIS)
    start = [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(state.method)]
    return f"{start} {jax.jit(update).lower(state, batch).as_text()}"


def _obstacle(run: Run, shorter: ConfigDict) -> str:
    """Why the two lengths train differently from their start, if they do."""
    config, last = run.config, run.networks.last
    if (schedule := last.optimizer.get("schedule", config.optimizer.schedule)) != "constant":
        return f"its learning rate falls over all of its steps (optimizer.schedule={schedule})"
    before = Networks(shorter, run.raw_dataset).last
    if [stage.steps for stage in last.earlier()] != [stage.steps for stage in before.earlier()]:
        return f"in {config.method}, the length of an earlier stage follows train.steps"
    has_begun = run.folder.guide() or not last.guide
    if has_begun and _program(run, config) != _program(run, shorter):
        return f"in {config.method}, a setting follows train.steps"
    return ""


def check_lengthening(run: Run) -> None:
    """Refuses unless the folder holds the beginning of `run`. It changes nothing."""
    shorter = at_stored_length(run.config, run.folder.config())
    run.folder.check(shorter, run.digests)
    if obstacle := _obstacle(run, shorter):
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
