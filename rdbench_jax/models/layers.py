"""What the backbones share."""

from typing import Any, ClassVar

import flax.linen as nn
import jax


class Backbone(nn.Module):
    """Maps inputs to features [N, D]. Parameters and statistics are float32 whatever `dtype` is."""

    MONITORED: ClassVar[tuple[str, ...]] = ()

    axis_name: Any = None
    dtype: str = "float32"


class ConvNorm(nn.Module):
    """A convolution and batch norm, with PyTorch's padding, momentum and initialisation."""

    channels: int
    kernel: int = 3
    stride: int = 1
    relu: bool = True
    axis_name: Any = None
    dtype: str = "float32"

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = nn.Conv(
            self.channels,
            (self.kernel, self.kernel),
            self.stride,
            padding=self.kernel // 2,
            use_bias=False,
            kernel_init=nn.initializers.variance_scaling(2.0, "fan_out", "normal"),
            dtype=self.dtype,
            name="conv",
        )(x)
        x = nn.BatchNorm(
            use_running_average=not train,
            momentum=0.9,
            axis_name=self.axis_name,
            dtype=self.dtype,
            name="norm",
        )(x)
        return nn.relu(x) if self.relu else x
