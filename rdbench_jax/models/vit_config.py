"""What a vision transformer's checkpoint says in its config: its kind and its sizes."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rdbench_jax.errors import UserError
from rdbench_jax.models.checkpoint import (
    CONFIG,
    check_assumed,
    locate,
    positive,
    read_json,
)
from rdbench_jax.models.transformer import Encoder

_KINDS = {"dinov2": "dinov2", "vit": "vit", "siglip": "siglip", "siglip_vision_model": "siglip"}
# A config may leave out what is at transformers' default, and SigLIP's does.
_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "mlp_ratio": 4,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "image_size": 224,
    "patch_size": 16,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-6,
}
_OWN_DEFAULTS: dict[str, dict[str, Any]] = {
    "dinov2": {"patch_size": 14},
    "vit": {"layer_norm_eps": 1e-12},
    "siglip": {"hidden_act": "gelu_pytorch_tanh"},
}
_TEXT_DEFAULTS = {"vocab_size": 32000, "max_position_embeddings": 64}
_ASSUMED = {
    "num_channels": 3,
    "qkv_bias": True,
    "use_swiglu_ffn": False,
    "num_register_tokens": 0,
    "vision_use_head": True,
}
_TANH_GELUS = ("gelu_pytorch_tanh", "gelu_new")
_OF_TIMM = re.compile(r"(?:vit|deit)_(tiny|small|base|large)_patch(\d+)_(\d+)")
_TIMM_SIZES = {"tiny": (192, 12), "small": (384, 12), "base": (768, 12), "large": (1024, 24)}


class Layout(NamedTuple):
    kind: str  # "dinov2", "vit" or "siglip"
    encoder: Encoder
    patch: int  # pixels along a patch's side
    grid: int  # patches along a side of the table of positions


class TextLayout(NamedTuple):
    """That of SigLIP's text tower."""

    encoder: Encoder
    vocabulary: int
    length: int  # tokens in every text
    projection: int  # the width of an embedding


def read_layout(weights: str) -> Layout:
    path = locate(weights, CONFIG)
    config = read_json(path)
    if named := _OF_TIMM.fullmatch(str(config.get("architecture"))):
        check_assumed(path, config, {"global_pool": "token"})
        (width, depth), patch = _TIMM_SIZES[named[1]], int(named[2])
        encoder = Encoder(width, 4 * width, width // 64, depth)
        return Layout("vit", encoder, patch, int(named[3]) // patch)
    model_type = config.get("model_type")
    if not (kind := _KINDS.get(str(model_type))):
        raise UserError(
            f"The model_type in {path} is {model_type!r}, which model=vit doesn't implement. "
            "Choose transformers' weights of a 'dinov2' without registers, a 'vit' or a 'siglip', "
            "or timm's of a plain ViT."
        )
    if model_type == "siglip":
        config = _tower(path, config, "vision_config")
    check_assumed(path, config, _ASSUMED)
    config = _DEFAULTS | _OWN_DEFAULTS[kind] | config
    patch, side = _whole(path, config, "patch_size"), _whole(path, config, "image_size")
    if side < patch:
        raise UserError(f"In {path}, image_size must hold a patch. Download it again.")
    return Layout(kind, _encoder(path, config, kind), patch, side // patch)


def read_text_layout(weights: str) -> TextLayout:
    path = locate(weights, CONFIG)
    config = read_json(path)
    if (model_type := config.get("model_type")) != "siglip":
        raise UserError(
            f"The model_type in {path} is {model_type!r}, which can't compare images with words. "
            "Choose transformers' weights of a 'siglip' with both towers."
        )
    config = (
        _DEFAULTS | _OWN_DEFAULTS["siglip"] | _TEXT_DEFAULTS | _tower(path, config, "text_config")
    )
    config["projection_size"] = config.get("projection_size") or config["hidden_size"]
    sizes = ("vocab_size", "max_position_embeddings", "projection_size")
    return TextLayout(_encoder(path, config, "siglip"), *(_whole(path, config, s) for s in sizes))


def _tower(path: Path, config: Mapping[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(tower := config.get(key) or {}, dict):
        raise UserError(f"The {key} in {path} isn't a JSON object. Download it again.")
    return tower


def _encoder(path: Path, config: Mapping[str, Any], kind: str) -> Encoder:
    if config["hidden_act"] not in _TANH_GELUS:
        check_assumed(path, config, {"hidden_act": "gelu"})
    whole = functools.partial(_whole, path, config)
    width, heads = whole("hidden_size"), whole("num_attention_heads")
    if width % heads:
        raise UserError(f"In {path}, the heads must divide hidden_size. Download it again.")
    is_dinov2 = kind == "dinov2"
    return Encoder(
        width,
        int(width * positive(path, config, "mlp_ratio"))
        if is_dinov2
        else whole("intermediate_size"),
        heads,
        whole("num_hidden_layers"),
        positive(path, config, "layer_norm_eps"),
        tanh_gelu=config["hidden_act"] in _TANH_GELUS,
        scaled=is_dinov2,
    )


def _whole(path: Path, config: Mapping[str, Any], key: str) -> int:
    value = config[key]
    is_side = key in ("image_size", "patch_size")
    if is_side and isinstance(value, list) and len(value) == 2:
        if value[0] != value[1]:
            raise UserError(
                f"{path} has {key}={value}, and only squares are implemented. Choose other weights."
            )
        value = value[0]
    if type(value) is not int or value < 1:
        raise UserError(f"{path} needs a positive whole {key}. Download it again.")
    return value
