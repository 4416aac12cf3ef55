"""Residual networks."""

import functools
from typing import Any, ClassVar

import flax.linen as nn
import jax

from rdbench_jax.models.convolution import max_pool
from rdbench_jax.models.layers import Backbone, ConvNorm


class _Stage(nn.Module):
    """Basic blocks of one width. The first one strides."""

    channels: int
    num_blocks: int
    stride: int
    axis_name: Any
    dtype: str

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        conv = functools.partial(
            ConvNorm, self.channels, axis_name=self.axis_name, dtype=self.dtype
        )
        for index in range(1, self.num_blocks + 1):
            stride = self.stride if index == 1 else 1
            y = conv(stride=stride, name=f"block{index}a")(x, train)
            y = conv(relu=False, name=f"block{index}b")(y, train)
            if stride != 1 or x.shape[-1] != self.channels:
                x = conv(kernel=1, stride=stride, relu=False, name="shortcut")(x, train)
            x = nn.relu(x + y)
        return x


class ResNet18(Backbone):
    MONITORED: ClassVar[tuple[str, ...]] = ("stage1", "stage2", "stage3")

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        shared = {"axis_name": self.axis_name, "dtype": self.dtype}
        x = ConvNorm(64, kernel=7, stride=2, name="stem", **shared)(x, train)
        x = max_pool(x)
        for depth, channels in enumerate((64, 128, 256, 512), start=1):
            x = _Stage(channels, 2, min(depth, 2), name=f"stage{depth}", **shared)(x, train)
        return x.mean(axis=(1, 2))


class ResNet20(Backbone):
    """For 32 px images. Where the width changes, the shortcut is a 1 x 1 convolution."""

    MONITORED: ClassVar[tuple[str, ...]] = ("stage1", "stage2")

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        shared = {"axis_name": self.axis_name, "dtype": self.dtype}
        x = ConvNorm(16, name="stem", **shared)(x, train)
        for depth, channels in enumerate((16, 32, 64), start=1):
            x = _Stage(channels, 3, min(depth, 2), name=f"stage{depth}", **shared)(x, train)
        return x.mean(axis=(1, 2))
