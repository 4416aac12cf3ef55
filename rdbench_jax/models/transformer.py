"""The parts of a transformer encoder that normalises before each branch, without dropout.

They read tokens [N, T, D] and know nothing of where those came from. Products are in `dtype`; the
residual stream, the norms and the softmax stay float32.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

INITIAL = nn.initializers.normal(0.02)


class Encoder(NamedTuple):
    """An encoder's sizes and arithmetic."""

    width: int
    inner_width: int
    heads: int
    depth: int
    epsilon: float = 1e-6
    tanh_gelu: bool = False  # GELU's approximation, and not the exact function
    scaled: bool = False  # each branch ends in a learned factor for each channel


def norm(encoder: Encoder, name: str) -> nn.Module:
    # The one-pass variance loses digits on the few huge activations of a trained transformer.
    return nn.LayerNorm(encoder.epsilon, dtype=jnp.float32, use_fast_variance=False, name=name)


def dense(width: int, dtype: str, name: str) -> nn.Module:
    return nn.Dense(width, dtype=dtype, kernel_init=INITIAL, name=name)


def attend(query: jax.Array, key: jax.Array, value: jax.Array, heads: int) -> jax.Array:
    """[N, Q, D] for queries [N, Q, D], each of which sees all the keys and values [N, T, D]."""
    shape = query.shape
    query, key, value = (x.reshape(*x.shape[:2], heads, -1) for x in (query, key, value))
    scores = jnp.einsum("nqhd,nkhd->nhqk", query, key, preferred_element_type=jnp.float32)
    shares = nn.softmax(scores * key.shape[-1] ** -0.5).astype(value.dtype)
    return jnp.einsum("nhqk,nkhd->nqhd", shares, value).reshape(shape)


def feed_forward(x: jax.Array, encoder: Encoder, dtype: str) -> jax.Array:
    """A block's second branch. Its layers belong to the module that calls it."""
    x = dense(encoder.inner_width, dtype, "expand")(norm(encoder, "feed_norm")(x))
    return dense(encoder.width, dtype, "contract")(nn.gelu(x, approximate=encoder.tanh_gelu))


class Block(nn.Module):
    encoder: Encoder
    dtype: str

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        encoder, dtype = self.encoder, self.dtype
        normed = norm(encoder, "attention_norm")(x)
        query, key, value = (
            dense(encoder.width, dtype, name)(normed) for name in ("query", "key", "value")
        )
        attended = dense(encoder.width, dtype, "mix")(attend(query, key, value, encoder.heads))
        x += self._scaled("attention_gain", attended)
        return x + self._scaled("feed_gain", feed_forward(x, encoder, dtype))

    def _scaled(self, name: str, x: jax.Array) -> jax.Array:
        if not self.encoder.scaled:
            return x
        return x * self.param(name, nn.initializers.ones, (self.encoder.width,), jnp.float32)
