"""A user's machine for the launch scripts: a checkout, and a PATH that holds only mocks and
plain tools, so that a real gcloud, sbatch or pip is out of reach."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
MOCKS = Path(__file__).with_name("mocks")
TOOLS = (
    *("bash", "cat", "cksum", "cp", "cut", "date", "dirname", "env", "flock", "git", "grep"),
    *("gzip", "mkdir", "mktemp", "nohup", "rm", "sed", "setsid", "sleep", "sort", "tail", "tar"),
    *("touch", "true", "uname"),
)
PATIENCE = 300  # seconds: only ends a test that hangs

RUN = ["--config=digits_did", "--workdir=gs://bucket/run"]
AWKWARD = [
    "--config=my config.py:method=erm,bias=a b",
    "--workdir",
    '/shared/it\'s  a "run"',
    "--config.a=$HOME $(touch injected) `touch injected`",
    "--config.b=two\nlines\n",
    "--config.c=back\\slash \\' & ; | * ! # {x,y} %s\té",
    *("", "~", "--", "--help", "--dry-run"),
]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "The awaited condition never came about."
        time.sleep(0.02)


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


class Machine:
    def __init__(self, folder):
        self.root, self.checkout = folder / "mock", folder / "the user's checkout"
        self.home = folder / "home"
        self._background = []
        for name in ("bin", "hidden", "faults", "starts", "tmp"):
            (self.root / name).mkdir(parents=True)
        self.home.mkdir()
        self.env = {
            "PATH": str(self.root / "bin"),
            "HOME": str(self.home),
            "TMPDIR": str(self.root / "tmp"),
            "MOCK_ROOT": str(self.root),
            "JAX_PLATFORMS": "cpu",
        }
        self.python = self.root / "hidden/python"
        self._fill_path()
        self._fill_checkout()
        self.plan([0, 0])

    def _fill_path(self):
        for tool in TOOLS:
            (self.root / "bin" / tool).symlink_to(shutil.which(tool))
        programs = {
            "hidden/python": [],
            "hidden/uv": ["-IS", MOCKS / "installers.py", "uv"],
            "bin/python3": ["-IS", MOCKS / "installers.py", "python3"],
            "bin/gcloud": ["-IS", MOCKS / "gcloud.py"],
        }
        for name in ("sbatch", "srun", "squeue", "scontrol"):
            programs[f"bin/{name}"] = ["-IS", MOCKS / "slurm.py", name]
        for name, arguments in programs.items():
            command = shlex.join(map(str, [sys.executable, *arguments]))
            (self.root / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.root / name).chmod(0o755)

    def _fill_checkout(self):
        shutil.copytree(REPOSITORY / "launch", self.checkout / "launch")
        (self.checkout / "rdbench_jax").mkdir()
        (self.checkout / "rdbench_jax/__init__.py").touch()
        shutil.copy(MOCKS / "main.py", self.checkout / "rdbench_jax")
        for name in ("setup.py", ".gitignore"):
            shutil.copy(REPOSITORY / name, self.checkout)
        self.git("init")
        self.git("add", ".")

    def use_real_library(self):
        for name in ("rdbench_jax", "configs"):
            shutil.copytree(REPOSITORY / name, self.checkout / name, dirs_exist_ok=True)
        self.git("add", ".")

    def edit_main(self):
        main = self.checkout / "rdbench_jax/main.py"
        main.write_text(main.read_text().replace('"committed"', '"edited"'))

    def git(self, *arguments):
        subprocess.run(
            ["git", *arguments], cwd=self.checkout, env=self.env, check=True, capture_output=True
        )

    def spawn(self, script, *arguments, wrap=list):
        process = subprocess.Popen(
            wrap([self.checkout / "launch" / script, *arguments]),
            cwd=self.home,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._background.append(process)
        return process

    def finish(self, process, status=0):
        stdout, stderr = process.communicate(timeout=PATIENCE)
        assert process.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def run(self, script, *arguments, status=0, wrap=list):
        return self.finish(self.spawn(script, *arguments, wrap=wrap), status)

    def tpu(self, verb, *arguments, name="pod", **options):
        return self.run(f"tpu_{verb}.sh", name, "--zone=us-central2-b", *arguments, **options)

    def plan(self, *starts):
        (self.root / "plan").write_text(json.dumps(starts))

    def fault(self, name):
        (self.root / "faults" / name).touch()

    def calls(self, *words):
        return [call for call in read_lines(self.root / "calls") if set(words) <= set(call)]

    def starts(self):
        """The stand-in's records, by worker and then by time."""
        return [json.loads(path.read_text()) for path in sorted((self.root / "starts").iterdir())]

    def await_starts(self, count):
        wait_for(lambda: len(self.starts()) >= count)
        return self.starts()

    def resources(self):
        groups = ("tpu-vm", "queued-resources")
        return {f"{group}/{path.name}" for group in groups for path in self.root.glob(f"{group}/*")}

    def homes(self):
        return [self.root / "tpu-vm/pod" / worker for worker in "01"]

    def let_finish(self):
        (self.root / "finish").touch()

    def close(self):
        self.let_finish()
        for process in self._background:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
