"""LfF's perceptron for Colored MNIST: three hidden layers of 100 units."""

from typing import ClassVar

import flax.linen as nn
import jax

from rdbench_jax.models.classifier import Backbone
from rdbench_jax.models.cpu.product import dense_product


class _Hidden(nn.Module):
    dtype: str

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return nn.relu(nn.Dense(100, dtype=self.dtype, dot_general=dense_product, name="dense")(x))


class MLP(Backbone):
    LAYERS: ClassVar[tuple[str, ...]] = ("hidden1", "hidden2", "hidden3")
    MODALITIES: ClassVar[tuple[str, ...]] = ("image", "table")
    MONITORED: ClassVar[tuple[str, ...]] = ("hidden1", "hidden2")

    def encode(self, x: jax.Array, train: bool) -> jax.Array:
        x = x.reshape(x.shape[0], -1)
        for name in self.LAYERS:
            x = self.run(_Hidden(self.dtype, name=name), x, train)
        return x


BACKBONES = {"mlp": MLP}
