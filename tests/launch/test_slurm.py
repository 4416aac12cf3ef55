import os
import signal

import pytest

from tests.launch.machine import AWKWARD, RUN


def submit(machine, *options, run=RUN):
    python = f"--python={machine.python}"
    return machine.spawn("slurm.sh", "--nodes=2", python, *options, "--", *run)


def job_status(machine, submission):
    machine.finish(submission)
    return int((machine.root / "job-status").read_text())


def test_every_task_runs_this_checkout_with_intact_arguments(machine):
    machine.plan([0] * 4)
    machine.edit_main()
    comment = f"--comment={AWKWARD[2]}"
    options = ["--gpus-per-node=a100:2", "--time=1:00:00", f"--sbatch-flag={comment}"]
    assert job_status(machine, submit(machine, *options, run=AWKWARD)) == 0
    assert machine.calls("sbatch", "--gpus-per-node=a100:2", "--time=1:00:00", comment)
    assert [
        (start["argv"], start["edition"], start["env"]["RDBENCH_DISTRIBUTED"])
        for start in machine.starts()
    ] == 4 * [(AWKWARD, "edited", "1")]


def test_the_time_limit_requeues_the_job(machine):
    machine.plan(["train", "train"], [0, 0])
    submission = submit(machine, "--grace=300")
    for start in machine.await_starts(2):
        os.kill(start["parent"], signal.SIGTERM)
    assert job_status(machine, submission) == 0
    assert machine.calls("sbatch", "--signal=TERM@300")
    log = (machine.home / "slurm-7.out").read_text()
    assert "worker 0, start 0" in log
    assert "status 143" in log
    assert "worker 0, start 1" in log


@pytest.mark.parametrize(
    ("plan", "starts", "status"),
    [
        ([[75, 134], [0, 0]], 2, 0),
        ([[75, 75], [75, 0], [0, 0]], 2, 75),
        ([[1, 75], [0, 0]], 1, 1),
        ([[134, 2], [0, 0]], 1, 1),
    ],
)
def test_only_a_lost_host_is_retried_and_not_for_ever(machine, plan, starts, status):
    machine.plan(*plan)
    assert job_status(machine, submit(machine, "--max-restarts=1")) == status
    assert len(machine.calls("srun")) == starts


def test_a_cancelled_job_is_not_requeued(machine):
    machine.plan([143, 143], [0, 0])
    machine.fault("cancelled")
    assert job_status(machine, submit(machine)) == 143
    assert machine.calls("scontrol") == []
