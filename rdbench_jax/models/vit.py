"""Vision transformers: DINOv2, Google's ViT and SigLIP's image tower, without dropout."""

import re
from collections.abc import Collection
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rdbench_jax.errors import UserError
from rdbench_jax.models.classifier import IMAGENET_PIXELS, Backbone, Colour
from rdbench_jax.models.positions import resize_positions
from rdbench_jax.models.preprocessing import read_pixel_statistics
from rdbench_jax.models.transformer import (
    INITIAL,
    Block,
    Encoder,
    attend,
    dense,
    feed_forward,
    norm,
)
from rdbench_jax.models.vit_config import Layout, read_layout
from rdbench_jax.models.vit_names import from_timm, published_name, stored_name

_SMALL = Encoder(width=192, inner_width=768, heads=3, depth=6)
_CENTRED = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)


def _small_layout(side: int) -> Layout:
    """For random weights. The patch grows with the image, as attention costs tokens squared."""
    patch = 4 if side <= 64 else 8 if side <= 128 else 16
    return Layout("vit", _SMALL, patch, side // patch)


def _check_size(height: int, width: int, patch: int) -> None:
    for side in (height, width):
        if side % patch:
            below = side - side % patch
            nearest = " or ".join(str(size) for size in (below, below + patch) if size)
            raise UserError(
                f"This ViT cuts images into patches of {patch} px, which don't fill {height} x "
                f"{width} px. Use a multiple of {patch}, such as {nearest}: for photographs, set "
                "--config.data.image_size."
            )


class _Embeddings(nn.Module):
    """Images to tokens: any class token, and then the patches row by row."""

    layout: Layout
    dtype: str

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        patch, width, places = self.layout.patch, self.layout.encoder.width, self.layout.grid**2
        count, *_, channels = images.shape
        rows, columns = images.shape[1] // patch, images.shape[2] // patch
        patches = images.reshape(count, rows, patch, columns, patch, channels).swapaxes(2, 3)
        patches = patches.reshape(count, rows * columns, -1).astype(self.dtype)
        kernel = self.param("kernel", INITIAL, (patch, patch, channels, width), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (width,), jnp.float32)
        x = patches @ kernel.reshape(-1, width).astype(self.dtype) + bias
        # The tables keep the checkpoint's shapes, so one set of weights serves every image size.
        if self.layout.kind == "siglip":
            table = self.param("positions", INITIAL, (places, width), jnp.float32)
            return x + resize_positions(table, rows, columns)
        table = self.param("positions", INITIAL, (1, 1 + places, width), jnp.float32)[0]
        first = self.param("class_token", INITIAL, (1, 1, width), jnp.float32) + table[0]
        x += resize_positions(table[1:], rows, columns)
        return jnp.concatenate([jnp.broadcast_to(first, (count, 1, width)), x], axis=1)


class _Pooling(nn.Module):
    """The final norm, and tokens to features."""

    layout: Layout
    dtype: str

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = norm(self.layout.encoder, "norm")(x)
        if self.layout.kind == "siglip":
            return self._probe(x)
        if self.layout.kind == "dinov2":
            return jnp.concatenate([x[:, 0], x[:, 1:].mean(axis=1)], axis=-1)
        return x[:, 0]

    def _probe(self, x: jax.Array) -> jax.Array:
        """One learned query attends to the patches."""
        encoder, dtype, width = self.layout.encoder, self.dtype, self.layout.encoder.width
        probe = self.param("probe", INITIAL, (1, 1, width), jnp.float32)
        kernels = self.param("packed_kernel", INITIAL, (width, 3 * width), jnp.float32)
        biases = self.param("packed_bias", nn.initializers.zeros, (3 * width,), jnp.float32)
        sources = jnp.broadcast_to(probe, (x.shape[0], 1, width)), x, x
        query, key, value = (
            source.astype(dtype) @ kernel.astype(dtype) + bias.astype(dtype)
            for source, kernel, bias in zip(
                sources, jnp.split(kernels, 3, axis=1), jnp.split(biases, 3), strict=True
            )
        )
        x = dense(width, dtype, "mix")(attend(query, key, value, encoder.heads))
        x = x[:, 0].astype(jnp.float32)
        return x + feed_forward(x, encoder, dtype)


class _Tap(nn.Module):
    """Gives the monitor a name for the tokens at some depth."""

    def __call__(self, x: jax.Array) -> jax.Array:
        return x


class ViT(Backbone):
    """Reads normalised images [N, H, W, C], whose sides are multiples of the patch."""

    # By share of the depth, so that they can be named before the checkpoint is read.
    MONITORED: ClassVar[tuple[str, ...]] = ("early", "middle", "late")
    PRETRAINED: ClassVar[str] = "facebook/dinov2-small"
    SIZED_BY_WEIGHTS: ClassVar[bool] = True
    UNUSED: ClassVar[tuple[str, ...]] = (
        *("classifier.*", "pooler.*", "embeddings.mask_token", "embeddings.position_ids"),
        *("text_model.*", "logit_scale", "logit_bias"),
    )
    KIND: ClassVar[str] = "vit"

    layout: Layout | None = None  # the checkpoint's, if there is one

    @classmethod
    def for_weights(cls, weights: str, **fields: Any) -> "ViT":
        if not weights:
            return cls(**fields)
        layout = read_layout(weights)
        kind = {"dinov2": Dinov2, "siglip": Siglip}.get(layout.kind, cls)
        return kind(layout=layout, **fields)

    @classmethod
    def pixel_statistics(cls, weights: str) -> tuple[Colour, Colour]:
        if not weights:
            return IMAGENET_PIXELS
        is_dinov2 = read_layout(weights).kind == "dinov2"
        return read_pixel_statistics(weights, IMAGENET_PIXELS if is_dinov2 else _CENTRED)

    @classmethod
    def unpacked(cls, tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return from_timm(tensors) if "pos_embed" in tensors else tensors

    def check_weights(self, weights: str, names: Collection[str]) -> None:
        # The number of heads, for one, shows in no tensor's shape.
        if read_layout(weights) != self.layout:
            raise UserError(
                f"This ViT wasn't built for the kind and sizes of {weights}. Pass the same "
                "weights to build_model and to load_backbone."
            )

    @property
    def layer_names(self) -> tuple[str, ...]:
        depth = (self.layout.encoder if self.layout else _SMALL).depth
        return ("embeddings", *(f"layer{number}" for number in range(1, depth + 1)), "pooling")

    def encode(self, x: jax.Array, train: bool) -> jax.Array:
        if x.ndim != 4 or (self.layout and x.shape[-1] != 3):
            raise UserError(f"A ViT reads images [N, H, W, 3], not {list(x.shape)}.")
        layout = self.layout or _small_layout(max(x.shape[1:3]))
        _check_size(x.shape[1], x.shape[2], layout.patch)
        x = self.run(_Embeddings(layout, self.dtype, name="embeddings"), x, train)
        for depth, name in enumerate(self.layer_names[1:-1]):
            for quarters, tap in enumerate(self.MONITORED, start=1):
                if depth == layout.encoder.depth * quarters // 4:
                    _Tap(name=tap)(x)
            x = self.run(Block(layout.encoder, self.dtype, name=name), x, train)
        return self.run(_Pooling(layout, self.dtype, name="pooling"), x, train)

    @classmethod
    def torch_name(cls, path: tuple[str, ...]) -> str:
        return stored_name(cls.KIND, path)

    @classmethod
    def plain_name(cls, stored: str) -> str:
        # A model with a head or a second tower prefixes the encoder.
        return published_name(cls.KIND, re.sub(r"^(dinov2|vit|vision_model)\.", "", stored))


class Dinov2(ViT):
    KIND: ClassVar[str] = "dinov2"


class Siglip(ViT):
    KIND: ClassVar[str] = "siglip"


BACKBONES = {"vit": ViT}
