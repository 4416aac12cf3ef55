"""Dropout whose draws don't depend on the number of devices."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from rdbench_jax._core.arrays import AxisName, example_keys

# Not Flax's "dropout": under that name `nn.Dropout` would run, and draw one mask on every device.
DROPOUT_STREAM = "example_dropout"


def dropout(module: nn.Module, x: jax.Array, rate: float, axis_name: AxisName) -> jax.Array:
    """Zeroes that share of `x` [N, ...], and scales the rest up. Each example has its own key."""
    if not rate:
        return x
    keys = example_keys(module.make_rng(DROPOUT_STREAM), len(x), axis_name)
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, x.shape[1:]))(keys)
    return jnp.where(kept, x / (1 - rate), 0)
