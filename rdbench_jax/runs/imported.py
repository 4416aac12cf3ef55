"""A classifier of transformers or timm, with its own head: what it is, and how it predicts."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rdbench_jax.configuration import base_config
from rdbench_jax.data.images.decoding import Normalization
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.images.pixels import Framing
from rdbench_jax.data.text.texts import TextEncoder
from rdbench_jax.errors import UserError
from rdbench_jax.methods.predictor import Predictor
from rdbench_jax.models import BACKBONES, FEATURE_LAYER, build_model, load_backbone
from rdbench_jax.models.bert_sizes import read_sizes
from rdbench_jax.models.checkpoint import (
    CONFIG,
    locate,
    locate_optional,
    read_json,
    read_tensors,
    tensor_shapes,
)
from rdbench_jax.models.classifier import Backbone, Classifier
from rdbench_jax.models.origin import Origin
from rdbench_jax.models.preprocessing import read_framing
from rdbench_jax.models.resnet import ImageNetResNet
from rdbench_jax.runs.portable import Portable

TRAINED_ON = "rdbench_jax_trained_on"  # in the config of one of our exports
_LAST_LAYERS = ("classifier", "classifier.1", "fc", "head")
# The layer between [CLS] and the last one, with its activation.
POOLERS = {"bert": ("bert.pooler.dense", jnp.tanh), "distilbert": ("pre_classifier", nn.relu)}


class Checkpoint(NamedTuple):
    model: str  # as in `model=`
    last_layer: str  # the name of its tensors; "" if the checkpoint is no classifier
    class_names: Sequence[str]


class _Pooled(Backbone):
    encoder: Any = None

    def encode(self, x: jax.Array, train: bool) -> jax.Array:
        first = self.encoder(x, train)
        return POOLERS[self.encoder.FAMILY][1](nn.Dense(first.shape[1], name="pooler")(first))


def _model_name(config: dict[str, Any]) -> str:
    kind, architecture = config.get("model_type"), str(config.get("architecture"))
    resnets = {k: v for k, v in BACKBONES.items() if issubclass(v, ImageNetResNet)}
    if kind in ("vit", "dinov2") or re.match("(vit|deit)_", architecture):
        return "vit"
    if kind == "resnet":
        layout = tuple(config.get("depths", ())), config.get("layer_type") == "bottleneck"
        return next((k for k, v in resnets.items() if layout == (v.BLOCKS, v.BOTTLENECK)), "")
    return kind if kind in POOLERS else architecture if architecture in resnets else ""


def describe_checkpoint(weights: str) -> Checkpoint | None:
    """None if it has no config, or one of an architecture that isn't implemented."""
    path = locate_optional(weights, CONFIG)
    if not (path and (model := _model_name(config := read_json(path)))):
        return None
    shapes = tensor_shapes(weights)
    last = next((name for name in _LAST_LAYERS if f"{name}.weight" in shapes), "")
    # A head for each token has no pooler, and one with a single output is a score.
    is_pooled = model not in POOLERS or f"{POOLERS[model][0]}.weight" in shapes
    if not (last and is_pooled and (count := shapes[f"{last}.weight"][0]) > 1):
        return Checkpoint(model, "", ())
    listed = config.get("label_names") or ()
    named = config.get("id2label") or {str(index): name for index, name in enumerate(listed)}
    return Checkpoint(model, last, [str(named.get(str(k), f"LABEL_{k}")) for k in range(count)])


def _require_classifier(weights: str) -> Checkpoint:
    if not (found := describe_checkpoint(weights)):
        raise UserError(
            f"{weights} is no ResNet-18, -34, -50 or -101, ViT, DINOv2, BERT or DistilBERT with a "
            f"{CONFIG} of transformers or timm. For another model, give its predictions in a "
            "column, or its features in a file; docs/custom.md shows how."
        )
    if not found.last_layer:
        raise UserError(f"{weights} has no head that gives one class for an image or a text.")
    return found


def _load(weights: str, checkpoint: Checkpoint, example: jax.ShapeDtypeStruct) -> Predictor:
    name, last_layer, class_names = checkpoint
    settings: dict[str, Any] = {"pooling": "cls"} if name in POOLERS else {}
    model = build_model(name, len(class_names), weights=weights, **settings)
    variables = load_backbone(
        model, weights, jax.eval_shape(model.init, jax.random.key(0), example)
    )
    params, tensors = variables["params"], read_tensors(weights)

    def dense(layer: str) -> dict[str, np.ndarray]:
        weight, bias = (np.float32(tensors[f"{layer}.{part}"]) for part in ("weight", "bias"))
        return {"kernel": weight.T, "bias": bias}  # type: ignore[dict-item]

    params["head"] = dense(last_layer)
    if name in POOLERS:
        model = Classifier(_Pooled(encoder=model.backbone), model.num_classes)
        params[FEATURE_LAYER] = {
            "encoder": params[FEATURE_LAYER],
            "pooler": dense(POOLERS[name][0]),
        }
    return Predictor(model, variables)


def read_classifier(weights: str) -> Portable:
    """With the checkpoint's own class names and preprocessing."""
    name, _, class_names = checkpoint = _require_classifier(weights)
    config = base_config("", data="custom", method="erm", bias="natural", model=name)
    config.backbone.weights = weights
    encode: PhotoEncoder | TextEncoder
    if name in POOLERS:
        encode = TextEncoder(weights, read_sizes(weights).positions, None, ())
        example = jax.ShapeDtypeStruct((1, encode.length, 3), np.int32)
    else:
        framing = Framing(**read_framing(weights))
        encode = PhotoEncoder(framing, Normalization.of(config))
        example = jax.ShapeDtypeStruct((1, framing.size, framing.size, 3), np.float32)
    return Portable(
        config,
        tuple(class_names),
        _load(weights, checkpoint, example),
        example,
        Origin.of(BACKBONES[name], weights, "cls"),
        encode,
        encode.prepare,
        read_json(locate(weights, CONFIG)).get(TRAINED_ON),
        is_imported=True,
    )
