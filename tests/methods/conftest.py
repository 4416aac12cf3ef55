import pytest

from rdbench_jax.models import BACKBONES
from tests.methods.toy import OneLayer


@pytest.fixture(scope="module", autouse=True)
def _quick_to_compile():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BACKBONES, "mlp", OneLayer)
        yield
