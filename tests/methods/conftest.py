import jax
import pytest

from rdbench_jax.models import BACKBONES
from tests.methods.toy import OneLayer


@pytest.fixture(scope="module", autouse=True)
def _quick_to_compile():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BACKBONES, "mlp", OneLayer)
        previous = jax.config.read("jax_disable_most_optimizations")
        jax.config.update("jax_disable_most_optimizations", True)
        yield
        jax.config.update("jax_disable_most_optimizations", previous)
