"""Convolution and pooling in the form that is fastest for the shape, with the same result."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from rdbench_jax._core.arrays import materialize
from rdbench_jax.models.cpu.switch import cpu_forms_apply

_NARROW = 16  # output channels, too few to fill the CPU kernel's vector registers


def stock_convolution(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    pad = len(kernel) // 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), [(pad, pad)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _shifts(x: jax.Array, size: int, stride: int, axis: int) -> list[jax.Array]:
    """What each of a kernel's `size` taps along `axis` sees of `x`."""
    pad = size // 2
    padded = jnp.pad(x, [(pad, pad) if index == axis else (0, 0) for index in range(x.ndim)])
    return [
        jax.lax.slice_in_dim(padded, tap, tap + x.shape[axis], stride, axis) for tap in range(size)
    ]


def product_convolution(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Shifted slices of the input, side by side, times the kernel as a matrix."""
    size = len(kernel)
    taps = [tap for row in _shifts(x, size, stride, 1) for tap in _shifts(row, size, stride, 2)]
    patches = jnp.concatenate(taps, axis=-1)
    product = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return product.reshape(*patches.shape[:3], -1)


def _slide(x: jax.Array, kernel: jax.Array, step: int = 1) -> jax.Array:
    return jax.lax.conv_general_dilated(
        x, kernel, (1, step), [(1, 1)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _three_by_three(x: jax.Array, kernel: jax.Array) -> jax.Array:
    if kernel.shape[-1] > _NARROW or x.shape[2] % 2:
        return _slide(x, kernel)
    # Two neighbouring pixels at once, as twice the channels.
    pair = [jnp.pad(kernel, [(0, 0), sides, (0, 0), (0, 0)]) for sides in ((0, 1), (1, 0))]
    return _slide(x, jnp.concatenate(pair, axis=-1), step=2).reshape(*x.shape[:3], -1)


def _gradients(saved: tuple[jax.Array, jax.Array], slope: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    size, height, width, channels = x.shape
    x, slope = materialize(x), materialize(slope)

    def pixels_first(array: jax.Array) -> jax.Array:
        return materialize(array.transpose(1, 2, 0, 3))

    # The kernel's gradient is a convolution with examples and channels swapped. XLA swaps them in
    # one move, which misses the cache at every element; these two moves don't.
    swapped = materialize(pixels_first(x).reshape(-1, channels).T)
    taps = _slide(swapped.reshape(channels, height, width, size), pixels_first(slope))
    return _three_by_three(slope, kernel[::-1, ::-1].swapaxes(2, 3)), taps.transpose(1, 2, 0, 3)


_cpu_three_by_three = jax.custom_vjp(_three_by_three)
_cpu_three_by_three.defvjp(lambda x, kernel: (_three_by_three(x, kernel), (x, kernel)), _gradients)


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """[N, H, W, C] with a square kernel [k, k, C, O] of odd size, padded by k // 2."""
    size = len(kernel)
    if not cpu_forms_apply() or size > 3:
        return stock_convolution(x, kernel, stride)
    # XLA's CPU kernels are slow with strides, and 70 times slower on maps smaller than the kernel.
    if size == 1 or stride > 1 or min(x.shape[1:3]) < size:
        return product_convolution(x, kernel, stride)
    return _cpu_three_by_three(x, kernel)


def max_pool(x: jax.Array) -> jax.Array:
    """3 x 3 with stride 2 and padding 1, of activations that aren't negative."""
    if not cpu_forms_apply():
        return nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1)))
    # The stock gradient takes a seventh of a ResNet-18 step on a CPU.
    for axis in (1, 2):
        first, second, third = _shifts(x, 3, 2, axis)
        x = jnp.where(first >= second, first, second)
        x = jnp.where(x >= third, x, third)
    return x
