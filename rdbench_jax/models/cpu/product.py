"""A dense layer's product in the form that is fastest for the shape, with the same result."""

from typing import Any

import jax

from rdbench_jax._core.arrays import materialize
from rdbench_jax.models.cpu.switch import cpu_forms_apply

_WIDE = 1024  # inputs


def _gradients(saved: tuple[jax.Array, jax.Array], slope: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    # `x.T @ slope` misses XLA's fast CPU kernel, so the two small matrices are transposed instead.
    return slope @ kernel.T, materialize(materialize(materialize(slope.T) @ x).T)


_cpu_product = jax.custom_vjp(lambda x, kernel: x @ kernel)
_cpu_product.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _gradients)


def dense_product(x: jax.Array, kernel: jax.Array, *args: Any, **kwargs: Any) -> jax.Array:
    """For `nn.Dense(dot_general=...)`."""
    if cpu_forms_apply() and x.ndim == 2 and len(kernel) >= _WIDE:
        return _cpu_product(x, kernel)
    return jax.lax.dot_general(x, kernel, *args, **kwargs)
