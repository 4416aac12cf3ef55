"""One training step of any method, on one device of many, as pure functions."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from rdbench_jax._core.fields import Field
from rdbench_jax._core.fusion import materialize
from rdbench_jax._core.ranges import between, one_of
from rdbench_jax._platform import devices
from rdbench_jax.data.dataset import KINDS
from rdbench_jax.data.images.augmentation import augment
from rdbench_jax.errors import UserError
from rdbench_jax.methods.networks import Networks, Variables
from rdbench_jax.methods.stage import Evaluation, Examples, Stage

FIELDS = {
    "train.dtype": Field(
        "float32",
        "The backbone's arithmetic. Weights, statistics, the head and the loss stay float32.",
        one_of("float32", "bfloat16"),
    ),
    "train.rematerialize": Field(
        False,
        "Saves the devices' memory, by computing each layer's activations again for the gradient.",
        free=True,
    ),
    "augment.flip": Field(False, "Mirrors half of the training images."),
    "augment.shift": Field(0, "Moves training images by up to this many pixels.", between(0, 1024)),
    "augment.black_border": Field(False, "A shift uncovers black, and doesn't repeat the edge."),
}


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


class Step(NamedTuple):
    # (key, variables, all training examples, any batch) -> the state, without `variables`,
    # because returning them would copy them.
    init: Callable[[jax.Array, Variables, Examples, Batch], TrainState]
    update: Callable[[TrainState, Batch], TrainState]


def _params(variables: Variables) -> dict[str, Any]:
    return {name: collections["params"] for name, collections in variables.items()}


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


def build_step(
    config: ConfigDict, networks: Networks, stage: Stage, optimizer: optax.GradientTransformation
) -> Step:
    flip, shift, has_border = (config.augment[name] for name in ("flip", "shift", "black_border"))
    log_every = config.train.log_every

    def loss(
        params: dict[str, Any], state: TrainState, batch: Batch
    ) -> tuple[jax.Array, tuple[Evaluation, Variables]]:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
        inputs = materialize(networks.prepare(jax.tree.map(materialize, batch.inputs)))
        if flip or shift:
            key, augment_key = jax.random.split(key)
            black = jax.tree.map(jnp.zeros_like, batch.inputs)
            border = networks.prepare(black) if has_border else None
            inputs = materialize(augment(augment_key, inputs, flip, shift, devices.AXIS, border))
        # The networks' views take the keys before these.
        loss_key, view_key = (jax.random.fold_in(key, len(stage.views) + n) for n in (0, 1))
        viewed = stage.batch_view(inputs, batch.examples._replace(key=view_key))
        if not isinstance(viewed, tuple):
            raise UserError("A batch_view must return the inputs and a draw, which may be None.")
        inputs, draw = viewed
        variables = {name: {**state.variables[name], "params": params[name]} for name in params}
        outputs, statistics, penalties = networks.train_forward(stage, variables, key, inputs)
        examples = batch.examples._replace(key=loss_key, draw=draw)
        evaluation = stage.loss(outputs, state.method, examples)
        if penalties:
            evaluation = evaluation._replace(loss=evaluation.loss + devices.mean(sum(penalties)))
        return evaluation.loss, (evaluation, statistics)

    def init(key: jax.Array, variables: Variables, everyone: Examples, sample: Batch) -> TrainState:
        state = TrainState(
            step=jnp.zeros((), jnp.int32),
            key=jax.random.key_data(key),
            variables=variables,
            optimizer=optimizer.init(_params(variables)),
            method=stage.init(everyone),
            window={},
            diverged_at=jnp.zeros((), jnp.int32),
        )

        def diagnose(batch: Batch) -> dict[str, jax.Array]:
            _, (evaluation, _) = loss(_params(variables), state, batch)
            return _tally(evaluation, batch.kinds)

        on_one_device = jax.vmap(diagnose, axis_name=devices.AXIS)
        names = jax.eval_shape(on_one_device, jax.tree.map(lambda x: x[None], sample))
        return state._replace(variables={}, window={name: jnp.zeros(2) for name in names})

    def update(state: TrainState, batch: Batch) -> TrainState:
        params = _params(state.variables)
        gradients, (evaluation, statistics) = jax.grad(loss, has_aux=True)(params, state, batch)
        # The loss is already global, so each device holds its own part times their number.
        updates, moments = optimizer.update(devices.mean(gradients), state.optimizer, params)
        params = optax.apply_updates(params, updates)

        window_is_open = state.step % log_every != 0
        window = {
            name: jnp.where(window_is_open, state.window[name], 0) + tally
            for name, tally in _tally(evaluation, batch.kinds).items()
        }
        step = state.step + 1
        diverges = (state.diverged_at == 0) & ~jnp.isfinite(evaluation.loss)
        return state._replace(
            step=step,
            variables={name: {**statistics[name], "params": params[name]} for name in params},
            optimizer=moments,
            method=evaluation.state,
            window=window,
            diverged_at=jnp.where(diverges, step, state.diverged_at),
        )

    return Step(init, update)
