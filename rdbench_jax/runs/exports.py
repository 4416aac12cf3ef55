"""The files that a finished model can be written as: whole, or in a form that PyTorch loads."""

import fnmatch
import json
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rdbench_jax._platform.outputs import check_outputs, write_outputs
from rdbench_jax.data.features.examples import FeatureEncoder
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.methods.predictor import Erased, Joins
from rdbench_jax.models import FEATURE_LAYER
from rdbench_jax.models.adapter import Adapted
from rdbench_jax.models.linear import Linear
from rdbench_jax.models.pretrained import torch_tensors
from rdbench_jax.models.resnet import ResNet18, ResNet50
from rdbench_jax.models.vit import Siglip, ViT
from rdbench_jax.runs.model_file import describe_inputs, model_bytes
from rdbench_jax.runs.opening import Opened
from rdbench_jax.runs.portable import Portable

# No prediction reads these, but PyTorch expects them.
_IDLE = {"*.num_batches_tracked": np.int64, "embeddings.mask_token": np.float32}
_FAR = 1000  # standard deviations

_log = logging.getLogger(__name__)


def _for_torch(model: Portable, tensors: Mapping[str, np.ndarray], **metadata: Any) -> bytes:
    from safetensors.numpy import save

    texts = {k: json.dumps(v) for k, v in {"classes": model.class_names, **metadata}.items()}
    return save(dict(tensors), {"format": "pt", **texts})


def _linear_layer(
    weight: np.ndarray, bias: np.ndarray, mean: np.ndarray | float, scale: np.ndarray | float
) -> dict[str, np.ndarray]:
    """The `nn.Linear` of x, given the one of (x - mean) / scale."""
    weight = np.asarray(weight, float) / scale
    layer = {"weight": weight, "bias": bias - (weight * mean).sum(axis=1)}
    return {name: np.ascontiguousarray(array, np.float32) for name, array in layer.items()}


def _linear(model: Portable) -> bytes:
    if not isinstance(model.encode, FeatureEncoder):
        raise UserError(
            "The form linear is for a model that was trained on a features file. Use the form "
            "torch for a ResNet or a ViT, and whole for any model."
        )
    module, variables = model.predictor
    network = module.backbone
    while not isinstance(network, Linear) and hasattr(network, "encoder"):
        network = network.encoder
    if type(network) is not Linear or network.bottleneck:
        raise UserError(
            "This model isn't linear in the features. Train it with model=linear, the default for "
            "a features file, and without --config.backbone.bottleneck."
        )

    def logits(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        outputs: Any = module.apply(variables, x[None])
        return outputs.logits[0], outputs.logits[0]

    # A linear map is its Jacobian, whatever adapter, erasure and second network it is made of.
    mean, scale = model.encode.standardize
    with jax.default_matmul_precision("highest"):
        weight, bias = jax.jit(jax.jacrev(logits, has_aux=True))(np.zeros(len(mean), np.float32))
    if (far := np.abs(mean) > _FAR * scale).any():
        _log.warning(
            f"Note: feature {far.argmax()} lies over {_FAR:,} standard deviations from 0, so this "
            "layer loses precision in float32. Centre that feature before training."
        )
    return _for_torch(model, _linear_layer(np.asarray(weight), np.asarray(bias), mean, scale))


def _head_name(backbone: Any, names: Mapping[str, str]) -> str:
    if isinstance(backbone, Siglip):
        # transformers' `classifier` would load it, and feed it other features than the pooler's.
        return "pooler_classifier"
    if isinstance(backbone, ViT):
        return "classifier"
    return "fc" if names.get("conv1.weight", "conv1.weight") == "conv1.weight" else "classifier.1"


def _torch(model: Portable) -> bytes:
    config, (module, variables) = model.config, model.predictor
    joins, backbone, params = Joins.of(module.backbone), module.backbone, variables["params"]
    own, mean, scale = params.get(FEATURE_LAYER, {}), 0.0, 1.0
    trees = {collection: tree.get(FEATURE_LAYER, {}) for collection, tree in variables.items()}
    if isinstance(backbone, Adapted):
        own, mean, scale = own.get("adapter", {}), own["mean"], own["scale"]
    if isinstance(backbone, Adapted | Erased):
        backbone = backbone.encoder
        trees = {collection: tree.get("encoder", {}) for collection, tree in trees.items()}
    for is_met, remedy in (
        (not joins.linked, f"{config.method} predicts from two networks. Use another method."),
        (
            isinstance(backbone, ResNet18 | ResNet50) or getattr(backbone, "layout", None),
            "only resnet18, resnet50 and a pretrained vit have one. A model of a features file "
            "has the form linear.",
        ),
        (not config.backbone.bottleneck, "train it without --config.backbone.bottleneck."),
        (
            config.scale != "frozen" or not config.adapter.units,
            "at scale=frozen, train it with --config.adapter.units=0.",
        ),
    ):
        if not is_met:
            raise UserError(f"This model has no counterpart in PyTorch: {remedy}")

    weight = np.asarray(params["head"]["kernel"], float).T
    if joins.erased:
        weight = weight - weight @ own["basis"].T @ own["basis"]
    head = _linear_layer(weight, params["head"]["bias"], mean, scale)
    names = {backbone.plain_name(name): name for name in model.origin.tensors}
    tensors = {names.get(k, k): v for k, v in torch_tensors(backbone, trees).items()}
    tensors |= {f"{_head_name(backbone, names)}.{name}": array for name, array in head.items()}
    for pattern, dtype in _IDLE.items():
        idle = (names[plain] for plain in fnmatch.filter(names, pattern))
        tensors |= {name: np.zeros(model.origin.tensors[name], dtype) for name in idle}
    return _for_torch(model, tensors, inputs=describe_inputs(model))


FORMS: dict[str, Callable[[Portable], bytes]] = {
    "whole": model_bytes,
    "linear": _linear,
    "torch": _torch,
}


def export(opened: Opened, path: str | os.PathLike[str], form: str) -> None:
    if form not in FORMS:
        raise unknown("form", form, FORMS)
    file = Path(path).expanduser()
    if file.suffix.lower() in (".onnx", ".pt", ".pth", ".h5", ".keras", ".tflite"):
        raise UserError(f"{file} would hold safetensors, whatever its name says. Rename it.")
    check_outputs([file], opened.files)
    write_outputs({file: FORMS[form](opened.model)})
