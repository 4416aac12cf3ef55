"""Flax Linen classifiers: a backbone, and a linear head on its features."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from rdbench_jax._core.arrays import AxisName
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.models.bert import Bert, DistilBert
from rdbench_jax.models.cnn import SmallCNN
from rdbench_jax.models.layers import BOTTLENECK_LAYER, Backbone
from rdbench_jax.models.mlp import MLP
from rdbench_jax.models.pretrained import pretrained_variables
from rdbench_jax.models.resnet import ResNet18, ResNet20, ResNet50

BACKBONES: dict[str, type[Backbone]] = {
    "mlp": MLP,
    "cnn": SmallCNN,
    "resnet18": ResNet18,
    "resnet20": ResNet20,
    "resnet50": ResNet50,
    "bert": Bert,
    "distilbert": DistilBert,
}

FEATURE_LAYER = "backbone"

_log = logging.getLogger(__name__)


class Outputs(NamedTuple):
    logits: jax.Array  # [N, K]
    features: jax.Array  # [N, D], the head's input


class Classifier(nn.Module):
    backbone: Backbone
    num_classes: int

    @nn.compact
    def __call__(self, inputs: jax.Array, train: bool = False) -> Outputs:
        features = self.backbone(inputs, train).astype(jnp.float32)
        return Outputs(nn.Dense(self.num_classes, name="head")(features), features)


def build_model(
    name: str,
    num_classes: int,
    axis_name: AxisName = None,
    dtype: str = "float32",
    weights: str = "",
    frozen: int = 0,
    bottleneck: int = 0,
    bottleneck_gain: float = 1.0,
) -> Classifier:
    """A classifier on one of the `BACKBONES`.

    Args:
        axis_name: batch norm pools its statistics over it.
        dtype: what the backbone computes in.
        weights: a hub id or a local path. It sets a text model's sizes; `load_backbone` loads it.
        frozen: how many early layers stay as they are. Keep the optimiser to the `trainable` ones.
        bottleneck: if not 0, the backbone ends in this many units, tanh(gain * standardised input).
        bottleneck_gain: that gain.
    """
    if name not in BACKBONES:
        raise unknown("model", name, BACKBONES)
    if weights:
        _check_can_load(BACKBONES[name])
    backbone = BACKBONES[name].for_weights(
        weights,
        axis_name=axis_name,
        dtype=dtype,
        frozen=frozen,
        bottleneck=bottleneck,
        bottleneck_gain=bottleneck_gain,
    )
    layers = backbone.layer_names
    if not 0 <= frozen <= len(layers):
        raise UserError(
            f"backbone.frozen must be from 0 to {len(layers)}, not {frozen}: the layers of this "
            f"{name} are {', '.join(layers)}. Set --config.backbone.frozen."
        )
    if frozen and not weights:
        _log.warning(f"Note: without backbone.weights, backbone.frozen={frozen} keeps random ones.")
    return Classifier(backbone, num_classes)


def load_backbone(model: Classifier, weights: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    """`variables`, from `model.init`, with the backbone up to any bottleneck from `weights`."""
    _check_can_load(type(model.backbone))
    templates = {
        collection: {k: v for k, v in tree[FEATURE_LAYER].items() if k != BOTTLENECK_LAYER}
        for collection, tree in variables.items()
    }
    loaded = pretrained_variables(model.backbone, weights, templates)
    return {
        name: {**tree, FEATURE_LAYER: {**tree[FEATURE_LAYER], **loaded.get(name, {})}}
        for name, tree in variables.items()
    }


def trainable(model: Classifier, params: Any) -> Any:
    """A bool for each parameter. Frozen ones get no gradient, but weight decay would move them."""
    frozen = {(FEATURE_LAYER, layer) for layer in model.backbone.frozen_layers}
    return jax.tree.map_with_path(
        lambda path, _: tuple(entry.key for entry in path[:2]) not in frozen, params
    )


def monitored_layers(name: str) -> tuple[str, ...]:
    return (*(f"{FEATURE_LAYER}/{layer}" for layer in BACKBONES[name].MONITORED), FEATURE_LAYER)


def _check_can_load(kind: type[Backbone]) -> None:
    if not kind.PRETRAINED:
        able = ", ".join(name for name, other in BACKBONES.items() if other.PRETRAINED)
        raise UserError(
            f"{kind.__name__} has no pretrained form. Leave backbone.weights empty, or use one of "
            f"the models {able}."
        )
