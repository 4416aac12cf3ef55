"""Random flips and shifts of training images, on the device."""

import jax
import jax.numpy as jnp

from rdbench_jax._arrays import AxisName, example_keys
from rdbench_jax._fusion import materialize


def augment(
    key: jax.Array, images: jax.Array, flip: bool, shift: int, axis_name: AxisName = None
) -> jax.Array:
    """Mirrors half of the images, and moves each by up to `shift` pixels, repeating its edge."""
    size, height, width, channels = images.shape

    def sources(key: jax.Array) -> jax.Array:
        flip_key, shift_key = jax.random.split(key)
        down, right = jax.random.randint(shift_key, (2,), -shift, shift + 1)
        rows = jnp.clip(jnp.arange(height) + down, 0, height - 1)
        columns = jnp.clip(jnp.arange(width) + right, 0, width - 1)
        columns = jnp.where(flip & jax.random.bernoulli(flip_key), columns[::-1], columns)
        return rows[:, None] * width + columns

    pixels = materialize(jax.vmap(sources)(example_keys(key, size, axis_name)))
    flat = images.reshape(size, height * width, channels)
    return jax.vmap(lambda image, at: image.at[at].get(mode="promise_in_bounds"))(flat, pixels)
