"""The names that transformers' checkpoints give to the variables of each kind of ViT."""

import re

import numpy as np

_Names = dict[str, tuple[str, ...]]

_KINDS = ("dinov2", "vit", "siglip")
_LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias"}

# Each part's name in DINOv2, in Google's ViT and in SigLIP. "" means that the kind has none.
_BLOCK: _Names = {
    "attention_norm": ("norm1", "layernorm_before", "layer_norm1"),
    "query": ("attention.attention.query", "attention.attention.query", "self_attn.q_proj"),
    "key": ("attention.attention.key", "attention.attention.key", "self_attn.k_proj"),
    "value": ("attention.attention.value", "attention.attention.value", "self_attn.v_proj"),
    "mix": ("attention.output.dense", "attention.output.dense", "self_attn.out_proj"),
    "attention_gain": ("layer_scale1.lambda1", "", ""),
    "feed_norm": ("norm2", "layernorm_after", "layer_norm2"),
    "expand": ("mlp.fc1", "intermediate.dense", "mlp.fc1"),
    "contract": ("mlp.fc2", "output.dense", "mlp.fc2"),
    "feed_gain": ("layer_scale2.lambda1", "", ""),
}
_EMBEDDINGS: _Names = {
    "kernel": (*["patch_embeddings.projection.weight"] * 2, "patch_embedding.weight"),
    "bias": (*["patch_embeddings.projection.bias"] * 2, "patch_embedding.bias"),
    "positions": ("position_embeddings", "position_embeddings", "position_embedding.weight"),
    "class_token": ("cls_token", "cls_token", ""),
}
_POOLING: _Names = {
    "norm": ("layernorm", "layernorm", "post_layernorm"),
    "probe": ("", "", "head.probe"),
    "packed_kernel": ("", "", "head.attention.in_proj_weight"),
    "packed_bias": ("", "", "head.attention.in_proj_bias"),
    "mix": ("", "", "head.attention.out_proj"),
    "feed_norm": ("", "", "head.layernorm"),
    "expand": ("", "", "head.mlp.fc1"),
    "contract": ("", "", "head.mlp.fc2"),
}
# A `state_dict` of transformers 5 spells some parts otherwise than the published checkpoints.
_RESPELT_ATTENTION = {
    r"\.attention\.q_proj\.": ".attention.attention.query.",
    r"\.attention\.k_proj\.": ".attention.attention.key.",
    r"\.attention\.v_proj\.": ".attention.attention.value.",
    r"\.attention\.o_proj\.": ".attention.output.dense.",
}
_RESPELT = {
    "dinov2": _RESPELT_ATTENTION,
    "vit": {
        **_RESPELT_ATTENTION,
        r"^layers\.": "encoder.layer.",
        r"\.mlp\.fc1\.": ".intermediate.dense.",
        r"\.mlp\.fc2\.": ".output.dense.",
    },
}
# timm's names, as those of Google's ViT in transformers.
_OF_TIMM = {
    r"^cls_token": "embeddings.cls_token",
    r"^pos_embed": "embeddings.position_embeddings",
    r"^patch_embed\.proj": "embeddings.patch_embeddings.projection",
    r"^blocks\.": "encoder.layer.",
    r"\.norm1\.": ".layernorm_before.",
    r"\.norm2\.": ".layernorm_after.",
    r"\.attn\.proj\.": ".attention.output.dense.",
    r"^norm\.": "layernorm.",
    r"^head\.": "classifier.",
}


def from_timm(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """timm keeps the queries, keys and values in one tensor."""
    renamed = {}
    for name, tensor in tensors.items():
        for pattern, replacement in _OF_TIMM.items():
            name = re.sub(pattern, replacement, name)
        parts = ("query", "key", "value") if ".attn.qkv." in name else ("",)
        for part, array in zip(parts, np.split(tensor, len(parts)), strict=True):
            renamed[name.replace("attn.qkv", f"attention.attention.{part}")] = array
    return renamed


def published_name(kind: str, name: str) -> str:
    for pattern, replacement in _RESPELT.get(kind, {}).items():
        name = re.sub(pattern, replacement, name)
    return name


def stored_name(kind: str, path: tuple[str, ...]) -> str:
    layer, part, *leaf = path
    if layer == "embeddings":
        prefix, parts = "embeddings.", _EMBEDDINGS
    elif layer == "pooling":
        prefix, parts = "", _POOLING
    else:
        index = int(layer.removeprefix("layer")) - 1
        prefix, parts = f"encoder.{'layers' if kind == 'siglip' else 'layer'}.{index}.", _BLOCK
    name = prefix + parts[part][_KINDS.index(kind)]
    return f"{name}.{_LEAVES[leaf[0]]}" if leaf else name
