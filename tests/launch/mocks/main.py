"""Stands in for rdbench_jax.main: records how it was started, then follows $MOCK_ROOT/plan.

The plan holds, for each start, an action per worker: an exit status, "train" (until SIGTERM or
the file `finish`) or "hang" (the same, but deaf to SIGTERM).
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

EDITION = "committed"


def released(root):
    return (root / "finish").exists() or not root.exists()


def main():
    root, worker = Path(os.environ["MOCK_ROOT"]), int(os.environ["RDBENCH_PROCESS_ID"])
    start = len(list((root / "starts").glob(f"{worker}-*")))
    action = json.loads((root / "plan").read_text())[start][worker]
    signal.signal(signal.SIGTERM, signal.SIG_IGN if action == "hang" else lambda *_: sys.exit(143))
    print(f"worker {worker}, start {start}")

    record = {"argv": sys.argv[1:], "env": dict(os.environ), "edition": EDITION}
    draft = root / f"draft-{worker}"
    draft.write_text(json.dumps({**record, "pid": os.getpid(), "parent": os.getppid()}))
    draft.rename(root / "starts" / f"{worker}-{start}")

    # Like real hosts, the workers go on only once all of them have joined.
    count = int(os.environ["RDBENCH_NUM_PROCESSES"])
    while len(list((root / "starts").glob(f"*-{start}"))) < count and not released(root):
        time.sleep(0.02)
    if isinstance(action, int):
        sys.exit(action)
    while not released(root):
        time.sleep(0.02)
    print(f"worker {worker} is done")


if __name__ == "__main__":
    main()
