import os
import signal

import pytest

from tests.launch.machine import AWKWARD, RUN, wait_for

pytestmark = pytest.mark.slow

OPTIONS = ["--accelerator-type=v4-16", "--poll=0.05"]


def resume(machine, *options, run=RUN):
    slice_ = ["pod", "--zone=us-central2-b"]
    return machine.spawn("tpu_resume.sh", *slice_, *OPTIONS, *options, "--", *run)


def await_watching(machine):
    """Waits for the first look at the slice after the start."""
    starts = machine.await_starts(2)
    looks = len(machine.calls("describe"))
    wait_for(lambda: len(machine.calls("describe")) > looks)
    return starts


def cut_power(starts):
    for start in starts:
        os.kill(start["parent"], signal.SIGKILL)
        os.kill(start["pid"], signal.SIGKILL)


def test_a_preempted_slice_is_replaced_and_runs_the_same_code(machine):
    machine.plan(["train", "train"], [0, 0])
    watcher = resume(machine, "--spot", "--setup=touch data", "--env=A=b c", run=AWKWARD)
    starts = await_watching(machine)
    machine.edit_main()
    machine.fault("offline")
    wait_for(lambda: not (machine.root / "faults/offline").exists())
    machine.fault("no-capacity")
    (machine.root / "tpu-vm/pod/state").write_text("PREEMPTED")
    cut_power(starts)

    assert "worker 0, start 1" in machine.finish(watcher).stdout
    assert len(machine.calls("create", "--spot")) == 3
    assert [
        (start["argv"], start["env"]["A"], start["edition"]) for start in machine.starts()
    ] == 4 * [(AWKWARD, "b c", "committed")]
    assert all((home / "data").exists() for home in machine.homes())


def test_a_suspended_queued_resource_is_requested_again(machine):
    machine.plan(["train", "train"], [0, 0])
    watcher = resume(machine, "--spot", "--queued", "--delete-when-done")
    starts = await_watching(machine)
    (machine.root / "queued-resources/pod/state").write_text("SUSPENDED")
    (machine.root / "tpu-vm/pod").rename(machine.root / "taken")
    cut_power(starts)

    machine.finish(watcher)
    assert len(machine.calls("queued-resources", "create", "--spot")) == 2
    assert len(machine.starts()) == 4
    assert machine.resources() == set()


def test_a_reboot_restarts_every_worker_on_the_same_slice(machine):
    machine.plan(["train", "train"], [0, 0])
    watcher = resume(machine)
    cut_power(await_watching(machine)[:1])
    machine.finish(watcher)
    assert len(machine.starts()) == 4
    assert machine.calls("delete") == []


def test_restarts_are_limited(machine):
    machine.plan([143, 143], [75, 134], [0, 0])
    result = machine.finish(resume(machine, "--max-restarts=1"), status=1)
    assert "Giving up after 1 restarts" in result.stderr
    assert len(machine.starts()) == 4


@pytest.mark.parametrize("statuses", [[1, 75], [2, 2]])
def test_a_failure_is_shown_and_not_retried(machine, statuses):
    machine.plan(statuses, [0, 0])
    result = machine.finish(resume(machine, "--delete-when-done"), status=1)
    assert f"exit {statuses[0]}" in result.stderr
    assert "worker 0, start 0" in result.stdout
    assert len(machine.starts()) == 2
    assert machine.resources() == {"tpu-vm/pod"}


def test_a_failed_install_is_not_retried(machine):
    result = machine.finish(resume(machine, "--setup=exit 1"), status=1)
    assert "did not start" in result.stderr
    assert len(machine.calls("scp")) == 1


def test_a_stopped_run_is_not_restarted(machine):
    machine.plan(["train", "train"], [0, 0])
    watcher = resume(machine)
    await_watching(machine)
    machine.tpu("stop")
    assert "was stopped" in machine.finish(watcher, status=143).stderr
    assert len(machine.starts()) == 2


def test_a_deleted_slice_is_not_brought_back(machine):
    machine.plan(["train", "train"])
    watcher = resume(machine, "--spot")
    await_watching(machine)
    (machine.root / "tpu-vm/pod").rename(machine.root / "taken")
    assert "was deleted" in machine.finish(watcher, status=1).stderr
    assert len(machine.calls("create")) == 1


def test_it_picks_up_its_own_run_and_no_other(pod):
    pod.plan(["train", "train"])
    pod.tpu("run", "--", *RUN)
    other = pod.finish(resume(pod, run=[*RUN, "--config.seed=1"]), status=1)
    assert "other arguments" in other.stderr

    watcher = resume(pod)
    assert "Watching" in watcher.stderr.readline()
    pod.let_finish()
    pod.finish(watcher)
    assert len(pod.starts()) == 2
