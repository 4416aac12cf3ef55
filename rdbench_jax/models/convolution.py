"""Convolution and pooling in the form that is fastest for the shape, with the same result."""

import flax.linen as nn
import jax
import jax.numpy as jnp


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


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """[N, H, W, C] with a square kernel [k, k, C, O] of odd size, padded by k // 2."""
    size = len(kernel)
    # XLA's CPU kernels are slow with strides, and 70 times slower on maps smaller than the kernel.
    suits_product = size == 1 or (size == 3 and (stride > 1 or min(x.shape[1:3]) < size))
    if suits_product and jax.default_backend() == "cpu":
        return product_convolution(x, kernel, stride)
    return stock_convolution(x, kernel, stride)


def max_pool(x: jax.Array) -> jax.Array:
    """3 x 3 with stride 2 and padding 1, of activations that aren't negative."""
    if jax.default_backend() != "cpu":
        return nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1)))
    # The stock gradient takes a seventh of a ResNet-18 step on a CPU.
    for axis in (1, 2):
        first, second, third = _shifts(x, 3, 2, axis)
        x = jnp.where(first >= second, first, second)
        x = jnp.where(x >= third, x, third)
    return x
