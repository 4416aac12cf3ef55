"""A config's model and method, put together for a data set. It neither trains nor evaluates."""

import functools
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import methods
from rdbench_jax._core.fusion import materialize
from rdbench_jax._platform.devices import AXIS
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.errors import UserError
from rdbench_jax.methods.stage import AUXILIARY, AUXILIARY_LINK, MAIN, MAIN_LINK, Stage, Task, as_is
from rdbench_jax.models import BACKBONES, FEATURE_LAYER, build_model, load_backbone, trainable
from rdbench_jax.models.classifier import Backbone, Classifier, Outputs

Variables = dict[str, dict[str, Any]]  # network -> Flax collection -> tree


class _TwoEncoders(Backbone):
    encoder: Any = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        features = [self.encoder.copy(name=name)(x, train) for name in (MAIN, AUXILIARY)]
        return jnp.concatenate(features, axis=1)


class Predictor(NamedTuple):
    """`model.apply(variables, inputs)` gives the logits, and the features that the head reads."""

    model: Classifier
    variables: Mapping[str, Any]

    def path(self, layer: str) -> str:
        """Where a layer of the main network is in `model`."""
        if isinstance(self.model.backbone, _TwoEncoders):
            return layer.replace(f"{FEATURE_LAYER}/", f"{FEATURE_LAYER}/{MAIN}/", 1)
        return layer


@functools.partial(jax.jit, static_argnames=("model", "example"))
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


class Networks:
    """The networks that each stage trains. They don't depend on the seed, so seeds share them."""

    def __init__(self, config: ConfigDict, dataset: Dataset) -> None:
        _check_modality(config, dataset.modality)
        self.prepare, self._weights = dataset.prepare, config.backbone.weights
        self.model = build_model(
            config.model, dataset.num_classes, AXIS, config.train.dtype, **config.backbone
        )
        inputs = jax.eval_shape(dataset.prepare, dataset.train.read(np.zeros(1, int)))
        outputs, shapes = _trace(self.model, inputs)
        self.example, self._shapes = jax.ShapeDtypeStruct(inputs.shape, inputs.dtype), dict(shapes)
        if self._weights:
            load_backbone(self.model, self._weights, shapes)  # to refuse a bad file now
        task = Task.of(dataset, inputs.shape[1:], outputs.features.shape[1], AXIS)
        self.last = methods.build_method(config, task)
        self.num_features = task.num_features * (2 if self.last.linked else 1)  # of the predictor

    def shapes(self, stage: Stage) -> Variables:
        link = {"params": {"kernel": self._shapes["params"]["head"]["kernel"]}}
        return dict.fromkeys(stage.views, self._shapes) | dict.fromkeys(_links(stage), link)

    def frozen(self, stage: Stage) -> dict[str, Any]:
        """A bool for each parameter, or for a whole part of them."""
        mask = jax.tree.map(operator.not_, trainable(self.model, self._shapes["params"]))
        return dict.fromkeys(stage.views, mask) | dict.fromkeys(_links(stage), False)

    def first_variables(self, stage: Stage, key: jax.Array, previous: Variables) -> Variables:
        variables = {}
        for index, name in enumerate(stage.views):
            if name in stage.starts_from:
                variables[name] = jax.tree.map(np.array, previous[stage.starts_from[name]])
                continue
            fresh = _random_variables(self.model, self.example, jax.random.fold_in(key, index))
            variables[name] = (
                load_backbone(self.model, self._weights, fresh) if self._weights else fresh
            )
        shapes = self.shapes(stage)
        return variables | {
            link: jax.tree.map(jnp.zeros_like, shapes[link]) for link in _links(stage)
        }

    def train_forward(
        self, stage: Stage, variables: Variables, key: jax.Array, inputs: jax.Array
    ) -> tuple[dict[str, Outputs], Variables]:
        """Each network's outputs on its view of the inputs, and its next batch statistics."""
        outputs, statistics = {}, {}
        for index, (name, view) in enumerate(stage.views.items()):
            seen = view(jax.random.fold_in(key, index), inputs)
            outputs[name], statistics[name] = self.model.apply(
                variables[name],
                seen if view is as_is else materialize(seen),
                train=True,
                mutable=["batch_stats"],
            )
        for link, source in _links(stage).items():
            features = jax.lax.stop_gradient(outputs[source].features)
            outputs[link] = Outputs(features @ variables[link]["params"]["kernel"], features)
            statistics[link] = {}
        return outputs, statistics

    def predictor(self, variables: Variables, network: str = MAIN) -> Predictor:
        """One of a stage's networks, as a single model. `MAIN` includes its link, if it has one."""
        own = variables[network]
        if network != MAIN or MAIN_LINK not in variables:
            return Predictor(self.model, own)
        joined: dict[str, Any] = {
            collection: {
                FEATURE_LAYER: {
                    name: variables[name][collection][FEATURE_LAYER] for name in (MAIN, AUXILIARY)
                }
            }
            for collection in own
        }
        head = own["params"]["head"]
        kernel = jnp.concatenate([head["kernel"], variables[MAIN_LINK]["params"]["kernel"]])
        joined["params"]["head"] = {"kernel": kernel, "bias": head["bias"]}
        both = _TwoEncoders(encoder=self.model.backbone)
        return Predictor(Classifier(both, self.model.num_classes), joined)
