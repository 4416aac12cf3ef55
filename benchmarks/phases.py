"""Runs rdbench_jax.main, and writes what its time went on: python phases.py OUT.json ARGUMENT ...

It looks at the main thread's stack a hundred times a second, so it needs no hook in the package and
works on any version of it. The version is that of the current folder.
"""

import collections
import json
import re
import resource
import runpy
import sys
import threading
import time
import traceback
from pathlib import Path

# The first phase whose pattern is in the name of any file on the stack.
PHASES = {
    "import": r"importlib\._bootstrap",
    "compilation": r"jax/_src/(compiler|interpreters/mlir|interpreters/partial_eval)\.py",
    "assessment": r"rdbench_jax/(evaluation/|diagnostics/)",
    "data": r"rdbench_jax/(data/|runs/frozen_data)",
    "training": r"rdbench_jax/training/",
    "other": "",
}


def _watch(seconds: dict[str, float], done: threading.Event) -> None:
    before = time.perf_counter()
    while not done.wait(0.01):
        stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
        files = " ".join({frame.f_code.co_filename for frame, _ in stack})
        phase = next(name for name, pattern in PHASES.items() if re.search(pattern, files))
        now = time.perf_counter()
        seconds[phase], before = seconds[phase] + now - before, now


def main() -> None:
    out, sys.path[0] = Path(sys.argv.pop(1)), "."
    seconds, done = collections.defaultdict(float), threading.Event()
    watcher = threading.Thread(target=_watch, args=(seconds, done))
    watcher.start()
    try:
        runpy.run_module("rdbench_jax.main", run_name="__main__", alter_sys=True)
    finally:
        done.set()
        watcher.join()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        out.write_text(json.dumps({"seconds": seconds, "peak_bytes": peak}))


if __name__ == "__main__":
    main()
