"""Processes that do a thread's work, so that threads needn't share one interpreter.

`multiprocessing` won't do: forking is unsafe once JAX has started, and its other ways run the
user's script again. These workers also miss the signals that are meant for the run, which needs
them until it has saved, and they end with it however it dies.
"""

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from typing import IO, Any, TypeVar, cast

Result = TypeVar("Result")

_idle: deque["subprocess.Popen[bytes]"] = deque()
os.register_at_fork(after_in_child=_idle.clear)


def usable_cores() -> int:
    """Under Slurm or in a container, these are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,
    )


def _end(worker: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(BrokenPipeError), worker:
        worker.kill()


@atexit.register
def _end_all() -> None:
    while _idle:
        _end(_idle.pop())


def _send(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def in_worker(function: Callable[..., Result], *arguments: Any) -> Result:
    """`function(*arguments)`, in an idle worker or a new one. It must not print."""
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _start()
    try:
        _send((os.getcwd(), function, arguments), cast(IO[bytes], worker.stdin))
        result = pickle.load(cast(IO[bytes], worker.stdout))
    except BaseException as error:
        _end(worker)
        if not isinstance(error, BrokenPipeError | EOFError | pickle.UnpicklingError):
            raise
        raise RuntimeError(
            f"A worker process ended with status {worker.returncode}. If it printed no error, the "
            "machine may be out of memory."
        ) from error
    _idle.append(worker)
    return cast(Result, result)


def _serve() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # to end quietly if the run has died
    while True:
        try:
            folder, function, arguments = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            return
        os.chdir(folder)
        _send(function(*arguments), sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
