import os
from pathlib import Path

import jax
import pytest

from rdbench_jax.main import main

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_platforms", "cpu")

REAL_DATA = os.environ.get("RDBENCH_DATA_DIR", "")


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """Keeps the user's settings and cache away from the tests, and from their subprocesses."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("RDBENCH_", "XLA_FLAGS"))]:
            patch.delenv(name)
        patch.setenv("RDBENCH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("JAX_PLATFORMS", "cpu")
        yield


@pytest.fixture
def real_data():
    """Gives the folder of the data sets, or skips the test if the one it names isn't there."""

    def find(name):
        if REAL_DATA and Path(REAL_DATA, name).is_dir():
            return Path(REAL_DATA)
        return pytest.skip(f"needs the real data in $RDBENCH_DATA_DIR/{name}")

    return find


@pytest.fixture
def refusal(capsys, tmp_path):
    """Runs a command that must be refused before it writes anything, and returns its message."""

    def run(*arguments):
        workdir = tmp_path / "refused"
        assert main([*map(str, arguments), f"--workdir={workdir}"]) == 1
        assert not workdir.exists()
        message = capsys.readouterr().err.partition("Error: ")[2]
        assert 0 < len(message) < 900
        return message

    return run
