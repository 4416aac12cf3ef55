"""sbatch, srun, squeue and scontrol. sbatch runs the job at once, and again if it is requeued."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(os.environ["MOCK_ROOT"])
JOB_ID = "7"
SBATCH_FLAGS = {
    *("job-name", "nodes", "ntasks-per-node", "requeue", "open-mode", "signal"),
    *("gpus-per-node", "time", "partition", "comment"),
}


def split(argv, known):
    count = next(index for index, word in enumerate(argv) if not word.startswith("--"))
    flags = dict(word[2:].partition("=")[::2] for word in argv[:count])
    assert set(flags) <= known, flags
    return flags, argv[count:]


def sbatch(argv):
    flags, (script, *arguments) = split(argv, SBATCH_FLAGS)
    spooled = shutil.copy(script, ROOT / "slurm_script")
    environment = {
        **os.environ,
        "SLURM_JOB_ID": JOB_ID,
        "SLURM_NTASKS": str(int(flags["nodes"]) * int(flags["ntasks-per-node"])),
    }
    for restarts in range(1, 10):
        with open(f"slurm-{JOB_ID}.out", flags["open-mode"][0]) as log:
            job = subprocess.run(
                ["bash", spooled, *arguments], env=environment, stdout=log, stderr=log
            )
        (ROOT / "job-status").write_text(str(job.returncode))
        if not (ROOT / "requeued").exists():
            return
        assert "requeue" in flags
        (ROOT / "requeued").unlink()
        environment["SLURM_RESTART_COUNT"] = str(restarts)


def srun(argv):
    _, command = split(argv, {"label", "kill-on-bad-exit", "wait"})
    count = os.environ["SLURM_NTASKS"]
    tasks = [
        subprocess.Popen(
            command,
            env={
                **os.environ,
                "RDBENCH_COORDINATOR_ADDRESS": "127.0.0.1:8476",
                "RDBENCH_NUM_PROCESSES": count,
                "RDBENCH_PROCESS_ID": str(task),
            },
        )
        for task in range(int(count))
    ]
    statuses = [task.wait() for task in tasks]
    sys.exit(max(status if status >= 0 else 128 - status for status in statuses))


def squeue(argv):
    assert argv == ["--noheader", f"--jobs={JOB_ID}", "--format=%T"]
    print("COMPLETING" if (ROOT / "faults/cancelled").exists() else "RUNNING")


def scontrol(argv):
    assert argv == ["requeue", JOB_ID]
    (ROOT / "requeued").touch()


if __name__ == "__main__":
    with (ROOT / "calls").open("a") as calls:
        calls.write(json.dumps(sys.argv[1:]) + "\n")
    programs = {"sbatch": sbatch, "srun": srun, "squeue": squeue, "scontrol": scontrol}
    programs[sys.argv[1]](sys.argv[2:])
