"""The 3 x 3 convolution with stride 2, in the form that suits a CPU when channels are few."""

import jax
import jax.numpy as jnp

from rdbench_jax._core.fusion import materialize

_MOST_CHANNELS = 32  # with more, a single pixel is long enough to copy quickly
_MOST_ELEMENTS = 2**29  # so that int32 can index the padded batch


def suits_halving(x: jax.Array) -> bool:
    _, height, width, channels = x.shape
    return height % 2 == width % 2 == 0 and channels <= _MOST_CHANNELS and x.size <= _MOST_ELEMENTS


def _patches(x: jax.Array) -> jax.Array:
    """[N * H/2 * W/2, 9 * C]. A patch's rows are copied whole, not pixel by pixel."""
    size, height, width, channels = x.shape
    padded = jnp.pad(x.reshape(size, height, -1), [(0, 0), (1, 0), (channels, 0)])
    first_rows = jnp.arange(size)[:, None] * (height + 1) + jnp.arange(0, height, 2)
    rows = first_rows[:, :, None, None] + jnp.arange(3)
    starts = rows * padded.shape[2] + jnp.arange(0, width, 2)[:, None] * channels
    patches = jax.lax.gather(
        materialize(padded).ravel(),
        materialize(starts).reshape(-1, 1),
        jax.lax.GatherDimensionNumbers((1,), (), (0,)),
        (3 * channels,),
        mode="promise_in_bounds",
    )
    return materialize(patches).reshape(-1, 9 * channels)


def _halve(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    size, height, width, _ = x.shape
    patches = _patches(x)
    product = patches @ kernel.reshape(-1, kernel.shape[-1])
    return product.reshape(size, height // 2, width // 2, -1), (patches, kernel)


def _gradients(saved: tuple[jax.Array, jax.Array], slope: jax.Array) -> tuple[jax.Array, jax.Array]:
    patches, kernel = saved
    size, height, width, outputs = slope.shape
    channels = kernel.shape[2]
    slope = materialize(slope).reshape(-1, outputs)
    taps = materialize(slope @ kernel.reshape(-1, outputs).T).reshape(size, height, width, 3, -1)
    # A patch's first column is the last of its left neighbour, and likewise its first row.
    top, middle, bottom = (
        row[..., channels:]
        + jnp.pad(row[:, :, 1:, :channels], [(0, 0), (0, 0), (0, 1), (channels, 0)])
        for row in (taps[:, :, :, index] for index in range(3))
    )
    bottom += jnp.pad(top[:, 1:], [(0, 0), (0, 1), (0, 0), (0, 0)])
    pixels = materialize(jnp.stack([middle, bottom], axis=2))
    return (
        pixels.reshape(size, 2 * height, 2 * width, channels),
        materialize(materialize(slope.T) @ patches).T.reshape(kernel.shape),
    )


halving_convolution = jax.custom_vjp(lambda x, kernel: _halve(x, kernel)[0])
halving_convolution.defvjp(_halve, _gradients)
