"""What the backbones share."""

from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from rdbench_jax.models.cpu.convolution import convolve

_MOMENTUM, _EPSILON = 0.9, 1e-5  # PyTorch's

BOTTLENECK_LAYER = "bottleneck"


class Backbone(nn.Module):
    """Maps inputs to features [N, D]. Parameters and statistics are float32 whatever `dtype` is."""

    LAYERS: ClassVar[tuple[str, ...]] = ()  # the submodules that `frozen` counts, in order
    MODALITIES: ClassVar[tuple[str, ...]] = ("image",)
    MONITORED: ClassVar[tuple[str, ...]] = ()
    PRETRAINED: ClassVar[str] = ""  # its usual weights, or "" if it can't load any
    UNUSED: ClassVar[tuple[str, ...]] = ()  # patterns of the heads and buffers in checkpoints

    axis_name: Any = None
    dtype: str = "float32"
    frozen: int = 0
    bottleneck: int = 0
    bottleneck_gain: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        features = self._encode(x, train)
        if not self.bottleneck:
            return features
        sizes = self.bottleneck, self.bottleneck_gain
        return _Bottleneck(*sizes, self.axis_name, name=BOTTLENECK_LAYER)(features, train)

    def _encode(self, x: jax.Array, train: bool) -> jax.Array:
        raise NotImplementedError

    @classmethod
    def for_weights(cls, weights: str, **fields: Any) -> Self:
        """A backbone of the sizes that `weights` needs."""
        return cls(**fields)

    @classmethod
    def torch_name(cls, path: tuple[str, ...]) -> str:
        """PyTorch's name for the variable at `path`. A backbone with `PRETRAINED` defines it."""
        raise NotImplementedError

    @classmethod
    def plain_name(cls, stored: str) -> str:
        """A tensor's name in a checkpoint, as `torch_name` would spell it."""
        return stored

    @property
    def layer_names(self) -> tuple[str, ...]:
        return self.LAYERS

    @property
    def frozen_layers(self) -> tuple[str, ...]:
        return self.layer_names[: self.frozen]

    def _run(self, layer: nn.Module, x: Any, train: bool) -> Any:
        """A frozen layer runs in inference mode, and the backward pass stops at its output."""
        if layer.name in self.frozen_layers:
            return jax.lax.stop_gradient(layer(x, False))
        return layer(x, train)


class _Bottleneck(nn.Module):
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
