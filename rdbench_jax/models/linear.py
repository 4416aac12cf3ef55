"""For features that another model made: a backbone that keeps the whole classifier linear."""

import functools
from collections.abc import Mapping
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax.models.adapter import PENALTIES
from rdbench_jax.models.classifier import Backbone


class Linear(Backbone):
    """z + z A B, which starts as the identity. It gives a regulariser such as BFR room to act."""

    MODALITIES: ClassVar[tuple[str, ...]] = ("table",)
    FIELDS: ClassVar[Mapping[str, Field]] = {
        "rank": Field(
            64,
            "The rank of the linear change to the features. With 0 only a head is trained.",
            ranges.between(0, 2**14),
        ),
        "penalty": Field(
            30.0,
            "The weight of the mean square of that change.",
            ranges.NOT_NEGATIVE,
            read_if=lambda config: config.backbone.rank != 0,
        ),
    }

    def encode(self, x: jax.Array, train: bool) -> jax.Array:
        if not (rank := self.settings["rank"]):
            return x
        dense = functools.partial(nn.Dense, use_bias=False, dtype=self.dtype)
        hidden = dense(rank, name="hidden")(x)
        change = dense(x.shape[-1], kernel_init=nn.initializers.zeros, name="change")(hidden)
        if train and (penalty := self.settings["penalty"]):
            self.sow(PENALTIES, "size", penalty * jnp.mean(change**2, dtype=jnp.float32))
        return x + change


BACKBONES = {"linear": Linear}
