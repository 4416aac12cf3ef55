"""A network of four stride-2 convolutions, small enough to learn faces on a CPU."""

from typing import ClassVar

import flax.linen as nn
import jax

from rdbench_jax.models.layers import Backbone, ConvNorm


class SmallCNN(Backbone):
    MONITORED: ClassVar[tuple[str, ...]] = ("block1", "block2", "block3")

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for depth, channels in enumerate((16, 32, 64, 128), start=1):
            x = ConvNorm(
                channels, stride=2, axis_name=self.axis_name, dtype=self.dtype, name=f"block{depth}"
            )(x, train)
        return x.mean(axis=(1, 2))
