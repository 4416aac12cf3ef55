"""The training loop. It never asks which method it runs."""

import contextlib
import logging
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.prefetch import prefetch
from rdbench_jax.data.sampling import SAMPLERS
from rdbench_jax.errors import Preempted
from rdbench_jax.training import devices, hosts
from rdbench_jax.training.progress import Progress
from rdbench_jax.training.record import Record, Run
from rdbench_jax.training.selection import Selected
from rdbench_jax.training.step import Batch, Trainer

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


def _batches(
    trainer: Trainer, runs: Sequence[Run], plan: Sequence[_Dispatch]
) -> contextlib.AbstractContextManager[Iterator[list[Batch]]]:
    """Each dispatch's batches, one for each run, already on the devices."""
    settings = runs[0].config.train
    samplers = [
        SAMPLERS[settings.sampler](run.dataset.train, settings.batch_size, run.config.seed)
        for run in runs
    ]

    def read(position: int) -> list[Batch]:
        batches = []
        for run, sample in zip(runs, samplers, strict=True):
            indices = np.stack([sample(step) for step in range(*plan[position])])
            # A short dispatch is padded to the compiled shape; the padding isn't run.
            indices = np.resize(indices, (settings.steps_per_dispatch, settings.batch_size))
            batches.append(trainer.read_batch(run.dataset, devices.local_share(indices)))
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


def train(trainer: Trainer, runs: Sequence[Run], later_steps: int = 0) -> list[Selected]:
    """Trains runs that differ only in their seed, side by side, and returns their chosen weights.

    They go on from the latest step that all of them have saved.
    """
    config = runs[0].config
    with contextlib.ExitStack() as stack:
        records = [stack.enter_context(Record(run)) for run in runs]
        start = max(set.intersection(*({0, *record.checkpoints.steps()} for record in records)))
        hosts.require_same("the checkpoints that they see", start)
        if start:
            _log.info(f"Resuming from step {start}.")
        states = [
            record.resume(start, jax.device_get(trainer.init(run.dataset, run.config.seed)))
            for record, run in zip(records, runs, strict=True)
        ]
        states = devices.replicate(states)
        plan = _plan(start, config.train)
        batches = stack.enter_context(_batches(trainer, runs, plan))
        title = f"{config.method}, seed {', '.join(str(run.config.seed) for run in runs)}"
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
