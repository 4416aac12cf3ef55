"""The sizes and the pooling of a BERT or DistilBERT, from its checkpoint's JSON files."""

import re
from typing import Any, NamedTuple

from rdbench_jax.errors import MissingData, UserError
from rdbench_jax.models.checkpoint import (
    CONFIG,
    POOLING,
    check_assumed,
    locate,
    locate_optional,
    read_json,
)

# Each size's key in a BERT's config and in a DistilBERT's.
_KEYS = {
    "vocabulary": ("vocab_size", "vocab_size"),
    "positions": ("max_position_embeddings", "max_position_embeddings"),
    "width": ("hidden_size", "dim"),
    "inner_width": ("intermediate_size", "hidden_dim"),
    "heads": ("num_attention_heads", "n_heads"),
    "depth": ("num_hidden_layers", "n_layers"),
    "segments": ("type_vocab_size", None),
}
_FAMILIES = ("bert", "distilbert")
# Another value would change the arithmetic, but not the tensors' names or shapes.
_ASSUMED = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
}
POOLINGS = ("cls", "mean", "max")


class Sizes(NamedTuple):
    family: str
    epsilon: float
    vocabulary: int
    positions: int
    width: int
    inner_width: int
    heads: int
    depth: int
    segments: int = 0  # DistilBERT has no table of them

    def check_length(self, length: int) -> None:
        if length > self.positions:
            raise UserError(
                f"Sequences of {length} tokens are longer than this model's table of "
                f"{self.positions} positions. Use at most {self.positions} tokens."
            )


def read_sizes(weights: str) -> Sizes:
    if not weights:
        raise UserError(
            "A text model takes its sizes, tokeniser and weights from a checkpoint. Set "
            "backbone.weights to one, such as google-bert/bert-base-uncased for model=bert."
        )
    path = locate(weights, CONFIG)
    config = read_json(path)
    family = config.get("model_type")
    if family not in _FAMILIES:
        raise UserError(
            f"The model_type in {path} is {family!r}. Choose weights of a 'bert' or 'distilbert'."
        )
    check_assumed(path, config, _ASSUMED)
    sizes = {}
    for size, keys in _KEYS.items():
        if name := keys[_FAMILIES.index(family)]:
            if type(config.get(name)) is not int or config[name] < 1:
                raise UserError(f"{path} needs a positive whole {name}. Download it again.")
            sizes[size] = config[name]
    epsilon = config.get("layer_norm_eps", 1e-12) if family == "bert" else 1e-12
    if sizes["width"] % sizes["heads"] or type(epsilon) is not float:
        raise UserError(
            f"In {path}, the heads must divide the width and layer_norm_eps must be a float. "
            "Download it again."
        )
    return Sizes(family, epsilon, **sizes)


def sizes_config(sizes: Sizes) -> dict[str, Any]:
    """The way back from `read_sizes`."""
    names = {size: keys[_FAMILIES.index(sizes.family)] for size, keys in _KEYS.items()}
    config = {name: getattr(sizes, size) for size, name in names.items() if name}
    return config | {"model_type": sizes.family, "layer_norm_eps": sizes.epsilon}


def read_pooling(weights: str) -> str:
    """The one that a sentence-transformers model states, and "cls" for any other model."""
    remedy = f"Set backbone.pooling to one of {', '.join(POOLINGS)}."
    try:
        path = locate_optional(weights, POOLING)
    except MissingData as error:
        raise MissingData(
            f"The hub couldn't be asked whether {weights} states a pooling in {POOLING}. Run once "
            f"with a network, or name it. {remedy} Most sentence-transformers models use mean, and "
            "other models cls."
        ) from error
    if not path:
        return "cls"
    config = read_json(path)
    # The library writes either "pooling_mode", or switches such as "pooling_mode_mean_tokens".
    switched = [
        re.sub(r"^pooling_mode_|_tokens?$", "", k)
        for k, on in config.items()
        if on and k.startswith("pooling_mode_")
    ]
    stated = config.get("pooling_mode") or switched or "mean"
    pooling = " and ".join(map(str, stated)) if isinstance(stated, list) else stated
    if pooling not in POOLINGS:
        raise UserError(f"{path} asks for pooling by {pooling}, which isn't implemented. {remedy}")
    return pooling
