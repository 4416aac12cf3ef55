"""One convolution, in the form that is fastest for its shape. The forms differ only in rounding."""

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
