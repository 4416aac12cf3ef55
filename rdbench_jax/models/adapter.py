"""The small network that is trained on a frozen backbone's features, and the two joined."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from rdbench_jax.models.classifier import Backbone

PENALTIES = "penalties"  # the collection in which a network leaves what it adds to the loss


class Adapter(Backbone):
    """z + MLP(z), which starts as the identity. With no units it stays the identity.

    It reads [N, D], or the first of several versions of each example: [N, V, D].
    """

    units: int = 256
    penalty: float = 0.0  # on the mean square of MLP(z), which keeps what other tasks need

    def encode(self, x: jax.Array, train: bool) -> jax.Array:
        z = x[:, 0] if x.ndim == 3 else x
        if not self.units:
            return z
        hidden = nn.relu(nn.Dense(self.units, name="hidden")(z))
        change = nn.Dense(z.shape[1], kernel_init=nn.initializers.zeros, name="change")(hidden)
        if train and self.penalty:
            self.sow(PENALTIES, "size", self.penalty * jnp.mean(change**2))
        return z + change


class Adapted(Backbone):
    """A frozen `encoder`, the standardisation of its features, and then `adapter`."""

    encoder: Any = None
    adapter: Any = None

    def encode(self, x: jax.Array, train: bool) -> jax.Array:
        z = self.encoder(x, False).astype(jnp.float32)
        mean = self.param("mean", nn.initializers.zeros, z.shape[1:])
        scale = self.param("scale", nn.initializers.ones, z.shape[1:])
        return self.adapter((z - mean) / scale, train)
