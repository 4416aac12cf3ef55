import shutil
import sys

import pytest

from tests.launch.machine import TOOLS, Machine

collect_ignore = ["mocks"]  # programs, which --doctest-modules would import


@pytest.fixture
def machine(tmp_path):
    if sys.platform != "linux" or not all(map(shutil.which, TOOLS)):
        pytest.skip("the mock workers need Linux, with git, flock and setsid")
    machine = Machine(tmp_path)
    yield machine
    machine.close()


@pytest.fixture
def pod(machine):
    """A machine whose slice is ready to run."""
    machine.tpu("create", "--accelerator-type=v4-16")
    machine.tpu("install")
    return machine
