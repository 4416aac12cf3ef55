"""The layers that the backbones share."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from rdbench_jax._core.arrays import AxisName, example_keys
from rdbench_jax.models.cpu.convolution import convolve

_MOMENTUM, _EPSILON = 0.9, 1e-5  # PyTorch's


class Bottleneck(nn.Module):
    """A few saturating units, which leave a fresh head little room to move its threshold."""

    width: int
    gain: float
    axis_name: Any

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = nn.Dense(self.width, use_bias=False, name="dense")(x.astype(jnp.float32))
        # With a scale to learn, the units would shrink back into tanh's linear range.
        norm = nn.BatchNorm(
            momentum=_MOMENTUM,
            use_bias=False,
            use_scale=False,
            axis_name=self.axis_name,
            name="norm",
        )
        x = norm(x, use_running_average=not train)
        # The gradient is that of gain 1: a steep unit's own would reach too few examples.
        gentle = jnp.tanh(x)
        return gentle + jax.lax.stop_gradient(jnp.tanh(self.gain * x) - gentle)


class BatchNorm(nn.Module):
    """`nn.BatchNorm` as one multiply-add, whose gradient takes far fewer passes over the input."""

    axis_name: Any = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        channels = x.shape[-1]
        scale = self.param("scale", nn.initializers.ones, channels, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, channels, jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, channels, jnp.float32)
        running_variance = self.variable("batch_stats", "var", jnp.ones, channels, jnp.float32)
        mean, variance = running_mean.value, running_variance.value
        rows = x.reshape(-1, channels).astype(jnp.promote_types(x.dtype, jnp.float32))
        if train and not self.is_initializing():
            moments = rows.mean(axis=0), (rows * rows).mean(axis=0)
            if self.axis_name is not None:
                moments = jax.lax.pmean(moments, self.axis_name)
            mean, variance = moments[0], jnp.maximum(moments[1] - moments[0] ** 2, 0)
            running_mean.value = _MOMENTUM * running_mean.value + (1 - _MOMENTUM) * mean
            running_variance.value = _MOMENTUM * running_variance.value + (1 - _MOMENTUM) * variance
        factor = scale * jax.lax.rsqrt(variance + _EPSILON)
        return (rows * factor + (bias - mean * factor)).reshape(x.shape).astype(x.dtype)


class ConvNorm(nn.Module):
    """A convolution and batch norm, with PyTorch's padding and its ResNets' initialisation."""

    channels: int
    kernel: int = 3
    stride: int = 1
    relu: bool = True
    axis_name: Any = None
    dtype: str = "float32"

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        kernel = self.param(
            "kernel",
            nn.initializers.variance_scaling(2.0, "fan_out", "normal"),
            (self.kernel, self.kernel, x.shape[-1], self.channels),
        )
        x = convolve(x.astype(self.dtype), kernel.astype(self.dtype), self.stride)
        x = BatchNorm(self.axis_name, name="norm")(x, train)
        return nn.relu(x) if self.relu else x


# Not Flax's "dropout": under that name `nn.Dropout` would run, and draw one mask on every device.
DROPOUT_STREAM = "example_dropout"


def dropout(module: nn.Module, x: jax.Array, rate: float, axis_name: AxisName) -> jax.Array:
    """Zeroes that share of `x` [N, ...], and scales the rest up. Each example has its own key."""
    if not rate:
        return x
    keys = example_keys(module.make_rng(DROPOUT_STREAM), len(x), axis_name)
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, x.shape[1:]))(keys)
    return jnp.where(kept, x / (1 - rate), 0)
