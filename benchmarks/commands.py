"""Whole commands, as a user waits for them, and what their time goes on."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from tabulate import tabulate

from benchmarks import phases
from benchmarks.timing import Unavailable
from rdbench_jax.configuration import load_config

_CHECKOUT = Path(__file__).parents[1]


class _Timing(NamedTuple):
    total: float
    seconds: Mapping[str, float]  # of each phase
    peak_bytes: int


def _time(arguments: Sequence[str], cache: str | None = None) -> _Timing:
    """Without a `cache`, every cache is cold."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "phases.json")
        command = [sys.executable, phases.__file__, out, *arguments, f"--workdir={folder}/run"]
        environment = os.environ | {"RDBENCH_CACHE_DIR": cache or f"{folder}/cache"}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        if data := environment.get("RDBENCH_DATA_DIR"):
            environment["RDBENCH_DATA_DIR"] = os.path.abspath(data)
        start = perf_counter()
        run = subprocess.run(
            command, cwd=_CHECKOUT, env=environment, capture_output=True, text=True
        )
        if run.returncode:
            sys.exit(f"{' '.join(arguments)} failed:\n{run.stderr[-2000:]}")
        return _Timing(perf_counter() - start, **json.loads(out.read_text()))


def _show(title: str, timings: Mapping[str, Sequence[_Timing]]) -> None:
    rows = [
        [
            name,
            statistics.median(run.total for run in runs),
            *(statistics.median(run.seconds.get(p, 0) for run in runs) for p in phases.PHASES),
            max(run.peak_bytes for run in runs) / 1e9,
        ]
        for name, runs in timings.items()
    ]
    print(f"\n{title}")
    print(tabulate(rows, ["Seconds", "total", *phases.PHASES, "GB"], "github", floatfmt=".1f"))


def _cold(config: str, rounds: int) -> None:
    timings = [_time([f"--config={config}"]) for _ in range(max(2, rounds // 2))]
    _show(f"With cold caches: medians of {len(timings)} rounds", {config: timings})


def _require_data(name: str) -> None:
    if not (root := os.environ.get("RDBENCH_DATA_DIR")):
        raise Unavailable(f"it needs the folder {name} in $RDBENCH_DATA_DIR, which isn't set")
    if not Path(root, name).is_dir():
        raise Unavailable(f"it needs the folder {name} in $RDBENCH_DATA_DIR, which is {root}")


def cmnist(rounds: int) -> None:
    _require_data("mnist")
    _cold("cmnist_did:scale=small", rounds)


def quickstart(rounds: int) -> None:
    _cold("quickstart", rounds)


def methods(rounds: int) -> None:
    """Once, since it takes minutes."""
    _require_data("dogs_and_cats")
    names, config = load_config("leaderboard").sweep.method, "--config=dogs_cats_bfr:scale=frozen"
    with tempfile.TemporaryDirectory() as cache:
        filling = _time([f"{config},method=lff+did"], cache)
        # Only the photographs and their features stay cached.
        Path(cache, "programs").rename(Path(cache, "unused"))
        sweep = [config, f"--config.sweep.method={','.join(names)}", "--config.sweep.seed=0,1,2"]
        timing = _time(sweep, cache)
    _show(
        "Dogs & Cats on a frozen ResNet-18, stress tests included",
        {"lff+did, with cold caches": [filling], f"then {len(names)} methods x 3 seeds": [timing]},
    )
