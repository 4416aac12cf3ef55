"""Stops XLA's CPU backend from fusing operations that are several times faster apart."""

import jax
import jax.numpy as jnp


def materialize(array: jax.Array) -> jax.Array:
    """The identity, with its result written to memory. Not for arrays that need a gradient.

    Fused into a reshape or a gather, cheap arithmetic is redone element by element, without
    vector instructions. `optimization_barrier` is dropped before fusion, but a loop isn't, so the
    array passes through one that never runs.
    """
    if jax.default_backend() != "cpu":
        return array
    never = jax.lax.optimization_barrier(jnp.zeros((), jnp.int32))
    return jax.lax.fori_loop(0, never, lambda _, value: value + value, array)
