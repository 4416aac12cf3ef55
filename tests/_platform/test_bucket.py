"""Runs with --workdir=gs://..., against a fake Cloud Storage.

One child process, whose only network is the loopback, plays all scenes and notes what it saw.
"""

import contextlib
import importlib.util
import io
import json
import os
import pickle
import signal
import struct
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.compilation import quick_compilation
from tests.fake_gcs import FakeGcs
from tests.loopback import isolated, needs_loopback

pytestmark = [
    needs_loopback,
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("gcsfs"), reason="needs gcsfs"),
]

FLAGS = [
    "--config=digits_did:method=erm",
    "--config.sweep.seed=",
    "--config.sweep.method=",
    "--config.train.steps=40",
    "--config.train.checkpoint_every=10",
    "--config.train.log_every=10",
    "--noconfig.stress.enabled",
]
HOLDER = """
import sys
from etils import epath
from rdbench_jax._platform import locks
locks._LEASE_SECONDS = 0.6
with locks.lock(epath.Path(sys.argv[1])):
    print("held", flush=True)
    sys.stdin.read()
"""


def _command(workdir, *flags):
    from rdbench_jax.main import main

    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([*FLAGS, f"--workdir={workdir}", *flags])
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue(), files={})


def _play(folder):
    server = FakeGcs()
    server.redirect_clients()
    server.buckets["bucket"] = {}
    server.private.add("private")

    from etils import epath

    from rdbench_jax._platform import locks
    from rdbench_jax.runs import logs

    locks._LEASE_SECONDS = 0.6
    seen = {}

    def run(name, *flags, before_write=lambda name: None):
        server.before_write = lambda bucket, name: before_write(name)
        outcome = _command(f"gs://bucket/{name}", *flags)
        server.before_write = lambda bucket, name: None
        outcome.files = server.files("bucket", name)
        return outcome

    # First, while gcsfs has not been imported.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "gcsfs", None)
        seen["no package"] = _command("gs://bucket/run")
    seen["no bucket"] = _command("gs://absent/run")
    seen["no access"] = _command("gs://private/run")
    seen["no name"] = _command("gs://")
    seen["other cloud"] = _command("s3://bucket/run")

    seen["local"] = _command(folder)
    seen["local"].files = {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }

    def copy_before_commit(name):
        # A kill at this moment leaves exactly these objects, the lease among them.
        if name == "run/checkpoints/30/commit_success.txt":
            seen["killed"] = server.files("bucket", "run")

    seen["whole"] = run("run", before_write=copy_before_commit)
    writes = []
    seen["again"] = run("run", before_write=writes.append)
    seen["other config"] = run("run", "--config.seed=7", before_write=writes.append)
    seen["later writes"] = writes

    for name, content in seen["killed"].items():
        server.put("bucket", f"killed/{name}", content)
    seen["after kill"] = run("killed")

    def terminate(name):
        if name == "stopped/checkpoints/10/commit_success.txt":
            os.kill(os.getpid(), signal.SIGTERM)

    seen["stopped"] = run("stopped", before_write=terminate)
    # gcsfs would remember this listing, which has no lease in it.
    list(epath.Path("gs://bucket/stopped").iterdir())
    argv = [sys.executable, "-c", HOLDER, "gs://bucket/stopped"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        # A live lease is refused at its first beat, so patience costs nothing.
        with mock.patch.object(locks, "_LEASE_SECONDS", 15):
            seen["in use"] = run("stopped")
        holder.kill()
    seen["after stop"] = run("stopped")

    beats, renewed = [], threading.Event()

    def fail_first_beat(bucket, name):
        beats.append(name)
        if len(beats) == 1:
            return 400
        return renewed.set()

    with locks.lock(epath.Path("gs://bucket/lease")):
        server.before_write = fail_first_beat
        seen["renewed"] = renewed.wait(15)

    warned = threading.Event()
    with (
        mock.patch.object(locks._log, "warning", side_effect=lambda message: warned.set()),
        locks.lock(epath.Path("gs://bucket/taken")),
    ):
        # Again and again, because a beat that is under way may overwrite it.
        for _ in range(50):
            server.put("bucket", "taken/.lock", b"another")
            if warned.wait(0.3):
                break
    seen["taken"] = warned.is_set(), server.files("bucket", "taken")

    with mock.patch.object(logs, "_UPLOAD_SECONDS", -1):
        log = logs.Log(epath.Path("gs://bucket/log"), 0)
    log.write(1, {"loss": 0.5})
    seen["open log"] = server.files("bucket", "log")

    seen["unknown requests"] = server.unknown
    return seen


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bucket")
    # A bare environment and home, so that no account of the developer's is within reach.
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "JAX_PLATFORMS": "cpu",
        **quick_compilation(),
    }
    child = subprocess.run(
        isolated([sys.executable, "-m", "tests._platform.test_bucket", folder]),
        cwd=Path(__file__).parents[2],
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert child.returncode == 0, child.stderr
    return pickle.loads((folder / "seen.pickle").read_bytes())


def _steps(files):
    return {name.split("/")[1] for name in files if name.startswith("checkpoints/")}


def _scalars(files):
    from tensorboardX.proto.event_pb2 import Event

    (data,) = (content for name, content in files.items() if name.startswith("tensorboard/"))
    scalars = []
    while data:
        # A record is its length, a checksum, the event and another checksum.
        (length,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        scalars += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    return scalars


@pytest.mark.parametrize("scene", ["whole", "after kill", "after stop"])
def test_a_bucket_ends_up_with_what_a_local_folder_does(seen, scene):
    run, local = seen[scene], seen["local"]
    assert run.status == 0, run.err
    # The last line names the folder.
    assert run.out.splitlines()[:-1] == local.out.splitlines()[:-1] != []
    assert "Traceback" not in run.err
    for name in ("config.json", "metrics.jsonl", "results.json"):
        assert run.files[name] == local.files[name]
    assert _scalars(run.files) == _scalars(local.files) != []
    assert _steps(run.files) == {"30", "40"}
    assert ".lock" not in run.files


def test_an_unfinished_upload_is_not_resumed_from(seen):
    assert "30" in _steps(seen["killed"])
    assert json.loads(seen["killed"]["metrics.jsonl"].splitlines()[-1])["step"] == 30
    assert "Resuming from step 20." in seen["after kill"].err


def test_sigterm_saves_and_gives_up_the_lease(seen):
    stopped = seen["stopped"]
    assert stopped.status == 143
    assert not {".lock", "results.json"} & set(stopped.files)
    assert f"Resuming from step {max(_steps(stopped.files))}." in seen["after stop"].err


def test_a_finished_run_prints_without_training(seen):
    assert (seen["again"].status, seen["again"].out) == (0, seen["whole"].out)
    assert "Training on" not in seen["again"].err
    assert seen["later writes"] == []


def test_another_config_is_refused(seen):
    refused = seen["other config"]
    assert refused.status == 1
    assert "seed: 0 there, 7 here" in refused.err
    assert refused.files == seen["whole"].files


def test_a_live_lease_refuses_a_second_process(seen):
    refused = seen["in use"]
    assert refused.status == 1
    assert "gs://bucket/stopped is in use by another process" in refused.err
    assert refused.files == seen["stopped"].files | {".lock": mock.ANY}


def test_a_dead_process_lease_is_waited_out(seen):
    assert "Waiting up to" in seen["after stop"].err
    assert seen["after stop"].status == 0


def test_a_lease_outlives_a_failed_renewal(seen):
    assert seen["renewed"]


def test_a_lease_that_was_taken_over_is_left_to_its_new_holder(seen):
    assert seen["taken"] == (True, {".lock": b"another"})


def test_figures_reach_the_bucket_between_checkpoints(seen):
    assert json.loads(seen["open log"]["metrics.jsonl"]) == {"step": 1, "loss": 0.5}
    assert _scalars(seen["open log"]) == [(1, "loss", 0.5)]


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        ("no package", "pip install gcsfs"),
        ("no bucket", "gs://absent doesn't exist"),
        ("no access", "gs://private can't be read (Anonymous caller"),
        ("no name", "gs://BUCKET/FOLDER"),
        ("other cloud", "gs://BUCKET/FOLDER"),
    ],
)
def test_an_unusable_bucket_gets_one_line(seen, scene, message):
    assert seen[scene].status == 1
    (line,) = seen[scene].err.splitlines()
    assert message in line


def test_nothing_asks_for_credentials(seen):
    assert seen["unknown requests"] == []


if __name__ == "__main__":
    Path(sys.argv[1], "seen.pickle").write_bytes(pickle.dumps(_play(Path(sys.argv[1], "local"))))
