"""Takes runs through their method's stages: training, then evaluation, then the folder."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from rdbench_jax._platform import hosts
from rdbench_jax.evaluation.handover import make_guide, refit_head
from rdbench_jax.evaluation.selection import checkpoint_rule, select
from rdbench_jax.methods.networks import Variables
from rdbench_jax.methods.stage import Guide, Stage
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.journal import Journal
from rdbench_jax.runs.results import Results
from rdbench_jax.runs.run import Run, Trained
from rdbench_jax.training import loop
from rdbench_jax.training.step import TrainState
from rdbench_jax.training.trainer import Lesson, Trainer

_log = logging.getLogger(__name__)


def _folder(run: Run, stage: Stage) -> Folder:
    return run.folder if stage is run.networks.last else run.folder.stage(stage.name)


def _visit(
    run: Run, stage: Stage, journal: Journal, pause: loop.Pause, state: TrainState, so_far: Trained
) -> Trained:
    """Logs, validates and saves one run, as far as each is due."""
    (selected, guide, _), step, is_last = so_far, pause.step, stage is run.networks.last
    if state.diverged_at:
        raise journal.diverged("The loss", int(state.diverged_at))
    figures = loop.window_means(state) if pause.logs else {}
    if pause.validates or pause.saves:
        # A copy, because the next step takes over the state's memory.
        state = jax.tree.map(np.array, state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise journal.diverged("The weights or their statistics", step)
    if pause.validates:
        try:
            figures |= run.inspector.validate(state.variables, guide) if is_last else {}
        except FloatingPointError as error:
            raise journal.diverged("The model's outputs", step) from error
        rule = checkpoint_rule(run.config, stage)
        selected = select(rule, selected, step, state.variables, figures)
    if is_last and stage.refit and step == run.steps:
        variables = refit_head(run.config, run.dataset, run.networks, selected.variables, guide)
        selected = selected._replace(variables=variables)
    journal.log(step, figures)
    if pause.saves:
        journal.start_saving(step, state, selected)
    if pause.is_last:
        journal.finish_saving()
    return Trained(selected, guide, state.method if pause.is_last else None)


def _train_stage(
    trainer: Trainer,
    runs: Sequence[Run],
    guides: Sequence[Guide | None],
    previous: Sequence[Variables],
    later_steps: int,
) -> list[Trained]:
    """The runs go on from the latest step that all of them have saved."""
    stage = trainer.stage
    lessons = [Lesson(r.dataset, r.config.seed, g) for r, g in zip(runs, guides, strict=True)]
    with contextlib.ExitStack() as stack:
        journals = []
        for run, lesson, before in zip(runs, lessons, previous, strict=True):
            journal = Journal(_folder(run, stage), jax.device_get(trainer.init(lesson, before)))
            journals.append(stack.enter_context(contextlib.closing(journal)))
        if start := max(set.intersection(*(journal.sound_steps() for journal in journals))):
            _log.info(f"Resuming from step {start}.")
        states, selected = zip(*(journal.resume(start) for journal in journals), strict=True)
        trained = list(map(Trained, selected, guides, (state.method for state in states)))

        name = runs[0].config.method + (f" ({stage.name})" if stage.name else "")
        title = f"{name}, seed {', '.join(str(lesson.seed) for lesson in lessons)}"
        pauses = loop.train(trainer, lessons, list(states), title, later_steps)
        del states, selected  # The devices have their own copy.
        for pause in stack.enter_context(contextlib.closing(pauses)):
            each = zip(runs, journals, pause.states, trained, strict=True)
            trained = [_visit(r, stage, j, pause, state, so_far) for r, j, state, so_far in each]
    return trained


def _new_guide(run: Run, stage: Stage, previous: Variables, state: Any) -> Guide:
    guide = make_guide(run.config, run.dataset, run.networks, stage, previous, state)
    if guide.warning:
        _log.warning(f"Note: {guide.warning}")
    _folder(run, stage).write_guide(guide)
    return guide


def train(trainers: Sequence[Trainer], runs: Sequence[Run], later_steps: int = 0) -> list[Trained]:
    """Trains runs that differ only in their seed, side by side, through `trainers`' stages.

    A stored guide spares a resumed run the stages before it, unless it starts from their weights.
    """
    *earlier, trainer = trainers
    stage, previous, states = trainer.stage, [Variables() for _ in runs], [None] * len(runs)
    guides = [_folder(run, stage).guide() if stage.guide else None for run in runs]
    hosts.require_same("the stages that they see", list(map(bool, guides)))
    lacks_guides = stage.guide is not None and not all(guides)
    if earlier and (lacks_guides or stage.starts_from):
        remaining = later_steps + trainer.settings.steps
        done = train(earlier, runs, remaining)
        previous, states = [each.selected.variables for each in done], [each.state for each in done]
        del done
    if lacks_guides:
        each = zip(runs, guides, zip(previous, states, strict=True), strict=True)
        guides = [guide or _new_guide(run, stage, *before) for run, guide, before in each]
    # The networks that no new one starts from are freed.
    previous = [{name: before[name] for name in stage.starts_from.values()} for before in previous]
    return _train_stage(trainer, runs, guides, previous, later_steps)


def complete(
    trainers: Sequence[Trainer], runs: Sequence[Run], later_steps: int = 0
) -> list[Results]:
    """Claims the runs' folders, trains what is left, and writes the results."""
    with contextlib.ExitStack() as stack:
        for run in runs:
            stack.enter_context(run.folder.claim(run.config, run.digests))
        return list(map(Run.finish, runs, train(trainers, runs, later_steps)))
