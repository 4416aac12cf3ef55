"""Random flips and shifts of training images, on the device."""

import jax
import jax.numpy as jnp

from rdbench_jax._core.arrays import AxisName, example_keys, materialize


def augment(
    key: jax.Array,
    images: jax.Array,
    flip: bool,
    shift: int,
    axis_name: AxisName = None,
    border: jax.Array | None = None,
) -> jax.Array:
    """Mirrors half of the images, and moves each by up to `shift` pixels.

    The strip that a shift uncovers repeats the image's edge, or shows `border`, which is
    broadcast against the images. The latter is the usual crop of a padded image.
    """
    size, height, width, channels = images.shape

    def sources(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        flip_key, shift_key = jax.random.split(key)
        down, right = jax.random.randint(shift_key, (2,), -shift, shift + 1)
        rows, columns = jnp.arange(height)[:, None] + down, jnp.arange(width) + right
        columns = jnp.where(flip & jax.random.bernoulli(flip_key), columns[::-1], columns)
        near_rows, near_columns = jnp.clip(rows, 0, height - 1), jnp.clip(columns, 0, width - 1)
        return near_rows * width + near_columns, (rows == near_rows) & (columns == near_columns)

    pixels, inside = jax.vmap(sources)(example_keys(key, size, axis_name))
    flat = images.reshape(size, height * width, channels)
    moved = jax.vmap(lambda image, at: image.at[at].get(mode="promise_in_bounds"))(
        flat, materialize(pixels)
    )
    return moved if border is None else jnp.where(inside[..., None], moved, border)
