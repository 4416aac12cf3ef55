"""Chooses between the CPU's own forms and the plain ones, which every transformation accepts."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax

_plain: contextvars.ContextVar[bool] = contextvars.ContextVar("plain_forms", default=False)


def cpu_forms_apply() -> bool:
    return jax.default_backend() == "cpu" and not _plain.get()


@contextlib.contextmanager
def plain_forms(wanted: bool) -> Iterator[None]:
    """JAX's caches don't see this, so only a module's field, which they do see, may set it."""
    token = _plain.set(wanted or _plain.get())
    try:
        yield
    finally:
        _plain.reset(token)
