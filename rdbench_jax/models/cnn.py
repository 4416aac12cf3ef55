"""A network of four stride-2 convolutions, small enough to learn faces on a CPU."""

from typing import ClassVar

import jax

from rdbench_jax.models.classifier import Backbone
from rdbench_jax.models.layers import ConvNorm


class SmallCNN(Backbone):
    LAYERS: ClassVar[tuple[str, ...]] = ("block1", "block2", "block3", "block4")
    MONITORED: ClassVar[tuple[str, ...]] = ("block1", "block2", "block3")

    def encode(self, x: jax.Array, train: bool) -> jax.Array:
        for name, channels in zip(self.LAYERS, (16, 32, 64, 128), strict=True):
            block = ConvNorm(
                channels, stride=2, axis_name=self.axis_name, dtype=self.dtype, name=name
            )
            x = self.run(block, x, train)
        return x.mean(axis=(1, 2))


BACKBONES = {"cnn": SmallCNN}
