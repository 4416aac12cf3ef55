import jax
import pytest

_UNOPTIMIZED = "jax_disable_most_optimizations"


@pytest.fixture
def unoptimized():
    """For tests of how arguments are read, which don't depend on XLA's slow optimiser."""
    before = jax.config.read(_UNOPTIMIZED)
    jax.config.update(_UNOPTIMIZED, True)
    yield
    jax.config.update(_UNOPTIMIZED, before)
