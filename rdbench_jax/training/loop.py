"""The training loop. It never asks which method it runs."""

import contextlib
import functools
import logging
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._platform import devices, hosts
from rdbench_jax._platform.prefetch import prefetch
from rdbench_jax.data.dataset import Split
from rdbench_jax.data.sampling import SAMPLERS, Sampler, with_repeats
from rdbench_jax.errors import Preempted
from rdbench_jax.evaluation.handover import make_guide, read_guide, refit_head
from rdbench_jax.evaluation.label_use import stage_config
from rdbench_jax.evaluation.selection import Selected
from rdbench_jax.methods.networks import Variables
from rdbench_jax.methods.stage import Guide, Stage
from rdbench_jax.runs.journal import Record, Run
from rdbench_jax.training.progress import Progress
from rdbench_jax.training.step import Batch
from rdbench_jax.training.trainer import Trainer

_log = logging.getLogger(__name__)


class _Dispatch(NamedTuple):
    """The steps [start, stop), which the devices run in one call."""

    start: int
    stop: int


def _plan(start: int, settings: ConfigDict) -> list[_Dispatch]:
    """Dispatches end wherever the host has something to do."""
    periods = (settings.log_every, settings.eval_every, settings.checkpoint_every)
    plan = []
    while start < settings.steps:
        due = min(start - start % period + period for period in periods)
        plan.append(_Dispatch(start, min(start + settings.steps_per_dispatch, due, settings.steps)))
        start = plan[-1].stop
    return plan


def _sampler(stage: Stage, run: Run, guide: Guide | None) -> Sampler:
    settings, split = run.config.train, run.dataset.train
    if guide and stage.infers_groups:
        split = Split({}, split.labels, guide.marks.astype(np.int32))
    if guide and guide.repeats is not None:
        return with_repeats(
            settings.sampler, split, guide.repeats, settings.batch_size, run.config.seed
        )
    return SAMPLERS[settings.sampler](split, settings.batch_size, run.config.seed)


def _batches(
    trainer: Trainer, runs: Sequence[Run], guides: Sequence[Guide | None], plan: Sequence[_Dispatch]
) -> contextlib.AbstractContextManager[Iterator[list[Batch]]]:
    """Each dispatch's batches, one for each run, already on the devices."""
    settings = runs[0].config.train
    samplers = [_sampler(trainer.stage, *pair) for pair in zip(runs, guides, strict=True)]

    def read(position: int) -> list[Batch]:
        batches = []
        for run, guide, sample in zip(runs, guides, samplers, strict=True):
            indices = np.stack([sample(step) for step in range(*plan[position])])
            # A short dispatch is padded to the compiled shape; the padding isn't run.
            indices = np.resize(indices, (settings.steps_per_dispatch, settings.batch_size))
            batches.append(trainer.read_batch(run.dataset, devices.local_share(indices), guide))
        return devices.scatter(batches)

    return prefetch(read, len(plan), runs[0].dataset.train.streamed)


@contextlib.contextmanager
def _sigterm() -> Iterator[threading.Event]:
    received = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield received  # Only the main thread may handle signals.
        return
    previous = signal.signal(signal.SIGTERM, lambda number, frame: received.set())
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, previous)


def _record(trainer: Trainer, run: Run, guide: Guide | None) -> Record:
    if guide and trainer.stage.infers_groups:
        run = run._replace(
            validate=functools.partial(run.validate, inferred=guide.validation_marks)
        )
    return Record(run, functools.partial(refit_head, trainer, run) if trainer.stage.refit else None)


def _train_stage(
    trainer: Trainer, runs: Sequence[Run], guides: Sequence[Guide | None], later_steps: int
) -> list[Selected]:
    """The runs go on from the latest step that all of them have saved."""
    config, guided = runs[0].config, list(zip(runs, guides, strict=True))
    with contextlib.ExitStack() as stack:
        records = [stack.enter_context(_record(trainer, *pair)) for pair in guided]
        steps = [record.checkpoints.steps() for record in records]
        hosts.require_same("the checkpoints that they see", steps)
        saved = [
            record.sound_steps(jax.device_get(trainer.init(run.dataset, run.config.seed, guide)))
            for record, (run, guide) in zip(records, guided, strict=True)
        ]
        start = max(set.intersection(*saved))
        if start:
            _log.info(f"Resuming from step {start}.")
        states = devices.replicate([record.resume(start) for record in records])
        plan = _plan(start, config.train)
        batches = stack.enter_context(_batches(trainer, runs, guides, plan))
        name = config.method + (f" ({trainer.stage.name})" if trainer.stage.name else "")
        title = f"{name}, seed {', '.join(str(run.config.seed) for run in runs)}"
        progress = Progress(title, start, config.train.steps, later_steps)
        stack.callback(progress.close)
        terminated = stack.enter_context(_sigterm())

        previous_vote = None
        for dispatch, batch in zip(plan, batches, strict=True):
            count = dispatch.stop - dispatch.start
            states, vote = trainer.advance(states, batch, count, terminated.is_set())
            # Hosts vote through the devices, so that all stop at one step. Reading the vote a
            # dispatch late keeps the devices busy and the bar honest.
            stopping = previous_vote is not None and bool(previous_vote)
            if previous_vote is not None:
                progress.reach(dispatch.start, records[0].loss)
            previous_vote = vote
            for record, state in zip(records, states, strict=True):
                record.visit(dispatch.stop, state, stopping)
            if stopping:
                raise Preempted(dispatch.stop)
        progress.reach(config.train.steps, records[0].loss)
    if hosts.anywhere(terminated.is_set()):
        raise Preempted(config.train.steps)
    return [record.selected for record in records]


def _for_earlier_stage(run: Run, stage: Stage) -> Run:
    """It has a folder of its own, and no main network to validate."""
    return run._replace(validate=lambda *_, **__: {}, folder=run.folder / "stages" / stage.name)


def train(trainer: Trainer, runs: Sequence[Run], later_steps: int = 0) -> list[Selected]:
    """Trains runs that differ only in their seed, side by side, and returns their chosen weights.

    A stage whose guide is stored needs none of those before it, so a resumed run skips them.
    """

    def through(current: Trainer, later_steps: int) -> list[Selected]:
        stage = current.stage
        here = [run._replace(config=stage_config(run.config, stage)) for run in runs]
        if current is not trainer:
            here = [_for_earlier_stage(run, stage) for run in here]
        guides = [read_guide(run.folder) if stage.guide else None for run in here]
        hosts.require_same("the stages that they see", list(map(bool, guides)))
        if stage.guide and not all(guides):
            remaining = later_steps + here[0].config.train.steps
            guides = [
                guides[index] or make_guide(current, here[index], networks)
                for index, networks in enumerate(before(current, remaining))
            ]
        return _train_stage(current, here, guides, later_steps)

    def before(current: Trainer, later_steps: int) -> list[Variables]:
        """Each run's networks of the previous stage. They are freed once the guides are made."""
        if current.previous is None:
            return [{} for _ in runs]
        return [selected.variables for selected in through(current.previous, later_steps)]

    return through(trainer, later_steps)
