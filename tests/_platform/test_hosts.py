"""Two real processes against this one, which has four devices."""

import json
import os
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest
from etils import epath

from rdbench_jax.main import main
from rdbench_jax.runs.checkpoints import Checkpoints
from tests.loopback import isolated, needs_loopback
from tests.tiny_runs import ROOT, read_log, read_results, saved_steps, tiny_flags

pytestmark = [needs_loopback, pytest.mark.slow]

# SGD, because Adam turns the rounding of a near-zero gradient into a whole step.
FLAGS = tiny_flags(
    "method=lff+did+bfr",
    optimizer__name="sgd",
    optimizer__learning_rate=0.01,
    train__steps=40,
    train__eval_every=40,
    stress__enabled=True,
)


def two_hosts(workdir, flags, send=0, devices=2):
    driver = [sys.executable, ROOT / "tests/_platform/two_hosts.py", workdir, int(send), *flags]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    return json.loads(subprocess.check_output(isolated(driver), cwd=ROOT, env=environment))


def loss_tables(workdir):
    part = {"train": {"method": {"base": {"table": 0}}}}
    with Checkpoints(epath.Path(workdir), part) as checkpoints:
        return jax.tree.leaves(checkpoints.read(40))


@pytest.fixture(scope="module")
def one_host(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("one_host")
    assert main([*FLAGS, f"--workdir={workdir}"]) == 0
    return workdir


def assert_agree(workdir, one_host):
    np.testing.assert_allclose(loss_tables(workdir), loss_tables(one_host), rtol=1e-3)
    for found, expected in zip(read_log(workdir), read_log(one_host), strict=True):
        assert found == pytest.approx(expected, rel=1e-3, abs=2e-3)
    found, expected = read_results(workdir), read_results(one_host)
    assert found["data"] == expected["data"]
    for section in ("test", "stress"):
        # Rounding may flip an example on the boundary, of which a group has about 40.
        assert found[section] == pytest.approx(expected[section], abs=0.03)
    assert found["test"]["accuracy"] == pytest.approx(expected["test"]["accuracy"], abs=1e-3)


def test_sigterm_to_one_host_saves_all_and_they_end_as_one_host_does(tmp_path, one_host):
    workdir = tmp_path / "run"
    statuses, logs = two_hosts(workdir, FLAGS, signal.SIGTERM)
    assert statuses == [143, 143], logs
    assert all(f"saved at step {saved_steps(workdir)[-1]}." in log for log in logs)
    statuses, logs = two_hosts(workdir, FLAGS)
    assert statuses == [0, 0], logs
    assert ["Fresh biased head" in log for log in logs] == [True, False]
    assert_agree(workdir, one_host)


def test_a_dead_host_ends_the_other_and_one_host_resumes_on_more_devices(
    tmp_path, one_host, capsys
):
    workdir = tmp_path / "run"
    statuses, logs = two_hosts(workdir, FLAGS, signal.SIGKILL, devices=1)
    assert statuses[0] in (75, -signal.SIGABRT), logs
    assert "Training on 2 CPU devices" in logs[0]
    assert main([*FLAGS, f"--workdir={workdir}"]) == 0
    message = capsys.readouterr().err
    assert "Training on 4 CPU devices" in message
    assert "Resuming from step" in message
    assert_agree(workdir, one_host)


def test_what_host_0_refuses_all_hosts_report(one_host):
    statuses, logs = two_hosts(one_host, [*FLAGS, "--config.seed=1"])
    assert statuses == [1, 1], logs
    assert all("seed: 0 there, 1 here" in log and "Traceback" not in log for log in logs)
