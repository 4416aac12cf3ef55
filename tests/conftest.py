import gc
import os
from pathlib import Path

import jax
import pytest

from rdbench_jax.main import main

# Tracing makes many objects that live long, and collecting them took a seventh of the tests' time.
gc.set_threshold(50_000, 20, 20)

# These check what XLA's optimiser does to the numerics, or compute for longer than they compile.
_OPTIMIZED = (
    "tests/metrics",
    "tests/losses",
    "test_real_data",
    "test_parity",
    "test_shipping",
    "test_notebooks",
)
_USERS_SETTINGS = ("RDBENCH_", "XLA_FLAGS", "TFDS_DATA_DIR")
_UNOPTIMIZED = "jax_disable_most_optimizations"

REAL_DATA = os.environ.get("RDBENCH_DATA_DIR", "")


def pytest_addoption(parser):
    parser.addoption(
        "--own-devices",
        action="store_true",
        help="use this machine's devices and XLA_FLAGS, and not four CPU devices; with -m device",
    )


def pytest_configure(config):
    with pytest.MonkeyPatch.context() as patch:
        if not config.getoption("--own-devices"):
            jax.config.update("jax_num_cpu_devices", 4)
            jax.config.update("jax_platforms", "cpu")
            # The older code generator, which training also uses, compiles in half the time. XLA
            # aborts at a flag that it doesn't know, so only the version that has it is asked.
            if jax.__version_info__[:2] == (0, 10):
                patch.setenv("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
        jax.devices()  # XLA reads its flags now, before the tests are kept from them.


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """Keeps the user's settings and cache away from the tests, and from their subprocesses."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(_USERS_SETTINGS)]:
            patch.delenv(name)
        patch.setenv("RDBENCH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("JAX_PLATFORMS", "cpu")
        yield


@pytest.fixture(scope="module", autouse=True)
def _quick_compilation(request):
    """Most tests take a few steps, which cost far less than optimising them."""
    quick = not any(part in request.node.nodeid for part in _OPTIMIZED)
    quick &= not request.config.getoption("--own-devices")
    jax.config.update(_UNOPTIMIZED, quick)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(_UNOPTIMIZED.upper(), str(quick))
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
def ax():
    """Axes that belong to no window."""
    from matplotlib.figure import Figure

    return Figure().subplots()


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
