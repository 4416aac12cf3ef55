"""Tiny runs on the bundled digits, and ways to look at what they leave."""

import json
import os
import subprocess
import sys
from pathlib import Path

from rdbench_jax.configuration import load_config
from rdbench_jax.configuration.loading import ConfigRequest
from rdbench_jax.sweep.plan import plan_cells

ROOT = Path(__file__).parents[1]
TINY = {
    "sweep.method": "",
    "sweep.seed": "",
    "train.steps": 40,
    "train.batch_size": 64,
    "train.steps_per_dispatch": 5,
    "train.log_every": 10,
    "train.eval_every": 20,
    "train.checkpoint_every": 10,
    "train.eval_batch_size": 2048,
    "bfr.normalize": False,
    "monitor.layers": "",
    "stress.enabled": False,
}


def tiny_config(options="", **overrides):
    """A keyword's double underscore stands for a dot."""
    return load_config(f"digits_did:{options}", TINY | _dotted(overrides))


def tiny_flags(options="", **overrides):
    fields = TINY | _dotted(overrides)
    flags = [f"--config=digits_did:{options}", *(f"--config.{k}={v}" for k, v in fields.items())]
    return [*flags, "--verbose"]


def _dotted(overrides):
    return {name.replace("__", "."): value for name, value in overrides.items()}


def start_main(flags, workdir, **environment):
    command = [sys.executable, "-m", "rdbench_jax.main", *flags, f"--workdir={workdir}"]
    return subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def read_results(workdir):
    return json.loads((workdir / "results.json").read_text())


def read_log(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def saved_steps(workdir):
    names = (path.name for path in workdir.glob("checkpoints/*"))
    return sorted(int(name) for name in names if name.isdecimal())


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def sweep_members(spec, flags):
    """One config for each run that the sweep may report."""
    cells = plan_cells(ConfigRequest.parse(spec, flags))
    return [m.config for cell in cells for c in cell.candidates for m in cell.reported(c)]
