"""Which examples each step reads. A batch is a function of the seed and the step's number."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._platform import devices
from rdbench_jax._platform.prefetch import prefetch
from rdbench_jax.data.dataset import Split
from rdbench_jax.data.sampling import Sampler, with_repeats
from rdbench_jax.methods.stage import Guide
from rdbench_jax.runs.run import Run
from rdbench_jax.training.step import Batch, Step


def plan_calls(start: int, settings: ConfigDict, monitor_every: int = 0) -> list[range]:
    """The steps of each call to the devices. A call ends wherever something is due."""
    calls = []
    periods = (settings.log_every, settings.eval_every, settings.checkpoint_every, monitor_every)
    while start < settings.steps:
        due = min(start - start % period + period for period in periods if period)
        calls.append(range(start, min(start + settings.steps_per_dispatch, due, settings.steps)))
        start = calls[-1].stop
    return calls


def step_sampler(step: Step, train: Split, seed: int, guide: Guide | None) -> Sampler:
    """The rows that each step reads.

    Networks with their own batches take one stretch each of the same stream, as if they had trained
    one after another. Their rows are dealt out in turn, so every device gets its share of each.
    """
    settings, (split, repeats) = step.settings, step.stage.population(train, guide, seed)
    # One for each stretch, because a sampler remembers its current epoch.
    samplers = [
        with_repeats(settings.sampler, split, repeats, settings.batch_size, seed)
        for _ in range(step.stage.batches_per_step)
    ]
    return lambda number: np.stack(
        [sample(turn * settings.steps + number) for turn, sample in enumerate(samplers)], axis=1
    ).ravel()


def read_batches(
    steps: Sequence[Step],
    runs: Sequence[Run],
    guides: Sequence[Guide | None],
    calls: Sequence[range],
) -> contextlib.AbstractContextManager[Iterator[list[Batch]]]:
    """Each call's batches, one for each run, read ahead and already on the devices."""
    sources = [
        (step, run, guide, step_sampler(step, run.taught.train, run.config.seed, guide))
        for step, run, guide in zip(steps, runs, guides, strict=True)
    ]

    def read(position: int) -> list[Batch]:
        batches = []
        for step, run, guide, sample in sources:
            indices = np.stack([sample(number) for number in calls[position]])
            # A short call is padded to the compiled shape; the padding isn't run.
            indices = np.resize(indices, (step.settings.steps_per_dispatch, indices.shape[1]))
            own = devices.local_share(indices)
            batches.append(step.read_batch(run.taught, guide, own, run.decay_factor))
        return devices.scatter(batches)

    return prefetch(read, len(calls), runs[0].dataset.train.streamed)
