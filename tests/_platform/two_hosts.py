"""Runs `main` as two hosts, and prints how each ended as JSON.

Arguments: a folder, a signal for host 1 once that folder has a checkpoint (or 0), main's flags.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def start_host(rank, workdir, flags):
    environment = os.environ | {
        "RDBENCH_COORDINATOR_ADDRESS": "127.0.0.1:7000",
        "RDBENCH_NUM_PROCESSES": "2",
        "RDBENCH_PROCESS_ID": str(rank),
    }
    command = [sys.executable, "-m", "rdbench_jax.main", *flags, f"--workdir={workdir}"]
    with open(f"{workdir}.{rank}.log", "w") as log:
        return subprocess.Popen(command, env=environment, stdout=log, stderr=log)


def main(workdir, signal, *flags):
    hosts = [start_host(rank, workdir, flags) for rank in (0, 1)]
    try:
        if int(signal):
            while hosts[1].poll() is None and not any(Path(workdir).glob("checkpoints/*[0-9]")):
                time.sleep(0.01)
            hosts[1].send_signal(int(signal))
        statuses = [host.wait(timeout=300) for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    logs = [Path(f"{workdir}.{rank}.log").read_text() for rank in (0, 1)]
    print(json.dumps([statuses, logs]))


if __name__ == "__main__":
    main(*sys.argv[1:])
