"""XLA's options for programs on a CPU, where its defaults are slow to compile or to run."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import jax

Function = TypeVar("Function", bound=Callable[..., Any])

# These halve the time of compilation, and the programs round as they do without them.
_QUICK: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_cpu_use_fusion_emitters": False}
# Where several devices share the cores, Eigen convolves faster than YNNPACK.
_SHARED_CORES = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    """XLA's options come and go between versions."""
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _jit(function: Function, cpu_options: Mapping[str, Any], **keywords: Any) -> Function:
    @functools.cache
    def jitted(is_outermost: bool) -> Callable[..., Any]:
        applies = is_outermost and jax.default_backend() == "cpu"  # JAX refuses them further in.
        options = {k: v for k, v in cpu_options.items() if applies and _is_known(k, v)}
        return jax.jit(function, compiler_options=options, **keywords)

    def call(*args: Any, **kwargs: Any) -> Any:
        leaves = jax.tree.leaves((args, kwargs))
        return jitted(not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves))(
            *args, **kwargs
        )

    return cast(Function, call)


def quick_jit(function: Function, static_argnames: tuple[str, ...] = ()) -> Function:
    """`jit`, for a program that takes longer to compile than it will ever run.

    As under any `jit`, a metric gives NaN for the input that it would otherwise refuse.
    """
    return _jit(function, _QUICK, static_argnames=static_argnames)


def table_jit(function: Function) -> Function:
    """`quick_jit` without any optimisation, for arithmetic on a table with an entry a group."""
    return _jit(function, _QUICK | {"xla_backend_optimization_level": 0})


def for_shared_cores(mapped: Function, donate_argnums: tuple[int, ...]) -> Function:
    """A function under `pmap`, for the CPU devices of a single process."""
    return _jit(mapped, _SHARED_CORES, donate_argnums=donate_argnums)
