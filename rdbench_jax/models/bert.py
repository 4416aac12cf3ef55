"""BERT and DistilBERT. Their features are the last states, pooled as the checkpoint says."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.models.bert_sizes import POOLINGS, Sizes, read_pooling, read_sizes
from rdbench_jax.models.classifier import Backbone
from rdbench_jax.models.layers import dropout
from rdbench_jax.models.tokenizer import PADDING

# These models are always loaded. One that wasn't must not pass for a pretrained one.
_UNLOADED = nn.initializers.constant(jnp.nan)

# Each part's name in transformers' BERT and in its DistilBERT.
_TORCH_PARTS = {
    "word": ("word_embeddings", "word_embeddings"),
    "position": ("position_embeddings", "position_embeddings"),
    "segment": ("token_type_embeddings", ""),
    "norm": ("LayerNorm", "LayerNorm"),
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "mix": ("attention.output.dense", "attention.out_lin"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "expand": ("intermediate.dense", "ffn.lin1"),
    "contract": ("output.dense", "ffn.lin2"),
    "output_norm": ("output.LayerNorm", "output_layer_norm"),
}


class _Tokens(NamedTuple):
    states: jax.Array  # float32 [N, T, D]
    real: jax.Array  # bool [N, T], false for padding


class _Part(nn.Module):
    """Has no submodules, as a monitor would average their outputs over padding too."""

    sizes: Sizes
    dropout_rate: float
    axis_name: Any

    def _drop(self, x: jax.Array, train: bool) -> jax.Array:
        return dropout(self, x, self.dropout_rate, self.axis_name) if train else x

    def _weight(self, name: str, *shape: int) -> jax.Array:
        return self.param(name, _UNLOADED, shape, jnp.float32)

    def _norm(self, name: str, x: jax.Array) -> jax.Array:
        x = x - x.mean(axis=-1, keepdims=True)
        x = x * jax.lax.rsqrt((x * x).mean(axis=-1, keepdims=True) + self.sizes.epsilon)
        width = self.sizes.width
        return x * self._weight(f"{name}_scale", width) + self._weight(f"{name}_bias", width)


class _Embeddings(_Part):
    @nn.compact
    def __call__(self, inputs: jax.Array, train: bool) -> _Tokens:
        sizes = self.sizes
        tokens, segments, words = jnp.unstack(inputs.astype(jnp.int32), axis=-1)
        # `take` gives NaN for an id outside the table, where indexing would clamp it.
        x = jnp.take(self._weight("word_table", sizes.vocabulary, sizes.width), tokens, axis=0)
        if sizes.segments:
            table = self._weight("segment_table", sizes.segments, sizes.width)
            x += jnp.take(table, segments, axis=0)
        x += self._weight("position_table", sizes.positions, sizes.width)[: x.shape[1]]
        return _Tokens(self._drop(self._norm("norm", x), train), words != PADDING)


class _Layer(_Part):
    """Products are in `dtype`; the residual stream, the norms and the softmax stay float32."""

    dtype: str
    only_first: bool  # spares most of the last layer's work, where only [CLS] is read after it

    @nn.compact
    def __call__(self, tokens: _Tokens, train: bool) -> _Tokens:
        sizes = self.sizes
        kept = slice(1 if self.only_first else None)
        x = tokens.states[:, kept]
        query, key, value = (
            self._dense(name, source, sizes.width).reshape(*source.shape[:2], sizes.heads, -1)
            for name, source in (("query", x), ("key", tokens.states), ("value", tokens.states))
        )
        scores = jnp.einsum("nqhd,nkhd->nhqk", query, key).astype(jnp.float32)
        scores = jnp.where(
            tokens.real[:, None, None], scores * key.shape[-1] ** -0.5, jnp.finfo(jnp.float32).min
        )
        shares = self._drop(nn.softmax(scores), train).astype(self.dtype)
        attended = jnp.einsum("nhqk,nkhd->nqhd", shares, value)
        mixed = self._dense("mix", attended.reshape(x.shape), sizes.width)
        x += self._drop(mixed, train and sizes.family == "bert")  # DistilBERT drops nothing here.
        x = self._norm("attention_norm", x)
        inner = nn.gelu(self._dense("expand", x, sizes.inner_width), approximate=False)
        x += self._drop(self._dense("contract", inner, sizes.width), train)
        return _Tokens(self._norm("output_norm", x), tokens.real[:, kept])

    def _dense(self, name: str, x: jax.Array, width: int) -> jax.Array:
        kernel = self._weight(f"{name}_kernel", x.shape[-1], width).astype(self.dtype)
        bias = self._weight(f"{name}_bias", width).astype(self.dtype)
        rows = x.reshape(-1, x.shape[-1]).astype(self.dtype)
        return (rows @ kernel + bias).reshape(*x.shape[:-1], width)


class _Mean(nn.Module):
    """[N, D], the mean state of the tokens that aren't padding."""

    def __call__(self, tokens: _Tokens) -> jax.Array:
        return tokens.states.mean(axis=1, where=tokens.real[..., None])


class Bert(Backbone, kw_only=True):
    """Reads int32 [N, T, 3] from `tokenizer.encode`."""

    MODALITIES: ClassVar[tuple[str, ...]] = ("text",)
    # By share of the depth, so that they can be named before the checkpoint is read.
    MONITORED: ClassVar[tuple[str, ...]] = ("early", "middle", "late")
    PRETRAINED: ClassVar[str] = "google-bert/bert-base-uncased"
    UNUSED: ClassVar[tuple[str, ...]] = (
        *("cls.*", "pooler.*", "vocab_*", "classifier.*", "pre_classifier.*", "qa_outputs.*"),
        *("embeddings.position_ids", "embeddings.token_type_ids"),
    )
    FAMILY: ClassVar[str] = "bert"
    FIELDS: ClassVar[Mapping[str, Field]] = {
        "dropout": Field(
            0.0,
            "The share of activations and attention weights that the trained layers drop.",
            ranges.BELOW_ONE,
            read_if=lambda config: config.scale != "frozen",
        ),
        "pooling": Field(
            "",
            "How tokens become features. Empty takes what the checkpoint states, or else cls.",
            ranges.Range(f"empty or one of {', '.join(POOLINGS)}", ("", *POOLINGS).__contains__),
            before="cls",
        ),
    }

    sizes: Sizes
    pooling: str

    @classmethod
    def for_weights(cls, weights: str, **fields: Any) -> Self:
        sizes = read_sizes(weights)
        if sizes.family != cls.FAMILY:
            raise UserError(
                f"{weights} is a {sizes.family}, not a {cls.FAMILY}. Use model={sizes.family}."
            )
        pooling = fields.get("settings", {}).get("pooling") or read_pooling(weights)
        if pooling not in POOLINGS:
            raise unknown("pooling", pooling, POOLINGS)
        return super().for_weights(weights, sizes=sizes, pooling=pooling, **fields)

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("embeddings", *(f"layer{depth}" for depth in range(1, self.sizes.depth + 1)))

    def encode(self, x: jax.Array, train: bool) -> jax.Array:
        if x.ndim != 3 or x.shape[-1] != 3:
            raise UserError(
                f"A text model reads [N, T, 3] from tokenizer.encode, not {list(x.shape)}."
            )
        sizes = self.sizes
        sizes.check_length(x.shape[1])
        shared = sizes, self.settings.get("dropout", 0.0), self.axis_name
        tokens = self.run(_Embeddings(*shared, name="embeddings"), x, train)
        for depth, name in enumerate(self.layer_names[1:]):
            _Mean(name=f"mean{depth}")(tokens)
            for quarters, tap in enumerate(self.MONITORED, start=1):
                if depth == sizes.depth * quarters // 4:
                    _Mean(name=tap)(tokens)
            only_first = self.pooling == "cls" and depth + 1 == sizes.depth
            tokens = self.run(_Layer(*shared, self.dtype, only_first, name=name), tokens, train)
        if self.pooling == "mean":
            return _Mean(name=f"mean{sizes.depth}")(tokens)
        if self.pooling == "max":
            return tokens.states.max(axis=1, where=tokens.real[..., None], initial=-jnp.inf)
        return tokens.states[:, 0]

    @classmethod
    def torch_name(cls, path: tuple[str, ...]) -> str:
        layer, weight = path
        part, _, kind = weight.rpartition("_")
        is_distilled = cls.FAMILY == "distilbert"
        if layer != "embeddings":
            index = int(layer.removeprefix("layer")) - 1
            layer = f"{'transformer' if is_distilled else 'encoder'}.layer.{index}"
        return f"{layer}.{_TORCH_PARTS[part][is_distilled]}.{kind if kind == 'bias' else 'weight'}"

    @classmethod
    def plain_name(cls, stored: str) -> str:
        # A model with a head prefixes the encoder, and BERT's release kept TensorFlow's names.
        name = stored.removeprefix(f"{cls.FAMILY}.")
        return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


class DistilBert(Bert, kw_only=True):
    """BERT without segment embeddings."""

    PRETRAINED: ClassVar[str] = "distilbert/distilbert-base-uncased"
    FAMILY: ClassVar[str] = "distilbert"


BACKBONES = {"bert": Bert, "distilbert": DistilBert}
