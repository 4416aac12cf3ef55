"""LfF's perceptron for Colored MNIST: three hidden layers of 100 units."""

from typing import ClassVar

import flax.linen as nn
import jax

from rdbench_jax.models.layers import Backbone
from rdbench_jax.models.product import dense_product


class _Hidden(nn.Module):
    dtype: str

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.relu(nn.Dense(100, dtype=self.dtype, dot_general=dense_product, name="dense")(x))


class MLP(Backbone):
    MONITORED: ClassVar[tuple[str, ...]] = ("hidden1", "hidden2")
    MODALITIES: ClassVar[tuple[str, ...]] = ("image", "table")

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = x.reshape(len(x), -1)
        for depth in (1, 2, 3):
            x = _Hidden(self.dtype, name=f"hidden{depth}")(x)
        return x
