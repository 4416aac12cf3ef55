"""The compiled part of training: one step of any method, on all devices."""

import copy
import functools
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax._fusion import materialize
from rdbench_jax.data.augmentation import augment
from rdbench_jax.data.dataset import Dataset, Prepare
from rdbench_jax.errors import UserError
from rdbench_jax.methods import build_method
from rdbench_jax.methods.stage import (
    AUXILIARY,
    AUXILIARY_LINK,
    MAIN,
    MAIN_LINK,
    Evaluation,
    Examples,
    Guide,
    Stage,
    Task,
    as_is,
)
from rdbench_jax.models import BACKBONES, Classifier, Outputs, build_model, load_backbone, trainable
from rdbench_jax.training import devices
from rdbench_jax.training.optimizers import build_optimizer
from rdbench_jax.training.predictor import Predictor, Variables, main_predictor
from rdbench_jax.training.stages import check_stages, stage_config

KINDS = {"aligned": metrics.ALIGNED, "conflicting": metrics.CONFLICTING, "neutral": metrics.NEUTRAL}

_LINKS = {MAIN_LINK: AUXILIARY, AUXILIARY_LINK: MAIN}  # each with the network that it reads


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


@functools.partial(jax.jit, static_argnames=("model", "example"))
def _random_variables(model: Classifier, example: jax.ShapeDtypeStruct, key: jax.Array) -> Any:
    """Slow to compile, so all networks, stages and methods share it."""
    return dict(model.init(key, jnp.zeros_like(example)))


def _check_modality(config: ConfigDict, modality: str) -> None:
    if modality not in BACKBONES[config.model].MODALITIES:
        suitable = [name for name, kind in BACKBONES.items() if modality in kind.MODALITIES]
        raise UserError(
            f"model={config.model} cannot read {modality} data. Use one of: {', '.join(suitable)}."
        )
    if modality != "image" and any(config.augment.values()):
        raise UserError(f"augment.flip and augment.shift are for images, not {modality} data.")


class Trainer:
    """The programs of a config's last stage, with those of the stage before it in `previous`.

    They don't depend on the config's seed, so seeds can share them.
    """

    def __init__(self, config: ConfigDict, dataset: Dataset) -> None:
        _check_modality(config, dataset.modality)
        self._prepare: Prepare = dataset.prepare
        self._augment = config.augment.to_dict()
        self._black_border = self._augment.pop("black_border", False)
        self._log_every = config.train.log_every
        self.model = build_model(
            config.model, dataset.num_classes, devices.AXIS, config.train.dtype, **config.backbone
        )
        self._weights = config.backbone.weights
        inputs = jax.eval_shape(dataset.prepare, dataset.train.read(np.zeros(1, int)))
        outputs, shapes = jax.eval_shape(self.model.init_with_output, jax.random.key(0), inputs)
        self.example = jax.ShapeDtypeStruct(inputs.shape, inputs.dtype)
        if self._weights:
            load_backbone(self.model, self._weights, shapes)  # to refuse a bad file now
        self.task = Task(
            dataset.num_classes,
            dataset.num_attributes,
            inputs.shape[1:],
            outputs.features.shape[1],
            devices.AXIS,
            dataset.modality,
            () if dataset.suspect_columns is None else tuple(dataset.suspect_columns.tolist()),
            dataset.attribute_shape,
        )
        stage = build_method(config, self.task)
        check_stages(config, stage, dataset)
        self._take_on(stage, config, dict(shapes), depth=0)

    def _take_on(
        self, stage: Stage, config: ConfigDict, shapes: dict[str, Any], depth: int
    ) -> None:
        self.previous = None
        if stage.previous:
            self.previous = copy.copy(self)
            self.previous._take_on(stage.previous, config, shapes, depth + 1)
        self.stage, self._depth = stage, depth
        self._links = _LINKS if stage.linked else {}
        link = {"params": {"kernel": shapes["params"]["head"]["kernel"]}}
        self.variable_shapes = dict.fromkeys(stage.views, shapes) | dict.fromkeys(self._links, link)
        self._optimizer = build_optimizer(config.optimizer, stage_config(config, stage).train.steps)
        if config.backbone.frozen:
            frozen = jax.tree.map(operator.not_, trainable(self.model, shapes["params"]))
            mask = dict.fromkeys(stage.views, frozen) | dict.fromkeys(self._links, False)
            self._optimizer = optax.selective_transform(self._optimizer, freeze_mask=mask)
        self._init = jax.jit(self._first_state)
        self._on_devices = devices.data_parallel(self._dispatch, donate=True)

    def predictor(self, variables: Variables) -> Predictor:
        return main_predictor(self.model, variables)

    def read_batch(
        self, dataset: Dataset, indices: np.ndarray, guide: Guide | None = None
    ) -> Batch:
        train = dataset.train
        kinds = dataset.group_kinds[train.labels[indices], train.attributes[indices]]
        return Batch(train.read(indices), self._examples(dataset, indices, guide), kinds)

    def init(self, dataset: Dataset, seed: int, guide: Guide | None = None) -> TrainState:
        everything = self._examples(dataset, np.arange(len(dataset.train)), guide)
        sample = self.read_batch(dataset, np.zeros(1, int), guide)
        key = jax.random.key(seed)
        if self._depth:
            # The last stage starts from the weights that every other method has at this seed.
            key = jax.random.fold_in(key, 2**16 + self._depth)
        model_key, step_key = jax.random.split(key)
        variables = {
            name: self._first_variables(jax.random.fold_in(model_key, index))
            for index, name in enumerate(self.stage.views)
        }
        for link in self._links:
            variables[link] = jax.tree.map(jnp.zeros_like, self.variable_shapes[link])
        method_key = jax.random.fold_in(model_key, len(self.stage.views))
        state = self._init(step_key, variables, everything._replace(key=method_key), sample)
        return state._replace(variables=variables)

    def advance(
        self, states: list[TrainState], batches: list[Batch], count: int, wants_stop: bool
    ) -> tuple[list[TrainState], jax.Array]:
        """Takes `count` steps of each run, and tells whether any host wants to stop.

        A batch's arrays are [local devices, steps per dispatch, examples, ...]. The states that
        are passed in cannot be used again.
        """
        orders = np.tile(np.array([count, wants_stop], np.int32), (len(batches[0].kinds), 1))
        return self._on_devices(states, (batches, orders))

    def _examples(self, dataset: Dataset, indices: np.ndarray, guide: Guide | None) -> Examples:
        marks = guide.marks[indices] if guide else None
        attributes = dataset.train.attributes[indices] if self.stage.reads_attributes else None
        return Examples(indices.astype(np.int32), dataset.train.labels[indices], attributes, marks)  # type: ignore[arg-type]

    def _first_variables(self, key: jax.Array) -> dict[str, Any]:
        variables = _random_variables(self.model, self.example, key)
        return load_backbone(self.model, self._weights, variables) if self._weights else variables

    def _first_state(
        self, key: jax.Array, variables: Variables, everything: Examples, sample: Batch
    ) -> TrainState:
        """It comes back without `variables`, because returning them would copy them."""
        state = TrainState(
            step=jnp.zeros((), jnp.int32),
            key=jax.random.key_data(key),
            variables=variables,
            optimizer=self._optimizer.init(_params(variables)),
            method=self.stage.init(everything),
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
        for index, (name, view) in enumerate(self.stage.views.items()):
            seen = view(jax.random.fold_in(key, index), inputs)
            outputs[name], statistics[name] = self.model.apply(
                {**state.variables[name], "params": params[name]},
                seen if view is as_is else materialize(seen),
                train=True,
                mutable=["batch_stats"],
            )
        for link, source in self._links.items():
            features = jax.lax.stop_gradient(outputs[source].features)
            outputs[link] = Outputs(features @ params[link]["kernel"], features)
            statistics[link] = {}
        examples = batch.examples._replace(key=jax.random.fold_in(key, len(self.stage.views)))
        evaluation = self.stage.loss(outputs, state.method, examples)
        return evaluation.loss, (evaluation, statistics)

    def _dispatch(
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
