import pytest

from rdbench_jax.models import BACKBONES


@pytest.fixture(scope="module", autouse=True)
def _quick_to_compile():
    # Importing the toy data starts JAX, which must wait until the devices are configured.
    from tests.methods.toy import OneLayer

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BACKBONES, "mlp", OneLayer)
        yield
