"""What a vision transformer's checkpoint says in its JSON files: its layout and its pixels."""

import functools
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rdbench_jax.errors import UserError
from rdbench_jax.models.checkpoint import (
    CONFIG,
    PREPROCESSOR,
    check_assumed,
    locate,
    locate_optional,
    read_json,
)
from rdbench_jax.models.classifier import IMAGENET_PIXELS, Colour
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
_CENTRED = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)

_log = logging.getLogger(__name__)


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
    model_type = config.get("model_type")
    if not (kind := _KINDS.get(str(model_type))):
        raise UserError(
            f"The model_type in {path} is {model_type!r}, which model=vit doesn't implement. "
            "Choose transformers' weights of a 'dinov2' without registers, a 'vit' or a 'siglip'."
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
        int(width * _positive(path, config, "mlp_ratio"))
        if is_dinov2
        else whole("intermediate_size"),
        heads,
        whole("num_hidden_layers"),
        _positive(path, config, "layer_norm_eps"),
        tanh_gelu=config["hidden_act"] in _TANH_GELUS,
        scaled=is_dinov2,
    )


def read_pixel_statistics(weights: str) -> tuple[Colour, Colour]:
    """The mean and standard deviation of RGB, from 0 to 1, that the checkpoint expects."""
    kind = read_layout(weights).kind
    mean, std = IMAGENET_PIXELS if kind == "dinov2" else _CENTRED
    if not (path := locate_optional(weights, PREPROCESSOR)):
        _note_once(
            f"Note: {weights} has no {PREPROCESSOR}, so images get the usual normalisation of a "
            f"{kind}: mean {mean} and standard deviation {std}."
        )
        return mean, std
    config = {"image_mean": mean, "image_std": std, "rescale_factor": 1 / 255} | read_json(path)
    if not config.get("do_normalize", True):
        config |= {"image_mean": 0, "image_std": 1}
    # The file's statistics are of bytes times this factor.
    factor = _positive(path, config, "rescale_factor") if config.get("do_rescale", True) else 1
    mean, std = (_colour(path, config, key, 255 * factor) for key in ("image_mean", "image_std"))
    if min(std) <= 0:
        raise UserError(f"{path} needs a positive image_std. Download it again.")
    return mean, std


@functools.cache
def _note_once(note: str) -> None:
    _log.warning(note)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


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


def _positive(path: Path, config: Mapping[str, Any], key: str) -> float:
    if not (_is_number(config[key]) and config[key] > 0):
        raise UserError(f"{path} needs a positive number as {key}. Download it again.")
    return float(config[key])


def _colour(path: Path, config: Mapping[str, Any], key: str, white: float) -> Colour:
    values = config[key] if isinstance(config[key], list | tuple) else [config[key]] * 3
    if len(values) != 3 or not all(map(_is_number, values)):
        raise UserError(f"{path} needs three numbers as {key}. Download it again.")
    red, green, blue = (value / white for value in values)
    return red, green, blue
