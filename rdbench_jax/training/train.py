"""The training loop: from a config's networks to their checkpoints. It never asks which method."""

import contextlib
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from rdbench_jax._platform import devices, hosts
from rdbench_jax.errors import Diverged, Preempted
from rdbench_jax.evaluation.handover import make_guide, refit_head
from rdbench_jax.evaluation.selection import Selected, checkpoint_rule, select
from rdbench_jax.methods.networks import Variables
from rdbench_jax.methods.stage import Guide, Stage
from rdbench_jax.runs.checkpoints import Checkpoints
from rdbench_jax.runs.logs import Log
from rdbench_jax.runs.results import Results
from rdbench_jax.runs.run import Run
from rdbench_jax.training.batches import plan_calls, read_batches
from rdbench_jax.training.progress import Progress, describe, sigterm
from rdbench_jax.training.step import Step, TrainState, window_means

_log = logging.getLogger(__name__)


def train(
    runs: Sequence[Run], steps: Sequence[Sequence[Step]], later_steps: int = 0
) -> Callable[[], list[Results]]:
    """Trains what is left of each stage.

    Args:
        runs: usually one. Several train side by side under `vmap`, and may differ only in their
            seed and in the numbers that a step takes as arguments.
        steps: for each run, the step of each of its stages, from `step.build_steps`.
        later_steps: those of a sweep's other runs, for the estimate of the time.

    Returns:
        A function that assesses the runs, writes their results and gives up their folders.
    """
    with contextlib.ExitStack() as stack:
        for run in runs:
            stack.enter_context(run.folder.claim(run.config, run.digests))
        trained, claims = train_stages(runs, steps, later_steps), stack.pop_all()

    def finish() -> list[Results]:
        with claims:
            return list(map(Run.finish, runs, *trained))

    return finish


def train_stages(
    runs: Sequence[Run], steps: Sequence[Sequence[Step]], later_steps: int = 0
) -> tuple[list[Selected], list[Guide | None]]:
    """Each run's selected weights, and the guide of its last stage."""
    config, by_stage = runs[0].config, _unfinished(runs, list(zip(*steps, strict=True)))
    # What each run's previous stage has left: its networks, and its method's state.
    previous: list[tuple[Variables, Any]] = [({}, None)] * len(runs)

    for position, own_steps in enumerate(by_stage):
        step = own_steps[0]  # Its program serves all the runs.
        stage, settings, is_last = step.stage, step.settings, own_steps is by_stage[-1]
        with contextlib.ExitStack() as stack:
            # Start afresh, or from the latest checkpoint that every run has.
            guides, stores = [], []
            for run, own, (variables, method_state) in zip(runs, own_steps, previous, strict=True):
                guides.append(guide := _guide(run, own.stage, variables, method_state))
                state = jax.device_get(own.init(run.taught, run.config.seed, guide, variables))
                first = {"train": state, "selected": Selected(0, -math.inf, state.variables)}
                stores.append(stack.enter_context(Checkpoints(run.folder_of(stage).path, first)))
            if start := max(set.intersection(*(store.sound_steps() for store in stores))):
                _log.info(f"Resuming from step {start}.")
            saved = [store.resume(start) for store in stores]
            states = devices.replicate([each["train"] for each in saved])
            selected: list[Selected] = [each["selected"] for each in saved]
            logs = [stack.enter_context(Log(run.folder_of(stage).path, start)) for run in runs]
            del variables, state, first, saved  # The devices have their own copy.
            previous.clear()

            monitor_every = config.monitor.every if is_last else 0
            calls = plan_calls(start, settings, monitor_every)
            batches = stack.enter_context(read_batches(own_steps, runs, guides, calls))
            to_come = later_steps + sum(
                each.settings.steps for each, *_ in by_stage[position + 1 :]
            )
            progress = Progress(_title(runs, stage), start, settings.steps, to_come, config.scale)
            stack.enter_context(contextlib.closing(progress))
            preemption, loss = stack.enter_context(sigterm()), None
            last_vote: jax.Array | None = None

            for call, batch in zip(calls, batches, strict=True):
                states, vote = step.advance(states, batch, len(call), preemption.is_set())
                # Hosts vote through the devices, so that all stop at one step. Reading the vote a
                # call late keeps the devices busy.
                stopping, last_vote = bool(last_vote), vote
                if call.start > start:
                    progress.reach(call.start, loss)
                now, is_end = call.stop, call.stop == settings.steps
                logging_is_due = is_end or now % settings.log_every == 0
                selection_is_due = is_end or now % settings.eval_every == 0
                validation_is_due = selection_is_due or (monitor_every and now % monitor_every == 0)
                saving_is_due = is_end or stopping or now % settings.checkpoint_every == 0
                if not (logging_is_due or validation_is_due or saving_is_due):
                    continue

                for i, (run, state, store) in enumerate(zip(runs, states, stores, strict=True)):
                    if state.diverged_at:
                        raise _diverged(store, "The loss", int(state.diverged_at))
                    figures = window_means(state) if logging_is_due else {}
                    loss = figures.get("train/loss", loss)
                    if validation_is_due or saving_is_due:
                        state = _on_host(state, store)
                    if validation_is_due and is_last:
                        try:
                            figures |= run.validate(state.variables, guides[i])
                        except FloatingPointError as error:
                            raise _diverged(store, "The model's outputs", now) from error
                    if selection_is_due:
                        rule = checkpoint_rule(config, stage)
                        selected[i] = select(rule, selected[i], now, state.variables, figures)
                    if is_end and stage.refit:
                        refitted = refit_head(
                            run.config, run.taught, run.networks, selected[i].variables, guides[i]
                        )
                        selected[i] = selected[i]._replace(variables=refitted)
                    logs[i].write(now, figures)
                    if saving_is_due:
                        store.save(now, {"train": state, "selected": selected[i]}, logs[i].flush)
                    if is_end or stopping:
                        store.wait()
                if stopping:
                    raise Preempted(now)
            progress.reach(settings.steps, loss)
        if hosts.anywhere(preemption.is_set()):
            raise Preempted(settings.steps)
        method_states = jax.device_get([state.method for state in states])
        previous = list(zip((best.variables for best in selected), method_states, strict=True))
        del states, stores
    return selected, guides


def _unfinished(runs: Sequence[Run], steps: list[tuple[Step, ...]]) -> list[tuple[Step, ...]]:
    """A stored guide spares a run the stages before it, unless it starts from their weights."""
    for position in reversed(range(len(steps))):
        stage = steps[position][0].stage
        has_guides = [bool(stage.guide and run.folder_of(stage).guide()) for run in runs]
        hosts.require_same("the stages that they see", has_guides)
        if all(has_guides) and not stage.starts_from:
            return steps[position:]
    return steps


def _guide(run: Run, stage: Stage, previous: Variables, state: Any) -> Guide | None:
    if not stage.guide:
        return None
    # Every host has looked before host 0 writes.
    if hosts.anywhere(not (guide := run.folder_of(stage).guide())):
        guide = make_guide(run.config, run.taught, run.networks, stage, previous, state)
        if guide.warning:
            describe(run.config, f"Note: {guide.warning}")
        run.folder_of(stage).write_guide(guide)
    return guide


def _title(runs: Sequence[Run], stage: Stage) -> str:
    name = runs[0].config.method + (f" ({stage.name})" if stage.name else "")
    return f"{name}, seed {', '.join(str(run.config.seed) for run in runs)}"


def _on_host(state: TrainState, store: Checkpoints) -> TrainState:
    """A copy, because the next step takes over the state's memory."""
    state = jax.tree.map(np.array, state)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
        raise _diverged(store, "The weights or their statistics", int(state.step))
    return state


def _diverged(store: Checkpoints, what: str, step: int) -> Diverged:
    store.wait()
    return Diverged(
        f"{what} became non-finite at step {step}, so training in {store.run_path} stopped. "
        f"{store.what_is_kept()}. Try a lower --config.optimizer.learning_rate, in a new --workdir."
    )
