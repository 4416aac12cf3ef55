"""The training loop. It never asks which method it runs, and neither evaluates nor saves."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core.fields import Field
from rdbench_jax._core.ranges import NOT_NEGATIVE, POSITIVE, between, one_of
from rdbench_jax._platform import devices, hosts
from rdbench_jax._platform.prefetch import prefetch
from rdbench_jax._platform.signals import sigterm
from rdbench_jax.data.sampling import SAMPLERS, Sampler, with_repeats
from rdbench_jax.errors import Preempted
from rdbench_jax.training.progress import Progress
from rdbench_jax.training.step import Batch, TrainState
from rdbench_jax.training.trainer import Lesson, Trainer

FIELDS = {
    "train.steps": Field(
        1000,
        "The length of the method's last stage, or 0 where train.epochs gives it.",
        between(0, 2**31 - 1),
        displaces={"train.epochs": 0},
    ),
    "train.epochs": Field(
        0,
        "That length in passes over the training split, or 0 where train.steps gives it.",
        between(0, 10**6),
        displaces={"train.steps": 0},
    ),
    "train.batch_size": Field(
        256, "Of all devices together, among which it must divide.", between(1, 2**16)
    ),
    "train.sampler": Field(
        "uniform",
        "Whether batches go through shuffled epochs, or hold all classes or groups equally.",
        one_of(*SAMPLERS),
    ),
    "train.steps_per_dispatch": Field(
        1,
        "Steps in one call to the devices. More help an MLP, and slow convolutions on a CPU.",
        between(1, 1000),
    ),
    "train.log_every": Field(100, "Steps between two lines of the log.", POSITIVE),
    "train.eval_every": Field(500, "Steps between two validations; 0 is an epoch.", NOT_NEGATIVE),
    "train.checkpoint_every": Field(500, "Steps between two checkpoints.", POSITIVE, free=True),
}


class Pause(NamedTuple):
    """A step after which something is due. The last step makes everything due."""

    step: int
    states: list[TrainState]  # on the devices, and valid until the loop goes on
    logs: bool
    validates: bool
    saves: bool
    is_last: bool  # of the stage, or before a preemption


def window_means(state: TrainState) -> dict[str, float | None]:
    """Of the loss and each diagnostic, since the last step that was logged."""
    window = jax.device_get(state.window)
    return {f"train/{k}": float(s / n) if n else None for k, (s, n) in sorted(window.items())}


def _periods(settings: ConfigDict) -> tuple[int, int, int]:
    return settings.log_every, settings.eval_every, settings.checkpoint_every


def _plan(start: int, settings: ConfigDict) -> list[range]:
    """The steps of each call to the devices. A call ends wherever something is due."""
    plan = []
    while start < settings.steps:
        due = min(start - start % period + period for period in _periods(settings))
        plan.append(range(start, min(start + settings.steps_per_dispatch, due, settings.steps)))
        start = plan[-1].stop
    return plan


def step_sampler(trainer: Trainer, lesson: Lesson) -> Sampler:
    """The rows that each step reads.

    Networks with their own batches take one stretch each of the same stream, as if they had trained
    one after another. Their rows are dealt out in turn, so every device gets its share of each.
    """
    settings, (dataset, seed, guide) = trainer.settings, lesson
    split, repeats = trainer.stage.population(dataset.train, guide, seed)
    # One for each stretch, because a sampler remembers its current epoch.
    samplers = [
        with_repeats(settings.sampler, split, repeats, settings.batch_size, seed)
        for _ in range(trainer.stage.batches_per_step)
    ]
    return lambda step: np.stack(
        [sample(turn * settings.steps + step) for turn, sample in enumerate(samplers)], axis=1
    ).ravel()


def _batches(
    trainer: Trainer, lessons: Sequence[Lesson], plan: Sequence[range]
) -> contextlib.AbstractContextManager[Iterator[list[Batch]]]:
    """Each call's batches, one for each lesson, already on the devices."""
    settings, samplers = trainer.settings, [step_sampler(trainer, lesson) for lesson in lessons]

    def read(position: int) -> list[Batch]:
        batches = []
        for lesson, sample in zip(lessons, samplers, strict=True):
            indices = np.stack([sample(step) for step in plan[position]])
            # A short call is padded to the compiled shape; the padding isn't run.
            indices = np.resize(indices, (settings.steps_per_dispatch, indices.shape[1]))
            batches.append(trainer.read_batch(lesson, devices.local_share(indices)))
        return devices.scatter(batches)

    return prefetch(read, len(plan), lessons[0].dataset.train.streamed)


def train(
    trainer: Trainer,
    lessons: Sequence[Lesson],
    states: list[TrainState],
    title: str = "",
    later_steps: int = 0,
) -> Generator[Pause, None, None]:
    """Trains each state on its lesson, side by side, to the stage's end.

    After SIGTERM it pauses once more, for a save, and then raises `Preempted`.
    """
    settings, start = trainer.settings, int(states[0].step)
    states, plan = devices.replicate(states), _plan(start, settings)
    progress = Progress(title, start, settings.steps, later_steps)
    with (
        _batches(trainer, lessons, plan) as batches,
        contextlib.closing(progress),
        sigterm() as stop,
    ):
        previous_vote, loss = None, None
        for steps, batch in zip(plan, batches, strict=True):
            states, vote = trainer.advance(states, batch, len(steps), stop.is_set())
            # Hosts vote through the devices, so that all stop at one step. Reading the vote a
            # call late keeps the devices busy and the bar honest.
            stopping = previous_vote is not None and bool(previous_vote)
            if previous_vote is not None:
                progress.reach(steps.start, loss)
            previous_vote = vote
            logs, validates, saves = (
                steps.stop % period == 0 or steps.stop == settings.steps
                for period in _periods(settings)
            )
            loss = window_means(states[0])["train/loss"] if logs else loss
            if logs or validates or saves or stopping:
                is_last = stopping or steps.stop == settings.steps
                yield Pause(steps.stop, states, logs, validates, saves or stopping, is_last)
            if stopping:
                raise Preempted(steps.stop)
        progress.reach(settings.steps, loss)
    if hosts.anywhere(stop.is_set()):
        raise Preempted(settings.steps)
