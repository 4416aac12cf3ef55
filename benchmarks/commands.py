"""Whole commands, as a user waits for them, and what their time goes on."""

import json
import os
import shutil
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
from benchmarks.timing import Unavailable, spread

_CHECKOUT = Path(__file__).parents[1]
_FROZEN = "--config=dogs_cats_bfr:scale=frozen"


class _Timing(NamedTuple):
    total: float
    seconds: Mapping[str, float]  # of each phase
    peak_bytes: int


def _time(checkout: Path, arguments: Sequence[str], cache: Path) -> _Timing:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "phases.json")
        command = [sys.executable, phases.__file__, out, *arguments, f"--workdir={folder}/run"]
        environment = os.environ | {"RDBENCH_CACHE_DIR": str(cache)}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        if data := environment.get("RDBENCH_DATA_DIR"):
            environment["RDBENCH_DATA_DIR"] = os.path.abspath(data)
        start = perf_counter()
        run = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)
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


def _in_turns(
    arguments: Sequence[str], rounds: int, filling: Sequence[str] = (), compiles: bool = True
) -> None:
    """Beside the checkout in $RDBENCH_OTHER_CHECKOUT, if any. `filling` first fills the caches."""
    checkouts = {"this checkout": _CHECKOUT}
    if other := os.environ.get("RDBENCH_OTHER_CHECKOUT"):
        checkouts["the other"] = Path(other)
    timings: dict[str, list[_Timing]] = {name: [] for name in checkouts}
    with tempfile.TemporaryDirectory() as caches:
        for name in checkouts if filling else ():
            timings[f"{name}, filling"] = [_time(checkouts[name], filling, Path(caches, name))]
        for index in range(max(2, rounds // 2)):
            for name in list(checkouts)[:: -1 if index % 2 else 1]:
                if compiles:
                    shutil.rmtree(Path(caches, name, "programs"), ignore_errors=True)
                timings[name].append(_time(checkouts[name], arguments, Path(caches, name)))
    _show(f"{' '.join(arguments)}: medians of {index + 1} rounds", timings)
    if other:
        pairs = zip(*map(timings.get, checkouts), strict=True)
        print(f"This over the other: {spread([a.total / b.total for a, b in pairs])}", flush=True)


def _require_data(name: str) -> None:
    if not (root := os.environ.get("RDBENCH_DATA_DIR")):
        raise Unavailable(f"it needs the folder {name} in $RDBENCH_DATA_DIR, which isn't set")
    if not Path(root, name).is_dir():
        raise Unavailable(f"it needs the folder {name} in $RDBENCH_DATA_DIR, which is {root}")


def cmnist(rounds: int) -> None:
    _require_data("mnist")
    _in_turns(["--config=cmnist_did:scale=small"], rounds)


def quickstart(rounds: int) -> None:
    _in_turns(["--config=quickstart"], rounds)


def frozen_run(rounds: int) -> None:
    """With its comparison with ERM."""
    _require_data("dogs_and_cats")
    _in_turns([_FROZEN], rounds, filling=[_FROZEN])


def frozen_again(rounds: int) -> None:
    """The same, with the compiled programs cached too."""
    _require_data("dogs_and_cats")
    _in_turns([_FROZEN], rounds, filling=[_FROZEN], compiles=False)


def frozen_sweep(rounds: int) -> None:
    _require_data("dogs_and_cats")
    seeds = "--config.sweep.seed=0,1,2,3,4"
    methods = "--config.sweep.method=erm,dfr,afr,jtt,group_dro,group_dro+bfr"
    _in_turns([_FROZEN, methods, seeds], rounds, filling=[f"{_FROZEN},method=erm", seeds])
