"""A config's model and method, put together for a data set. It neither trains nor evaluates."""

import copy
import dataclasses
import functools
import operator
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import methods
from rdbench_jax._core.arrays import materialize
from rdbench_jax._platform.compilation import quick_jit
from rdbench_jax._platform.devices import AXIS
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.errors import UserError
from rdbench_jax.methods import did, frozen
from rdbench_jax.methods.predictor import Erased, Predictor, TwoEncoders
from rdbench_jax.methods.stage import (
    AUXILIARY,
    AUXILIARY_LINK,
    MAIN,
    MAIN_LINK,
    Head,
    Stage,
    Task,
    View,
    as_is,
    in_steps,
)
from rdbench_jax.models import BACKBONES, FEATURE_LAYER, build_model, load_backbone, trainable
from rdbench_jax.models.adapter import PENALTIES
from rdbench_jax.models.checkpoint import weights_digest
from rdbench_jax.models.classifier import Backbone, Classifier, Outputs
from rdbench_jax.models.layers import DROPOUT_STREAM

Variables = dict[str, dict[str, Any]]  # network -> Flax collection -> tree

# Beside the networks. Its basis is zero, and so erases nothing, until training has ended.
_ERASURE = "erasure"
_DROPOUT_TAG = 2**16  # keeps those draws apart from the views' and the loss's


@functools.partial(quick_jit, static_argnames=("model", "example"))
def _random_variables(model: Classifier, example: jax.ShapeDtypeStruct, key: jax.Array) -> Any:
    """Slow to compile, so all networks, stages and methods share it."""
    return dict(model.init(key, jnp.zeros_like(example)))


def _links(stage: Stage) -> dict[str, str]:
    """The stage's heads on another network's features, each with the network that it reads."""
    return {MAIN_LINK: AUXILIARY, AUXILIARY_LINK: MAIN} if stage.linked else {}


def _check_modality(config: ConfigDict, modality: str) -> None:
    if modality not in BACKBONES[config.model].MODALITIES:
        suitable = [name for name, kind in BACKBONES.items() if modality in kind.MODALITIES]
        raise UserError(
            f"model={config.model} cannot read {modality} data. Use one of: {', '.join(suitable)}."
        )
    if modality != "image" and any(config.augment.values()):
        raise UserError(f"augment.flip and augment.shift are for images, not {modality} data.")


@functools.lru_cache(maxsize=8)
def _trace(model: Classifier, inputs: jax.ShapeDtypeStruct) -> tuple[Outputs, Any]:
    """The shapes of the model's outputs and variables. It also checks a user's own backbone."""
    ran, name = set(), type(model.backbone).__name__

    def watch(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name == "run" and isinstance(context.module, Backbone):
            ran.add((args[0] if args else kwargs["layer"]).name)
        return method(*args, **kwargs)

    with nn.intercept_methods(watch):
        outputs, shapes = jax.eval_shape(model.init_with_output, jax.random.key(0), inputs)
    if outputs.features.ndim != 2:
        raise UserError(f"{name}.encode must give features [N, D], not {outputs.features.shape}.")
    if unfrozen := [layer for layer in model.backbone.frozen_layers if layer not in ran]:
        raise UserError(
            f"backbone.frozen can't freeze {unfrozen[0]!r}, because {name}.encode passes no layer "
            f"of that name through self.run. Write self.run(Layer(name={unfrozen[0]!r}), x, train)."
        )
    return outputs, shapes


@functools.lru_cache(maxsize=8)
def _check_weights(
    model: Classifier, inputs: jax.ShapeDtypeStruct, weights: str, digest: str
) -> None:
    """Refuses a bad file before any work. `digest` keeps the cache from passing a changed one."""
    load_backbone(model, weights, _trace(model, inputs)[1])


class Networks:
    """The networks that each stage trains. They don't depend on the seed, so seeds share them."""

    def __init__(self, config: ConfigDict, dataset: Dataset) -> None:
        _check_modality(config, dataset.modality)
        self.train_size = len(dataset.train)
        config = in_steps(config, self.train_size)
        self.backbone: frozen.Frozen | None = None  # if the networks read its stored features
        settings = {**config.backbone, "rematerialize": config.train.rematerialize}
        if config.scale == "frozen":
            frozen.check_can_freeze(config, dataset.modality)
            settings["bottleneck"] = 0  # It follows the adapter.
        self.prepare, self._weights = dataset.prepare, config.backbone.weights
        self.model = build_model(
            config.model, dataset.num_classes, AXIS, config.train.dtype, **settings
        )
        inputs = jax.eval_shape(dataset.prepare, dataset.train.read(np.zeros(1, int)))
        self.example = jax.ShapeDtypeStruct(inputs.shape, inputs.dtype)
        outputs, shapes = _trace(self.model, self.example)
        self._shapes = dict(shapes)
        if self._weights:
            _check_weights(self.model, self.example, self._weights, weights_digest(self._weights))
        task = Task.of(dataset, inputs.shape[1:], outputs.features.shape[1], AXIS)
        guesses = methods.guesses_groups(config.method)
        views = did.experts_views(task) if guesses and config.guess.sample else {}
        if config.scale == "frozen":
            task = self._adapt(config, task, views)
        else:
            self.last = methods.build_method(config, task)
        # The backbone that runs before training, for the networks or for the guess alone.
        self.first_pass = self.backbone
        if guesses and not self.backbone and dataset.modality != "table":
            self.first_pass = self._untuned(config, settings, task, views)
        if self.last.own_batches:  # Modifiers take its batch to be the one that MAIN saw.
            raise UserError(f"Only an earlier stage of {config.method} can have own_batches.")
        self.num_features = task.num_features * (2 if self.last.linked else 1)  # of the predictor
        self._config, self._task = config, task

    def with_settings(self, stage: Stage, settings: Mapping[str, jax.Array]) -> Stage:
        """The stage, computing with these values in place of its `methods.traced_settings`."""
        if not settings:
            return stage
        config = copy.deepcopy(self._config)
        with config.ignore_type():
            config.update_from_flattened_dict(settings)
        new = methods.build_method(config, self._task).stages()[len(stage.earlier())]
        return dataclasses.replace(
            stage, loss=new.loss, batch_view=new.batch_view, rate_factor=new.rate_factor
        )

    def _untuned(
        self, config: ConfigDict, settings: dict[str, Any], task: Task, views: dict[str, View]
    ) -> frozen.Frozen:
        if not self._weights:
            raise UserError(
                f"+guess reads a pretrained backbone's features, and model={config.model} has no "
                "weights here. Use a pretrained model, or a method such as xrm or poe+did."
            )
        settings = settings | {"bottleneck": 0, "frozen": 0}
        model = build_model(config.model, task.num_classes, AXIS, config.train.dtype, **settings)
        shapes = dict(_trace(model, self.example)[1])
        return frozen.Frozen(model, shapes, self._weights, ((as_is, 0),), views)

    def _adapt(self, config: ConfigDict, task: Task, views: dict[str, View]) -> Task:
        """Sets the backbone aside, and makes the networks adapters of its features."""
        backbone = self.model, self._shapes, self._weights
        self.model, self._weights = frozen.adapter_model(config, task.num_classes), ""
        self.prepare = frozen.stored_features
        self.example = jax.ShapeDtypeStruct((1, task.num_features), jnp.float32)
        outputs, shapes = _trace(self.model, self.example)
        self._shapes, task = dict(shapes), task._replace(num_features=outputs.features.shape[1])
        method = methods.build_method(config, task)
        self.last, versions = frozen.on_stored_views(method, config.adapter.draws)
        self.backbone = frozen.Frozen(*backbone, versions, views)
        return task

    def _others(self, stage: Stage) -> Variables:
        """The shapes of what a stage holds beside its networks. All of it starts at zero."""
        link = {"params": {"kernel": self._shapes["params"]["head"]["kernel"]}}
        others = dict.fromkeys(_links(stage), link)
        if stage.erasure:
            basis = jax.ShapeDtypeStruct((stage.erasure.rank, self.num_features), jnp.float32)
            others[_ERASURE] = {"params": {"basis": basis}}
        return others

    def shapes(self, stage: Stage) -> Variables:
        return dict.fromkeys(stage.views, self._shapes) | self._others(stage)

    def frozen(self, stage: Stage) -> dict[str, Any]:
        """A bool for each parameter, or for a whole part of them."""
        mask = jax.tree.map(operator.not_, trainable(self.model, self._shapes["params"]))
        if stage.heads_only:
            mask = {part: part != "head" for part in mask}
        return dict.fromkeys(stage.views, mask) | dict.fromkeys(self._others(stage), False)

    def first_variables(self, stage: Stage, key: jax.Array, previous: Variables) -> Variables:
        variables = {}
        for index, name in enumerate(stage.views):
            if name in stage.starts_from:
                variables[name] = jax.tree.map(np.array, previous[stage.starts_from[name]])
                continue
            fresh = _random_variables(self.model, self.example, jax.random.fold_in(key, index))
            if stage.zero_heads:
                head = jax.tree.map(jnp.zeros_like, fresh["params"]["head"])
                fresh = {**fresh, "params": {**fresh["params"], "head": head}}
            variables[name] = (
                load_backbone(self.model, self._weights, fresh) if self._weights else fresh
            )
        return variables | jax.tree.map(jnp.zeros_like, self._others(stage))

    def train_forward(
        self, stage: Stage, variables: Variables, key: jax.Array, inputs: jax.Array
    ) -> tuple[dict[str, Outputs], Variables, list[jax.Array]]:
        """Each network's outputs on its view, its next batch statistics, and its own penalties."""
        outputs, penalties = {}, []
        statistics: Variables = {name: {} for name in self._others(stage)}
        model = self.model
        if self.backbone and stage.heads_only and not stage.starts_from:
            # An adapter that never trains stays the identity.
            model = model.clone(backbone=model.backbone.clone(units=0))
        for index, (name, view) in enumerate(stage.views.items()):
            own = inputs[index :: len(stage.views)] if stage.own_batches else inputs
            seen = view(jax.random.fold_in(key, index), own)
            outputs[name], changed = model.apply(
                variables[name],
                seen if view is as_is else materialize(seen),
                train=not stage.heads_only,
                rngs={DROPOUT_STREAM: jax.random.fold_in(key, _DROPOUT_TAG + index)},
                mutable=["batch_stats", PENALTIES],
            )
            statistics[name] = dict(changed)
            penalties += jax.tree.leaves(statistics[name].pop(PENALTIES, ()))
        for link, source in _links(stage).items():
            features = jax.lax.stop_gradient(outputs[source].features)
            outputs[link] = Outputs(features @ variables[link]["params"]["kernel"], features)
        return outputs, statistics, penalties

    def head(self, variables: Variables) -> dict[str, Any]:
        """The predictor's kernel and bias."""
        return self.predictor(variables).variables["params"]["head"]

    def with_head(self, variables: Variables, head: Head) -> Variables:
        """`head` takes the place of the predictor's."""
        main, kernel, link = variables[MAIN], head.kernel, {}
        if MAIN_LINK in variables:
            kernel, linked = np.split(kernel, 2)
            link = {MAIN_LINK: {"params": {"kernel": linked}}}
        params = {**main["params"], "head": {"kernel": kernel, "bias": head.bias}}
        return {**variables, MAIN: {**main, "params": params}, **link}

    def with_basis(self, variables: Variables, basis: np.ndarray) -> Variables:
        """The predictor's features lose the directions in `basis`."""
        return {**variables, _ERASURE: {"params": {"basis": basis}}}

    def predictor(self, variables: Variables, network: str = MAIN) -> Predictor:
        """One of a stage's networks, as a single model. `MAIN` includes any link and erasure."""
        if network != MAIN:
            return Predictor(self.model, variables[network])
        model, own = self._linked(variables)
        if _ERASURE not in variables:
            return Predictor(model, own)
        basis = variables[_ERASURE]["params"]["basis"]
        nested = {
            collection: {**tree, FEATURE_LAYER: {"encoder": tree.get(FEATURE_LAYER, {})}}
            for collection, tree in own.items()
        }
        nested["params"][FEATURE_LAYER]["basis"] = basis
        erased = Erased(encoder=model.backbone, rank=len(basis))
        return Predictor(Classifier(erased, model.num_classes), nested)

    def _linked(self, variables: Variables) -> Predictor:
        own = variables[MAIN]
        if MAIN_LINK not in variables:
            return Predictor(self.model, own)
        joined: dict[str, Any] = {
            collection: {
                FEATURE_LAYER: {
                    name: variables[name][collection].get(FEATURE_LAYER, {})
                    for name in (MAIN, AUXILIARY)
                }
            }
            for collection in own
        }
        head = own["params"]["head"]
        kernel = jnp.concatenate([head["kernel"], variables[MAIN_LINK]["params"]["kernel"]])
        joined["params"]["head"] = {"kernel": kernel, "bias": head["bias"]}
        both = TwoEncoders(encoder=self.model.backbone)
        return Predictor(Classifier(both, self.model.num_classes), joined)
