"""The files that a finished model can be written as: whole, or for PyTorch or ONNX Runtime."""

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
from rdbench_jax.models.bert import Bert
from rdbench_jax.models.linear import Linear
from rdbench_jax.models.pretrained import torch_tensors
from rdbench_jax.models.vit import Siglip, ViT
from rdbench_jax.runs.for_onnx import onnx_files
from rdbench_jax.runs.for_transformers import (
    ITS_FILES,
    folded,
    is_export,
    linear_layer,
    obstacle,
    transformers_files,
)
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
    return _for_torch(model, linear_layer(np.asarray(weight), np.asarray(bias), mean, scale))


def _head_name(backbone: Any, names: Mapping[str, str]) -> str:
    if isinstance(backbone, Siglip):
        # transformers' `classifier` would load it, and feed it other features than the pooler's.
        return "pooler_classifier"
    if isinstance(backbone, ViT):
        return "classifier"
    return "fc" if names.get("conv1.weight", "conv1.weight") == "conv1.weight" else "classifier.1"


def _torch(model: Portable) -> bytes:
    if why := obstacle(model.config, model.predictor.model.backbone):
        raise UserError(f"This model has no counterpart in PyTorch: {why}")
    backbone, trees, head = folded(model)
    if isinstance(backbone, Bert) or "pos_embed" in model.origin.tensors:
        raise UserError("The form torch is for a ResNet or transformers' ViTs. Use transformers.")
    names = {backbone.plain_name(name): name for name in model.origin.tensors}
    tensors = {names.get(k, k): v for k, v in torch_tensors(backbone, trees).items()}
    tensors |= {f"{_head_name(backbone, names)}.{name}": array for name, array in head.items()}
    for pattern, dtype in _IDLE.items():
        idle = (names[plain] for plain in fnmatch.filter(names, pattern))
        tensors |= {name: np.zeros(model.origin.tensors[name], dtype) for name in idle}
    return _for_torch(model, tensors, inputs=describe_inputs(model))


_FILES: dict[str, Callable[[Portable], bytes]] = {
    "whole": model_bytes,
    "linear": _linear,
    "torch": _torch,
}
_FOLDERS: dict[str, Callable[[Portable], dict[str, bytes]]] = {
    "transformers": transformers_files,
    "onnx": onnx_files,
}
FORMS = (*_FILES, *_FOLDERS)


def export(opened: Opened, path: str | os.PathLike[str], form: str) -> None:
    if form not in FORMS:
        raise unknown("form", form, FORMS)
    out, model = Path(path).expanduser(), opened.model
    if model.is_imported:
        raise UserError("Only the model of a run can be exported, and this one is no run's.")
    if form in _FILES:
        if out.suffix.lower() in (".onnx", ".pt", ".pth", ".h5", ".keras", ".tflite"):
            raise UserError(f"{out} would hold safetensors, whatever its name says. Rename it.")
        check_outputs([out], opened.files)
        write_outputs({out: _FILES[form](model)})
        return
    # Files of another model would be overwritten, or loaded in place of this one's.
    if out.exists() and not (out.is_dir() and (is_export(out) or not any(out.iterdir()))):
        raise UserError(f"{out} exists, and is no earlier export. Name a new folder.")
    check_outputs([out / name for name in ITS_FILES], opened.files)
    files = {out / name: content for name, content in _FOLDERS[form](model).items()}
    write_outputs(files)
    for stale in {out / name for name in ITS_FILES} - files.keys():
        stale.unlink(missing_ok=True)
