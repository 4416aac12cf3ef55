import os
import signal
import subprocess
import sys

import pytest

from rdbench_jax._platform.prefetch import in_worker
from tests.tiny_runs import ROOT

# It has no guard for `__main__`, as many scripts don't.
SCRIPT = """
import os, signal
from rdbench_jax._platform.prefetch import in_worker
print(in_worker(eval, "sorted({'jax', 'flax'} & set(__import__('sys').modules))"), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_worker_is_reused_outlasts_sigterm_and_follows_the_folder(tmp_path, monkeypatch):
    worker = in_worker(os.getpid)
    assert worker != os.getpid()
    os.kill(worker, signal.SIGTERM)
    monkeypatch.chdir(tmp_path)
    assert (in_worker(os.getpid), in_worker(os.getcwd)) == (worker, str(tmp_path))


def test_a_worker_that_dies_is_reported_and_replaced():
    with pytest.raises(RuntimeError, match="status 3"):
        in_worker(os._exit, 3)
    assert in_worker(abs, -2) == 2


def test_workers_are_light_and_end_with_a_killed_run(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    # A worker that lived on would hold standard error open, and this would time out.
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, script], capture_output=True, env=environment, timeout=60
    )
    assert (done.stdout, done.stderr) == (b"[]\n", b"")
