"""The real library, trained by two workers that talk over the loopback."""

import json

import pytest

from tests.compilation import quick_compilation
from tests.loopback import isolated, needs_loopback

pytestmark = [needs_loopback, pytest.mark.slow]


@pytest.fixture
def workdir(machine):
    machine.use_real_library()
    machine.env |= quick_compilation()
    return machine.home / "a shared run"


def arguments(workdir):
    return [
        "--config=digits_did:method=erm",
        f"--workdir={workdir}",
        "--config.sweep.method=",
        "--config.sweep.seed=",
        "--config.train.steps=20",
        "--config.stress.enabled=false",
    ]


def assert_trained_together(log, workdir):
    # Two separate runs would each print the table.
    assert log.count("All examples") == 1, log
    assert 0 < json.loads((workdir / "results.json").read_text())["test"]["accuracy"] <= 1


def test_a_slice_trains_from_creation_to_deletion(machine, workdir):
    options = ["--accelerator-type=v4-16", "--spot", "--poll=1", "--max-restarts=0"]
    result = machine.tpu(
        "resume", *options, "--delete-when-done", "--", *arguments(workdir), wrap=isolated
    )
    assert_trained_together(result.stdout, workdir)
    assert result.stdout.count("--- exit 0") == 2
    assert machine.resources() == set()


def test_a_slurm_job_trains(machine, workdir):
    options = ["--nodes=2", f"--python={machine.python}", "--max-restarts=0"]
    machine.run("slurm.sh", *options, "--", *arguments(workdir), wrap=isolated)
    log = (machine.home / "slurm-7.out").read_text()
    assert (machine.root / "job-status").read_text() == "0", log
    assert_trained_together(log, workdir)
