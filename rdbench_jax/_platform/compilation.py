"""`jit` for programs that take longer to compile than they will ever run."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

Function = TypeVar("Function", bound=Callable[..., Any])

# With these, XLA compiles for a CPU in a third to a half of the time, and the programs round alike.
_CPU_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_use_fusion_emitters": False}


@functools.cache
def _options() -> dict[str, Any]:
    """Those that this version of XLA still has."""
    known = {}
    for name, value in _CPU_OPTIONS.items() if jax.default_backend() == "cpu" else ():
        try:
            jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
        except jax.errors.JaxRuntimeError:
            continue
        known[name] = value
    return known


def quick_jit(function: Function, static_argnames: tuple[str, ...] = ()) -> Function:
    """As under any `jit`, a metric gives NaN for the input that it would otherwise refuse."""

    @functools.cache
    def jitted(is_outermost: bool) -> Callable[..., Any]:
        options = _options() if is_outermost else None  # JAX refuses them further in.
        return jax.jit(function, static_argnames=static_argnames, compiler_options=options)

    def call(*args: Any, **kwargs: Any) -> Any:
        is_traced = any(
            isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((args, kwargs))
        )
        return jitted(not is_traced)(*args, **kwargs)

    return cast(Function, call)
