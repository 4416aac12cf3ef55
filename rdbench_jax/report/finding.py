"""Finds the runs in folders, and reads what they left. It needs no data set."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from rdbench_jax._platform.files import is_remote
from rdbench_jax.configuration.base import absent_fields
from rdbench_jax.configuration.sweeps import is_sweep
from rdbench_jax.configuration.values import flatten, unflatten
from rdbench_jax.errors import UserError
from rdbench_jax.report.run import Results
from rdbench_jax.runs.folder import RECORD_KEYS, Workdir
from rdbench_jax.runs.provenance import Digests

MEMBERS = "members.json"  # a sweep's list of the folders that it is to report
FAILURE = "failure.json"  # why a sweep's run stopped

_CONFIG, _RESULTS = "config.json", "results.json"
_DEEPEST = 4
_IN_EVERY_CONFIG = {"method", "bias", "model", "scale", "seed", "data.name", "sweep.seed"}
_IN_ALL_RESULTS = {"run", "selection", "group_labels_used", "test", "intervals", "groups", "data"}


@dataclasses.dataclass(frozen=True)
class StoredRun:
    path: epath.Path
    config: ConfigDict
    digests: Digests
    results: Results

    @functools.cached_property
    def log(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`; none if it is missing or damaged."""
        try:
            return list(map(json.loads, (self.path / "metrics.jsonl").read_text().splitlines()))
        except (OSError, ValueError):
            return []


@dataclasses.dataclass
class Findings:
    runs: list[StoredRun] = dataclasses.field(default_factory=list)
    unfinished: list[str] = dataclasses.field(default_factory=list)
    failed: dict[str, str] = dataclasses.field(default_factory=dict)
    unreadable: list[str] = dataclasses.field(default_factory=list)  # the messages
    tuning_runs: int = 0
    configs: list[ConfigDict] = dataclasses.field(default_factory=list)  # of all, finished or not

    def notes(self) -> list[str]:
        """What is left out of every figure."""
        notes = [f"Failed, and left out: {path}. {why}" for path, why in self.failed.items()]
        notes += [f"Unreadable, and left out: {message}" for message in self.unreadable]
        if self.unfinished:
            notes.append(f"Unfinished, and left out: {', '.join(self.unfinished)}.")
        if self.tuning_runs:
            notes.append(f"Tuning runs, left out: {self.tuning_runs}.")
        return notes


def _read_config(workdir: Workdir) -> tuple[ConfigDict, Digests] | None:
    """The stored config, and the digests of what it read."""
    record = workdir.read(_CONFIG)
    if record is None:
        if workdir.results() is None:
            return None
        raise UserError(f"{workdir.path} has no {_CONFIG}, so what was run is unknown.")
    fields = absent_fields() | flatten({k: v for k, v in record.items() if k not in RECORD_KEYS})
    if not fields.keys() >= _IN_EVERY_CONFIG:
        raise UserError(f"{workdir.path / _CONFIG} is no run's config.")
    return unflatten(fields), Digests.stored(record)


def _read_run(workdir: Workdir, findings: Findings) -> None:
    stored, results = _read_config(workdir), workdir.results()
    findings.configs += stored[:1] if stored else ()
    if not results and (failure := workdir.read(FAILURE)):
        findings.failed[str(workdir.path)] = failure.get("message", "")
    elif stored and stored[0].seed in stored[0].sweep.tuning_seed:
        findings.tuning_runs += 1
    elif not (stored and results):
        findings.unfinished.append(str(workdir.path))
    elif not results.keys() >= _IN_ALL_RESULTS:
        raise UserError(f"{workdir.path / _RESULTS} lacks a run's results.")
    else:
        findings.runs.append(StoredRun(workdir.path, *stored, results))


def read_runs(folders: Iterable[str | os.PathLike[str]]) -> Findings:
    """Each folder is one run's. One that is named twice, by whatever path, is read once."""
    findings, seen = Findings(), set()
    for workdir in map(Workdir, folders):
        place = str(workdir.path) if is_remote(workdir.path) else os.path.realpath(workdir.path)
        if place not in seen:
            seen.add(place)
            try:
                _read_run(workdir, findings)
            except (UserError, OSError) as error:
                findings.unreadable.append(str(error))
    return findings


def _run_folders(folder: epath.Path, depth: int) -> Iterator[epath.Path]:
    workdir, listed = Workdir(folder), []
    try:
        if stored := _read_config(workdir):
            if not is_sweep(stored[0]):
                yield folder
                return
            listed = (workdir.read(MEMBERS) or {}).get("folders", [])
        elif (folder / FAILURE).exists():
            yield folder
    except UserError:
        yield folder  # Reading it as a run says what is wrong. Its subfolders may be sound.
    yield from (folder / name for name in listed)
    for child in sorted(folder.iterdir()) if depth else ():
        if child.name not in listed and not child.name.startswith(".") and child.is_dir():
            yield from _run_folders(child, depth - 1)


def find_runs(folders: Iterable[str | os.PathLike[str]]) -> Findings:
    """The runs in these folders and below, with those that a sweep has yet to start."""
    found: list[epath.Path] = []
    for path in (Workdir(folder).path for folder in folders):
        if not path.is_dir():
            raise UserError(f"{path} is no folder. Name the --workdir of a run or a sweep.")
        if not (here := list(_run_folders(path, _DEEPEST))):
            raise UserError(
                f"{path} holds no run, nor do its subfolders {_DEEPEST} levels down. Name the "
                "--workdir of a run or a sweep."
            )
        found += here
    return read_runs(found)
