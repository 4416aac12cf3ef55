"""A trained model as the folder that transformers' `save_pretrained` would write."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import __version__
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.text.texts import TextEncoder
from rdbench_jax.errors import UserError
from rdbench_jax.methods.predictor import Erased, Joins
from rdbench_jax.models import FEATURE_LAYER
from rdbench_jax.models.adapter import Adapted
from rdbench_jax.models.bert import Bert
from rdbench_jax.models.bert_sizes import sizes_config
from rdbench_jax.models.checkpoint import (
    CONFIG,
    PREPROCESSOR,
    TENSORS,
    TOKENIZER,
    TOKENIZER_CONFIG,
    read_json,
)
from rdbench_jax.models.classifier import Backbone
from rdbench_jax.models.positions import resize_positions
from rdbench_jax.models.preprocessing import FILTERS
from rdbench_jax.models.pretrained import torch_tensors
from rdbench_jax.models.resnet import ImageNetResNet
from rdbench_jax.models.tokenizer import read_tokenizer
from rdbench_jax.models.vit import Siglip
from rdbench_jax.runs.imported import POOLERS, TRAINED_ON
from rdbench_jax.runs.portable import Portable
from rdbench_jax.runs.run import Run

ONNX = "model.onnx"
ITS_FILES = (CONFIG, TENSORS, ONNX, PREPROCESSOR, TOKENIZER, TOKENIZER_CONFIG)

_MARK = "rdbench_jax_version"
_ARCHITECTURES = {
    "resnet": "ResNetForImageClassification",
    "vit": "ViTForImageClassification",
    "dinov2": "Dinov2ForImageClassification",
    "bert": "BertForSequenceClassification",
    "distilbert": "DistilBertForSequenceClassification",
}
_GENTLE = 2**-10  # Scaled by this, logits lie where tanh is the identity.

Tensors = dict[str, np.ndarray]

_log = logging.getLogger(__name__)


class Folded(NamedTuple):
    """A model as a plain backbone and one linear layer."""

    backbone: Any
    variables: Mapping[str, Any]  # the backbone's
    head: Tensors  # with any standardisation and erasure in it


def linear_layer(
    weight: np.ndarray, bias: np.ndarray, mean: np.ndarray | float, scale: np.ndarray | float
) -> dict[str, np.ndarray]:
    """The `nn.Linear` of x, given the one of (x - mean) / scale."""
    weight = np.asarray(weight, float) / scale
    layer = {"weight": weight, "bias": bias - (weight * mean).sum(axis=1)}
    return {name: np.ascontiguousarray(array, np.float32) for name, array in layer.items()}


def _plain(backbone: Any) -> Any:
    while hasattr(backbone, "encoder"):
        backbone = backbone.encoder
    return backbone


def obstacle(config: ConfigDict, backbone: Backbone, is_linked: bool = False) -> str:
    """Why the model isn't a known backbone and one linear layer, if it isn't."""
    if is_linked or Joins.of(backbone).linked:
        return f"{config.method} predicts from two networks. Use another method."
    plain = _plain(backbone)
    if not (isinstance(plain, ImageNetResNet | Bert) or getattr(plain, "layout", None)):
        return "only the pretrained kinds of backbone have one. A features file's has form=linear."
    if config.backbone.bottleneck:
        return "train it without --config.backbone.bottleneck."
    if config.scale == "frozen" and config.adapter.units:
        return "at scale=frozen, train it with --config.adapter.units=0."
    return ""


def _obstacle_of_class(backbone: Backbone) -> str:
    if isinstance(backbone, Siglip):
        return "its SigLIP classifier pools otherwise. Use another backbone."
    if isinstance(backbone, Bert) and backbone.pooling != "cls":
        return "its classifiers read [CLS]. Train with --config.backbone.pooling=cls."
    return ""


def obstacle_of_run(run: Run) -> str:
    """Why a run on photographs or text will have no form for transformers, if it won't."""
    networks = run.networks
    backbone = (networks.backbone or networks).model.backbone
    why = obstacle(run.config, backbone, networks.last.linked) or _obstacle_of_class(backbone)
    return "" if run.raw_dataset.modality == "table" else why


def folded(model: Portable) -> Folded:
    """Of a model without an `obstacle`."""
    module, variables = model.predictor
    backbone, params = module.backbone, variables["params"]
    own, mean, scale = params.get(FEATURE_LAYER, {}), 0.0, 1.0
    trees = {collection: tree.get(FEATURE_LAYER, {}) for collection, tree in variables.items()}
    if isinstance(backbone, Adapted):
        own, mean, scale = own.get("adapter", {}), own["mean"], own["scale"]
    if isinstance(backbone, Adapted | Erased):
        trees = {collection: tree.get("encoder", {}) for collection, tree in trees.items()}
    weight = np.asarray(params["head"]["kernel"], float).T
    if Joins.of(backbone).erased:
        weight = weight - weight @ own["basis"].T @ own["basis"]
    head = linear_layer(weight, params["head"]["bias"], mean, scale)
    return Folded(_plain(backbone), trees, head)


def _architecture(model: Portable) -> dict[str, Any]:
    """The backbone's entries in config.json, if transformers has its kind."""
    backbone = _plain(model.predictor.model.backbone)
    if isinstance(backbone, Bert):
        return sizes_config(backbone.sizes)
    if isinstance(backbone, ImageNetResNet):
        return {
            "model_type": "resnet",
            "depths": backbone.BLOCKS,
            "layer_type": "bottleneck" if backbone.BOTTLENECK else "basic",
            "hidden_sizes": [(256 if backbone.BOTTLENECK else 64) * 2**n for n in range(4)],
        }
    if not (layout := getattr(backbone, "layout", None)) or isinstance(backbone, Siglip):
        return {}
    encoder = layout.encoder
    return {
        "model_type": layout.kind,
        "hidden_size": encoder.width,
        "intermediate_size": encoder.inner_width,
        "mlp_ratio": encoder.inner_width // encoder.width,
        "num_attention_heads": encoder.heads,
        "num_hidden_layers": encoder.depth,
        "layer_norm_eps": encoder.epsilon,
        "hidden_act": "gelu_pytorch_tanh" if encoder.tanh_gelu else "gelu",
        "patch_size": layout.patch,
        "image_size": model.example.shape[1],
    }


def _image_processor(encoder: PhotoEncoder) -> dict[str, Any]:
    size, crop, _, _, squash, resample = encoder.framing
    if not resample and not (squash and crop == 1):
        _log.warning(
            "Note: this model's photographs were cropped before they were resized, and the "
            "exported processor does the reverse. Its probabilities will differ a little from ours."
        )
    outer = round(size / crop)
    return {
        "image_processor_type": "BitImageProcessor",
        "size": {"height": outer, "width": outer} if squash else {"shortest_edge": outer},
        "resample": {name: number for number, name in FILTERS.items()}[resample or "bilinear"],
        "crop_size": {"height": size, "width": size},
        "rescale_factor": 1 / 255,
        "image_mean": encoder.prepare.mean,
        "image_std": encoder.prepare.std,
        **{f"do_{step}": True for step in ("resize", "center_crop", "rescale", "normalize")},
    }


def text_inputs(model: Portable) -> list[str]:
    """transformers' names for what the model reads. Only BERT tells the texts of a pair apart."""
    assert isinstance(model.encode, TextEncoder)
    has_segments = model.encode.pairs and _architecture(model).get("type_vocab_size")
    return ["input_ids", "attention_mask", *["token_type_ids"] * bool(has_segments)]


def companions(model: Portable, **entries: Any) -> dict[str, bytes]:
    """The config, with these further entries, and the image processor or the tokeniser."""
    config: dict[str, Any] = (
        _architecture(model) | entries | {_MARK: __version__, TRAINED_ON: model.trained_on}
    )
    config["id2label"] = dict(enumerate(model.class_names))
    config["label2id"] = {name: index for index, name in enumerate(model.class_names)}
    if kind := config.get("model_type"):
        config["architectures"] = [_ARCHITECTURES[str(kind)]]
    files: dict[str, Any] = {CONFIG: config}
    if isinstance(model.encode, PhotoEncoder):
        files[PREPROCESSOR] = _image_processor(model.encode)
    elif isinstance(model.encode, TextEncoder):
        with model.origin.unpacked() as weights:
            tokenizer = json.loads(read_tokenizer(weights).to_str())
        files[TOKENIZER] = tokenizer | {"padding": None, "truncation": None}
        files[TOKENIZER_CONFIG] = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "do_lower_case": (tokenizer["normalizer"] or {}).get("lowercase", False),
            "model_max_length": model.encode.length,
            "model_input_names": text_inputs(model),
            "split_special_tokens": True,
            **{f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep")},
        }
    return {name: json.dumps(content, indent=1).encode() for name, content in files.items()}


def is_export(folder: Path) -> bool:
    """transformers copies our mark into what it saves, but adds its own."""
    config = read_json(folder / CONFIG) if (folder / CONFIG).is_file() else {}
    return _MARK in config and "transformers_version" not in config


def _through_pooler(family: str, head: Tensors) -> Tensors:
    """The two layers of a text classifier, which together compute our one."""
    weight, bias = (head[part] - head[part].mean(axis=0) for part in ("weight", "bias"))
    (count, width), same = weight.shape, np.eye(len(weight))
    # x = tanh(e x) / e for a small e, and x = relu(x) - relu(-x).
    spread = same * _GENTLE if family == "bert" else np.vstack([same, -same])
    if len(spread) > width:
        raise UserError(f"{count:,} classes don't fit through this model's pooler. Use form=onnx.")
    spread = np.pad(spread, ((0, width - len(spread)), (0, 0)))
    pooler, gather = POOLERS[family][0], spread.T / spread.max() ** 2
    layers = {f"{pooler}.weight": spread @ weight, f"{pooler}.bias": spread @ bias}
    return layers | {"classifier.weight": gather, "classifier.bias": np.zeros(count)}


def transformers_files(model: Portable) -> dict[str, bytes]:
    from safetensors.numpy import save

    whole = model.predictor.model.backbone
    if why := obstacle(model.config, whole) or _obstacle_of_class(_plain(whole)):
        raise UserError(f"This model has the form onnx, but none for transformers: {why}")
    backbone, variables, head = folded(model)
    kind, tensors = _architecture(model)["model_type"], torch_tensors(backbone, variables)
    last = {f"classifier{'.1' if kind == 'resnet' else ''}.{k}": v for k, v in head.items()}
    if kind == "resnet":
        tensors = {backbone.transformers_name(name): array for name, array in tensors.items()}
    elif kind in POOLERS:
        last = _through_pooler(kind, head)
    else:  # The table of positions is fitted to the size of the images, once and for all.
        (table,), side = tensors["embeddings.position_embeddings"], model.example.shape[1]
        resized = resize_positions(table[1:], *[side // backbone.layout.patch] * 2)
        tensors["embeddings.position_embeddings"] = np.vstack([table[:1], resized])[None]
        if kind == "dinov2":
            tensors["embeddings.mask_token"] = np.zeros_like(table[:1])
    tensors = {f"{kind}.{name}": array for name, array in tensors.items()} | last
    stored: Tensors = {
        name: np.ascontiguousarray(array, np.float32) for name, array in tensors.items()
    }
    # Without its counts of batches, transformers reports a ResNet's weights as missing.
    norms = [name.removesuffix("running_mean") for name in stored if name.endswith("running_mean")]
    stored |= {f"{norm}num_batches_tracked": np.zeros((), np.int64) for norm in norms}
    return companions(model) | {TENSORS: save(stored, {"format": "pt"})}
