from tests.launch.machine import AWKWARD, RUN, wait_for


def test_arguments_arrive_intact_on_every_worker(pod):
    pod.tpu("run", f"--env=ODD={AWKWARD[3]}", "--env=EMPTY=", "--", *AWKWARD)
    for start in pod.await_starts(2):
        assert start["argv"] == AWKWARD
        assert start["env"]["ODD"] == AWKWARD[3]
        assert start["env"]["EMPTY"] == ""
        assert start["env"]["RDBENCH_DISTRIBUTED"] == "1"
    assert list(pod.root.parent.rglob("injected")) == []


def test_a_run_outlives_a_dropped_connection_and_starts_once(pod):
    pod.plan(["train", "train"])
    pod.fault("dropped-start")
    pod.tpu("run", "--", *RUN)
    assert pod.tpu("status").stdout.count("running") == 2

    following = pod.spawn("tpu_logs.sh", "pod", "--zone=us-central2-b", "--follow")
    assert "--- started" in following.stdout.readline()
    pod.let_finish()
    rest = following.stdout.read()
    assert "worker 0 is done" in rest
    assert "worker 1 is done" in rest
    wait_for(lambda: pod.tpu("status").stdout.count("exit 0") == 2)
    assert len(pod.starts()) == 2

    [line] = pod.tpu("logs", "--worker=1", "--lines=2").stdout.splitlines()[:-1]
    assert line.endswith(": worker 1 is done")


def test_a_run_under_way_is_left_alone(pod):
    pod.plan([0, "train"])
    pod.tpu("run", "--", *RUN)
    pod.await_starts(2)
    assert "under way" in pod.tpu("run", "--", *RUN, status=1).stderr
    assert "under way" in pod.tpu("install", status=1).stderr
    assert len(pod.starts()) == 2


def test_stop_asks_first_and_then_kills(pod):
    pod.plan(["train", "hang"])
    pod.tpu("run", "--", *RUN)
    pod.await_starts(2)
    assert "killing" in pod.tpu("stop", "--grace=2").stderr
    assert pod.tpu("status").stdout.count("stopped") == 2
    logs = pod.tpu("logs").stdout
    assert "--- exit 143" in logs
    assert "--- exit 137" in logs


def test_a_bare_slice_says_what_is_missing(machine):
    machine.tpu("create", "--accelerator-type=v4-16")
    assert "tpu_install.sh" in machine.tpu("run", "--", *RUN, status=1).stderr
    assert "nothing has run here" in machine.tpu("logs", status=1).stderr
