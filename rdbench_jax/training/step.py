"""One training step of any method: the loss, its gradient and the update, on all devices."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from rdbench_jax._core.arrays import materialize
from rdbench_jax._platform import devices
from rdbench_jax.data.dataset import KINDS, Dataset
from rdbench_jax.data.images.augmentation import augment
from rdbench_jax.errors import UserError
from rdbench_jax.methods import traced_settings
from rdbench_jax.methods.networks import Networks, Variables
from rdbench_jax.methods.stage import Evaluation, Examples, Guide, Stage, in_steps
from rdbench_jax.training.optimizers import build_optimizer, changed_settings

_RATE_AND_DECAY = ("learning_rate", "weight_decay")


def arguments_of_a_step(config: ConfigDict) -> list[str]:
    """The fields whose values the compiled program doesn't depend on."""
    return [*traced_settings(config), *(f"optimizer.{name}" for name in _RATE_AND_DECAY)]


class Batch(NamedTuple):
    inputs: Mapping[str, Any]  # as the data set stores them
    examples: Examples
    kinds: Any  # for the log only: no method sees them
    # The rate, the decay and the method's weights, repeated for each example. As arguments, they
    # let the trials of a search share one compiled program.
    numbers: Mapping[str, Any]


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


def window_means(state: TrainState) -> dict[str, float | None]:
    """Of the loss and each diagnostic, since the last step that was logged."""
    window = jax.device_get(state.window)
    return {f"train/{k}": float(s / n) if n else None for k, (s, n) in sorted(window.items())}


class Step:
    """One stage's step. `loss` and `update` are pure, and see one device's share of one batch.

    `advance` runs `update` on all devices. Nothing here depends on the seed, so seeds share it.
    """

    def __init__(self, config: ConfigDict, networks: Networks, stage: Stage) -> None:
        config = in_steps(config, networks.train_size)
        self.networks, self.stage, self.settings = networks, stage, stage.train_settings(config)
        is_partly_frozen = config.backbone.frozen or stage.heads_only
        self._frozen = networks.frozen(stage) if is_partly_frozen else None
        self._optimizer = changed_settings(config.optimizer, stage.optimizer)
        self._numbers = traced_settings(config)
        self._numbers |= {name: self._optimizer[name] for name in _RATE_AND_DECAY}
        self._augment = config.augment.to_dict()
        self._init = jax.jit(self._first_state)
        self._on_devices = devices.data_parallel(self.dispatch, donate=True)

    def _at(self, batch: Batch) -> tuple[Stage, optax.GradientTransformation]:
        """The stage and its optimiser, with the batch's numbers."""
        numbers = {name: values[0] for name, values in batch.numbers.items()}
        rate, decay = map(numbers.pop, _RATE_AND_DECAY)
        stage, steps = self.networks.with_settings(self.stage, numbers), self.settings.steps
        return stage, build_optimizer(self._optimizer, stage, steps, self._frozen, rate, decay)

    def loss(
        self, params: dict[str, Any], state: TrainState, batch: Batch
    ) -> tuple[jax.Array, tuple[Evaluation, Variables]]:
        """Of the global batch, with the method's evaluation and the next batch statistics."""
        networks, (stage, _) = self.networks, self._at(batch)
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
        inputs = materialize(networks.prepare(jax.tree.map(materialize, batch.inputs)))
        flip, shift = self._augment["flip"], self._augment["shift"]
        if flip or shift:
            key, augment_key = jax.random.split(key)
            black = jax.tree.map(jnp.zeros_like, batch.inputs)
            border = networks.prepare(black) if self._augment["black_border"] else None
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

    def update(self, state: TrainState, batch: Batch) -> TrainState:
        params, (_, optimizer) = _params(state.variables), self._at(batch)
        gradients, (evaluation, statistics) = jax.grad(self.loss, has_aux=True)(
            params, state, batch
        )
        # The loss is already global, so each device holds its own part times their number.
        updates, moments = optimizer.update(devices.mean(gradients), state.optimizer, params)
        params = optax.apply_updates(params, updates)

        window_is_open = state.step % self.settings.log_every != 0
        window = {
            name: jnp.where(window_is_open, state.window[name], 0) + tally
            for name, tally in _tally(evaluation, batch.kinds).items()
        }
        diverges = (state.diverged_at == 0) & ~jnp.isfinite(evaluation.loss)
        return state._replace(
            step=state.step + 1,
            variables={name: {**statistics[name], "params": params[name]} for name in params},
            optimizer=moments,
            method=evaluation.state,
            window=window,
            diverged_at=jnp.where(diverges, state.step + 1, state.diverged_at),
        )

    def init(
        self,
        dataset: Dataset,
        seed: int,
        guide: Guide | None = None,
        previous: Variables | None = None,
    ) -> TrainState:
        """`previous` are the networks of the stage before, if this one starts from them."""
        key = jax.random.key(seed)
        # The last stage starts from the weights that every other method has at this seed.
        if depth := len(self.networks.last.earlier()) - len(self.stage.earlier()):
            key = jax.random.fold_in(key, 2**16 + depth)
        model_key, step_key = jax.random.split(key)
        variables = self.networks.first_variables(self.stage, model_key, previous or {})
        everyone = self._examples(dataset, guide, np.arange(len(dataset.train)))
        everyone = everyone._replace(key=jax.random.fold_in(model_key, len(self.stage.views)))
        sample = self.read_batch(dataset, guide, np.zeros(self.stage.batches_per_step, int))
        return self._init(step_key, variables, everyone, sample)._replace(variables=variables)

    def read_batch(
        self, dataset: Dataset, guide: Guide | None, indices: np.ndarray, decay_factor: float = 1.0
    ) -> Batch:
        train = dataset.train
        kinds = dataset.group_kinds[train.labels[indices], train.attributes[indices]]
        numbers = {k: np.full(indices.shape, v, np.float32) for k, v in self._numbers.items()}
        numbers["weight_decay"] *= decay_factor
        return Batch(train.read(indices), self._examples(dataset, guide, indices), kinds, numbers)

    def advance(
        self, states: list[TrainState], batches: list[Batch], count: int, wants_stop: bool
    ) -> tuple[list[TrainState], jax.Array]:
        """Takes `count` steps of each run, and tells whether any host wants to stop.

        A batch's arrays are [local devices, steps per dispatch, examples, ...]. The states that
        are passed in cannot be used again.
        """
        orders = np.tile(np.array([count, wants_stop], np.int32), (len(batches[0].kinds), 1))
        return self._on_devices(states, (batches, orders))

    def dispatch(
        self, states: list[TrainState], shard: tuple[list[Batch], jax.Array]
    ) -> tuple[list[TrainState], jax.Array]:
        """What each device runs for `advance`."""
        batches, (count, wants_stop) = shard

        def run(state: TrainState, batch: Batch) -> TrainState:
            def step(index: int, state: TrainState) -> TrainState:
                return self.update(state, jax.tree.map(lambda array: array[index], batch))

            # With a traced count one program serves every length, so results don't depend on
            # where a run was interrupted.
            is_single = len(batch.kinds) == 1
            return step(0, state) if is_single else jax.lax.fori_loop(0, count, step, state)

        if len(states) == 1:
            states = [run(states[0], batches[0])]
        else:
            runs = zip(states, batches, strict=True)
            stacked = jax.vmap(run)(*jax.tree.map(lambda *arrays: jnp.stack(arrays), *runs))
            states = [jax.tree.map(operator.itemgetter(i), stacked) for i in range(len(states))]
        return states, jax.lax.psum(wants_stop, devices.AXIS)

    def _examples(self, dataset: Dataset, guide: Guide | None, indices: np.ndarray) -> Examples:
        train, marks = dataset.train, guide.marks[indices] if guide else None
        attributes = train.attributes[indices] if self.stage.reads_attributes else None
        return Examples(indices.astype(np.int32), train.labels[indices], attributes, marks)  # type: ignore[arg-type]

    def _first_state(
        self, key: jax.Array, variables: Variables, everyone: Examples, sample: Batch
    ) -> TrainState:
        """Without `variables`, because returning them would copy them."""
        state = TrainState(
            step=jnp.zeros((), jnp.int32),
            key=jax.random.key_data(key),
            variables=variables,
            optimizer=self._at(sample)[1].init(_params(variables)),
            method=self.stage.init(everyone),
            window={},
            diverged_at=jnp.zeros((), jnp.int32),
        )

        def diagnose(batch: Batch) -> dict[str, jax.Array]:
            _, (evaluation, _) = self.loss(_params(variables), state, batch)
            return _tally(evaluation, batch.kinds)

        on_one_device = jax.vmap(diagnose, axis_name=devices.AXIS)
        names = jax.eval_shape(on_one_device, jax.tree.map(lambda x: x[None], sample))
        return state._replace(variables={}, window={name: jnp.zeros(2) for name in names})


def build_steps(config: ConfigDict, networks: Networks) -> list[Step]:
    """One for each stage, in the order of training."""
    devices.check_batch_size(config.train.batch_size)
    return [Step(config, networks, stage) for stage in networks.last.stages()]
