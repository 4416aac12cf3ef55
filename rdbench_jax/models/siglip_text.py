"""SigLIP's text tower (https://arxiv.org/abs/2303.15343), whose image tower is in vit.py."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from rdbench_jax.errors import UserError
from rdbench_jax.models.checkpoint import TOKENIZER, TOKENIZER_CONFIG, locate, read_json
from rdbench_jax.models.classifier import Backbone
from rdbench_jax.models.tokenizer import read_tokenizer
from rdbench_jax.models.transformer import INITIAL, Block, dense, norm
from rdbench_jax.models.vit_config import TextLayout, read_text_layout
from rdbench_jax.models.vit_names import stored_name

_NAMES = {
    ("tokens",): "embeddings.token_embedding.weight",
    ("positions",): "embeddings.position_embedding.weight",
    ("norm", "scale"): "final_layer_norm.weight",
    ("norm", "bias"): "final_layer_norm.bias",
    ("projection", "kernel"): "head.weight",
    ("projection", "bias"): "head.bias",
}


class SiglipText(Backbone):
    """Reads `tokenize`'s ids [N, T]. It was trained without a mask, so padding is read too."""

    MODALITIES: ClassVar[tuple[str, ...]] = ("text",)
    PRETRAINED: ClassVar[str] = "google/siglip-base-patch16-224"
    UNUSED: ClassVar[tuple[str, ...]] = ("vision_model.*", "logit_*", "*.position_ids")

    layout: TextLayout | None = None

    @classmethod
    def for_weights(cls, weights: str, **fields: Any) -> "SiglipText":
        return cls(layout=read_text_layout(weights), **fields)

    def encode(self, x: jax.Array, train: bool) -> jax.Array:
        assert self.layout is not None
        encoder, vocabulary, length, projection = self.layout
        tokens = self.param("tokens", INITIAL, (vocabulary, encoder.width), jnp.float32)
        positions = self.param("positions", INITIAL, (length, encoder.width), jnp.float32)
        x = jnp.take(tokens, x, axis=0) + positions
        for number in range(1, encoder.depth + 1):
            x = Block(encoder, self.dtype, name=f"layer{number}")(x, train)
        return dense(projection, self.dtype, "projection")(norm(encoder, "norm")(x[:, -1]))

    @classmethod
    def torch_name(cls, path: tuple[str, ...]) -> str:
        return f"text_model.{_NAMES.get(path) or stored_name('siglip', path)}"


def tokenize(weights: str, texts: Sequence[str]) -> np.ndarray:
    """int32 [N, T]: each text, cut or padded to the tower's length."""
    layout, tokenizer = read_text_layout(weights), read_tokenizer(weights)
    settings = read_json(locate(weights, TOKENIZER_CONFIG))
    # The tower reads the last position, so the padding decides what a text means to it.
    padding = settings.get("pad_token")
    padding = padding.get("content") if isinstance(padding, dict) else padding
    pad_id = tokenizer.token_to_id(str(padding))
    if pad_id is None or tokenizer.get_vocab_size() > layout.vocabulary:
        raise UserError(
            f"The {TOKENIZER} of {weights} isn't this model's, which has at most "
            f"{layout.vocabulary} tokens and the pad_token of {TOKENIZER_CONFIG}. Take both files "
            "from the same checkpoint."
        )
    if settings.get("do_lower_case"):
        texts = [text.lower() for text in texts]
    tokenizer.enable_padding(length=layout.length, pad_id=pad_id, pad_token=padding)
    tokenizer.enable_truncation(layout.length)
    tokenizer.encode_special_tokens = True
    return np.array([encoding.ids for encoding in tokenizer.encode_batch(list(texts))], np.int32)
