"""Finds the runs in folders, and sorts them into finished and not. It needs no data set."""

import dataclasses
import os
from collections.abc import Collection, Iterable, Iterator

from etils import epath
from ml_collections import ConfigDict

from rdbench_jax._platform.files import is_remote
from rdbench_jax.configuration.sweeps import is_sweep, is_trial
from rdbench_jax.errors import UserError
from rdbench_jax.runs.folder import ERM, FAILURE, MEMBERS, SUPERSEDED, Folder, Stored

_DEEPEST = 4


@dataclasses.dataclass
class Findings:
    runs: list[Stored] = dataclasses.field(default_factory=list)
    unfinished: list[str] = dataclasses.field(default_factory=list)
    failed: dict[str, str] = dataclasses.field(default_factory=dict)
    unreadable: list[str] = dataclasses.field(default_factory=list)  # the messages
    tuning_runs: int = 0
    set_aside: list[str] = dataclasses.field(default_factory=list)  # by their sweeps
    configs: list[ConfigDict] = dataclasses.field(default_factory=list)  # of all, finished or not

    def notes(self) -> list[str]:
        """What is left out of every figure."""
        notes = [f"Failed, and left out: {path}. {why}" for path, why in self.failed.items()]
        notes += [f"Unreadable, and left out: {message}" for message in self.unreadable]
        if self.unfinished:
            notes.append(f"Unfinished, and left out: {', '.join(self.unfinished)}.")
        if self.tuning_runs:
            notes.append(f"Tuning runs, left out: {self.tuning_runs}.")
        if self.set_aside:
            notes.append(f"No longer in their sweep, and left out: {', '.join(self.set_aside)}.")
        return notes


def _read_run(folder: Folder, findings: Findings, is_outdated: bool) -> None:
    config, stored = folder.config(), None if is_outdated else folder.stored()
    findings.configs += [config] if config else []
    if not stored and (failure := folder.read(FAILURE)):
        findings.failed[str(folder.path)] = failure.get("message", "")
    elif config and is_trial(config):
        findings.tuning_runs += 1
    elif stored:
        findings.runs.append(stored)
    else:
        findings.unfinished.append(str(folder.path))


def read_runs(
    folders: Iterable[str | os.PathLike[str]], outdated: Collection[epath.Path] = ()
) -> Findings:
    """Each folder is one run's. One that is named twice, by whatever path, is read once.

    The results in `outdated` folders don't count.
    """
    findings, seen = Findings(), set()
    for workdir in map(Folder, folders):
        place = str(workdir.path) if is_remote(workdir.path) else os.path.realpath(workdir.path)
        if place not in seen:
            seen.add(place)
            try:
                _read_run(workdir, findings, workdir.path in outdated)
            except (UserError, OSError) as error:
                findings.unreadable.append(str(error))
    return findings


def _run_folders(folder: epath.Path, depth: int, set_aside: list[str]) -> Iterator[epath.Path]:
    """Adds the folders that a sweep no longer reports to `set_aside`."""
    workdir, listed, unlisted = Folder(folder), [], []
    try:
        if config := workdir.config():
            if not is_sweep(config):
                yield folder
                return
            members = workdir.read(MEMBERS) or {}
            listed, unlisted = members.get("folders", []), [*members.get("dropped", ()), SUPERSEDED]
        elif (folder / FAILURE).exists():
            yield folder
    except UserError:
        yield folder  # Reading it as a run says what is wrong. Its subfolders may be sound.
    yield from (folder / name for name in listed)
    for child in sorted(folder.iterdir()) if depth else ():
        if child.name in unlisted:
            set_aside.append(str(child))
        elif child.name not in listed and not child.name.startswith(".") and child.is_dir():
            yield from _run_folders(child, depth - 1, set_aside)


def find_runs(folders: Iterable[str | os.PathLike[str]], with_erm: bool = False) -> Findings:
    """The runs in these folders and below, with those that a sweep has yet to start.

    `with_erm` adds the runs of ERM that single runs have trained to compare themselves with.
    """
    found: list[epath.Path] = []
    set_aside: list[str] = []
    for path in (Folder(folder).path for folder in folders):
        if not path.is_dir():
            raise UserError(f"{path} is no folder. Name the --workdir of a run or a sweep.")
        if not (here := list(_run_folders(path, _DEEPEST, set_aside))):
            raise UserError(
                f"{path} holds no run, nor do its subfolders {_DEEPEST} levels down. Name the "
                "--workdir of a run or a sweep."
            )
        found += here
    if with_erm:
        found += [path / ERM for path in found if (path / ERM).is_dir() and path / ERM not in found]
    findings = read_runs(found)
    findings.set_aside = [path for path in set_aside if epath.Path(path) not in found]
    return findings
