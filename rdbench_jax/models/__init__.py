"""Flax Linen classifiers. Each backbone's file declares its names in `BACKBONES`."""

import inspect
import logging
from collections.abc import Mapping
from typing import Any

import jax
from flax.core import FrozenDict

from rdbench_jax._core import ranges
from rdbench_jax._core.arrays import AxisName
from rdbench_jax._core.fields import Field, Fields, as_field, section
from rdbench_jax._core.registry import check_new_name, discover
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.models.classifier import BOTTLENECK_LAYER, Backbone, Classifier, Outputs
from rdbench_jax.models.pretrained import pretrained_variables

__all__ = ["Classifier", "Outputs", "build_model", "load_backbone", "trainable"]

BACKBONES: dict[str, type[Backbone]] = discover(__name__, "BACKBONES")
BUILT_IN = frozenset(BACKBONES)

FEATURE_LAYER = "backbone"

_log = logging.getLogger(__name__)


_FIELDS = {
    "weights": Field("", "Pretrained weights: an id on the hub, a folder or a safetensors file."),
    "frozen": Field(0, "How many of the first layers stay as they are.", ranges.NOT_NEGATIVE),
    "bottleneck": Field(
        0, "If not 0, the backbone ends in this many saturating units.", ranges.between(0, 4096)
    ),
    "bottleneck_gain": Field(
        1.0,
        "How steep those units are.",
        ranges.POSITIVE,
        read_if=lambda config: config.backbone.bottleneck != 0,
    ),
    "plain_forms": Field(
        False, "Uses JAX's own layers on a CPU too, which are slower but allow jvp."
    ),
}


def register_backbone(name: str, backbone: type[Backbone]) -> None:
    """Lets `model=name` use a backbone of your own. It may be called again.

    Args:
        name: a lower-case word.
        backbone: a subclass of `Backbone`.
    """
    check_new_name("backbone", name, BUILT_IN)
    if not (isinstance(backbone, type) and issubclass(backbone, Backbone)):
        raise UserError(
            f"register_backbone takes a subclass of Backbone for {name}: the class itself."
        )
    if taken := backbone.FIELDS.keys() & inspect.signature(build_model).parameters.keys():
        raise UserError(f"A backbone can't have a field named {min(taken)!r}. Choose another name.")
    BACKBONES[name] = backbone


def fields(name: str) -> Fields:
    """Those of `config.backbone`, for this model."""
    return section("backbone", {**BACKBONES.get(name, Backbone).FIELDS, **_FIELDS})


def build_model(
    name: str,
    num_classes: int,
    axis_name: AxisName = None,
    dtype: str = "float32",
    weights: str = "",
    frozen: int = 0,
    bottleneck: int = 0,
    bottleneck_gain: float = 1.0,
    plain_forms: bool = False,
    rematerialize: bool = False,
    **settings: Any,
) -> Classifier:
    """A Linen classifier, whose output has `logits` and `features`.

    Args:
        name: the backbone, as in `model=`.
        num_classes: the number of logits.
        axis_name: batch norm pools its statistics over it.
        dtype: what the backbone computes in.
        weights: a hub id or a local path. It sets a transformer's sizes; `load_backbone` loads it.
        frozen: how many early layers stay as they are. Keep the optimiser to the `trainable` ones.
        bottleneck: if not 0, the backbone ends in this many units, tanh(gain * standardised input).
        bottleneck_gain: that gain.
        plain_forms: leaves out the layers' faster CPU forms, on which `jax.jvp` and second
            derivatives fail.
        rematerialize: in training, each layer's inner activations are computed again for the
            gradient, and not kept.
        settings: the backbone's own fields, if it has any.

    Returns:
        The module. `init` gives it random weights.
    """
    if name not in BACKBONES:
        raise unknown("model", name, BACKBONES)
    if weights:
        _check_can_load(BACKBONES[name])
    own = {key: as_field(field).default for key, field in BACKBONES[name].FIELDS.items()}
    if strays := settings.keys() - own.keys():
        raise TypeError(f"The backbone {name} has no setting {min(strays)!r}.")
    backbone = BACKBONES[name].for_weights(
        weights,
        axis_name=axis_name,
        dtype=dtype,
        frozen=frozen,
        bottleneck=bottleneck,
        bottleneck_gain=bottleneck_gain,
        plain_forms=plain_forms,
        settings=FrozenDict(own | settings),
        rematerialize=rematerialize,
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
    """Fills a model's backbone, up to any bottleneck, from pretrained weights.

    Args:
        model: from `build_model`.
        weights: an id on the Hugging Face hub, a folder or a safetensors file.
        variables: from `model.init`.

    Returns:
        A copy of `variables` that holds the pretrained tensors.
    """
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
    """Says which parameters to optimise. Frozen ones get no gradient, but decay would move them.

    Args:
        model: from `build_model`.
        params: its `variables["params"]`.

    Returns:
        A tree like `params`, with a bool for each.
    """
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
