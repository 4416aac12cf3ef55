"""The compiled part of training: one step of any method, on one device of many."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax._core.fusion import materialize
from rdbench_jax._platform import devices
from rdbench_jax.data.dataset import Prepare
from rdbench_jax.data.images.augmentation import augment
from rdbench_jax.methods.networks import Variables
from rdbench_jax.methods.stage import (
    AUXILIARY,
    AUXILIARY_LINK,
    MAIN,
    MAIN_LINK,
    Evaluation,
    Examples,
    Stage,
    as_is,
)
from rdbench_jax.models import Classifier, Outputs

KINDS = {"aligned": metrics.ALIGNED, "conflicting": metrics.CONFLICTING, "neutral": metrics.NEUTRAL}


class Batch(NamedTuple):
    inputs: Mapping[str, Any]  # as the data set stores them
    examples: Examples
    kinds: Any  # for the log only: no method sees them


class TrainState(NamedTuple):
    """All that the next step depends on. It holds nothing that depends on the devices."""

    step: jax.Array
    key: jax.Array  # fixed; each step folds its number in
    variables: Variables
    optimizer: optax.OptState
    method: Any
    window: dict[str, jax.Array]  # [sum, count] of each diagnostic since the last log
    diverged_at: jax.Array  # the first step whose loss wasn't finite, or 0


def _params(variables: Variables) -> dict[str, Any]:
    return {name: collections["params"] for name, collections in variables.items()}


def links(stage: Stage) -> dict[str, str]:
    """The stage's heads on another network's features, each with the network that it reads."""
    return {MAIN_LINK: AUXILIARY, AUXILIARY_LINK: MAIN} if stage.linked else {}


class Update:
    """One stage's programs, as pure functions of a `TrainState`."""

    def __init__(
        self,
        config: ConfigDict,
        prepare: Prepare,
        model: Classifier,
        stage: Stage,
        optimizer: optax.GradientTransformation,
    ) -> None:
        self._prepare, self._model, self._stage, self._optimizer = prepare, model, stage, optimizer
        self._links = links(stage)
        self._augment = config.augment.to_dict()
        self._black_border = self._augment.pop("black_border", False)
        self._log_every = config.train.log_every

    def first_state(
        self, key: jax.Array, variables: Variables, everything: Examples, sample: Batch
    ) -> TrainState:
        """It comes back without `variables`, because returning them would copy them."""
        state = TrainState(
            step=jnp.zeros((), jnp.int32),
            key=jax.random.key_data(key),
            variables=variables,
            optimizer=self._optimizer.init(_params(variables)),
            method=self._stage.init(everything),
            window={},
            diverged_at=jnp.zeros((), jnp.int32),
        )

        def diagnose(batch: Batch) -> dict[str, jax.Array]:
            _, (evaluation, _) = self._loss(_params(variables), state, batch)
            return _tally(evaluation, batch.kinds)

        on_one_device = jax.vmap(diagnose, axis_name=devices.AXIS)
        names = jax.eval_shape(on_one_device, jax.tree.map(lambda x: x[None], sample))
        return state._replace(variables={}, window={name: jnp.zeros(2) for name in names})

    def _loss(
        self, params: dict[str, Any], state: TrainState, batch: Batch
    ) -> tuple[jax.Array, tuple[Evaluation, Variables]]:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
        inputs = materialize(self._prepare(jax.tree.map(materialize, batch.inputs)))
        if any(self._augment.values()):
            key, augment_key = jax.random.split(key)
            border = None
            if self._black_border:
                border = self._prepare(jax.tree.map(jnp.zeros_like, batch.inputs))
            inputs = materialize(
                augment(augment_key, inputs, axis_name=devices.AXIS, border=border, **self._augment)
            )
        outputs, statistics = {}, {}
        for index, (name, view) in enumerate(self._stage.views.items()):
            seen = view(jax.random.fold_in(key, index), inputs)
            outputs[name], statistics[name] = self._model.apply(
                {**state.variables[name], "params": params[name]},
                seen if view is as_is else materialize(seen),
                train=True,
                mutable=["batch_stats"],
            )
        for link, source in self._links.items():
            features = jax.lax.stop_gradient(outputs[source].features)
            outputs[link] = Outputs(features @ params[link]["kernel"], features)
            statistics[link] = {}
        examples = batch.examples._replace(key=jax.random.fold_in(key, len(self._stage.views)))
        evaluation = self._stage.loss(outputs, state.method, examples)
        return evaluation.loss, (evaluation, statistics)

    def dispatch(
        self, states: list[TrainState], shard: tuple[list[Batch], jax.Array]
    ) -> tuple[list[TrainState], jax.Array]:
        batches, (count, wants_stop) = shard

        def run(state: TrainState, batch: Batch) -> TrainState:
            def step(index: int, state: TrainState) -> TrainState:
                return self._step(state, jax.tree.map(lambda array: array[index], batch))

            # With a traced count one program serves every length, so results don't depend on
            # where a run was interrupted.
            is_single = len(batch.kinds) == 1
            return step(0, state) if is_single else jax.lax.fori_loop(0, count, step, state)

        if len(states) == 1:
            states = [run(states[0], batches[0])]
        else:
            runs = zip(states, batches, strict=True)
            stacked = jax.vmap(run)(*jax.tree.map(lambda *arrays: jnp.stack(arrays), *runs))
            states = [
                jax.tree.map(operator.itemgetter(index), stacked) for index in range(len(states))
            ]
        return states, jax.lax.psum(wants_stop, devices.AXIS)

    def _step(self, state: TrainState, batch: Batch) -> TrainState:
        params = _params(state.variables)
        gradients, (evaluation, statistics) = jax.grad(self._loss, has_aux=True)(
            params, state, batch
        )
        # The loss is already global, so each device holds its own part times their number.
        gradients = devices.mean(gradients)
        updates, optimizer = self._optimizer.update(gradients, state.optimizer, params)
        params = optax.apply_updates(params, updates)

        window_is_open = state.step % self._log_every != 0
        window = {
            name: jnp.where(window_is_open, state.window[name], 0) + tally
            for name, tally in _tally(evaluation, batch.kinds).items()
        }
        step = state.step + 1
        diverges = (state.diverged_at == 0) & ~jnp.isfinite(evaluation.loss)
        return state._replace(
            step=step,
            variables={name: {**statistics[name], "params": params[name]} for name in params},
            optimizer=optimizer,
            method=evaluation.state,
            window=window,
            diverged_at=jnp.where(diverges, step, state.diverged_at),
        )


def _tally(evaluation: Evaluation, kinds: jax.Array) -> dict[str, jax.Array]:
    """[sum, count] of the loss and each diagnostic; of per-example ones, by kind of example."""
    tallies = {}
    for name, value in {"loss": evaluation.loss, **evaluation.diagnostics}.items():
        if value.ndim == 0:
            tallies[name] = jnp.stack([value, 1.0])
            continue
        for kind_name, kind in KINDS.items():
            local = jnp.stack([jnp.sum(value, where=kinds == kind), jnp.sum(kinds == kind)])
            tallies[f"{name}_{kind_name}"] = jax.lax.psum(local, devices.AXIS)
    return tallies
