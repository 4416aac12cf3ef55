"""Trains a sweep's members one team after another, and outlives those that fail."""

import logging
import traceback
from collections.abc import Iterable, Sequence

from etils import epath
from ml_collections import ConfigDict

from rdbench_jax._core import escape
from rdbench_jax._platform import hosts
from rdbench_jax.data import DatasetCache
from rdbench_jax.errors import Diverged, InUse, UserError
from rdbench_jax.report.start import describe_start
from rdbench_jax.runs.folder import FAILURE, Folder
from rdbench_jax.runs.identity import identity
from rdbench_jax.runs.run import Run, finished_results
from rdbench_jax.runs.stages import complete
from rdbench_jax.sweep.plan import Member
from rdbench_jax.training.trainer import Trainer, make_trainers

# Members that differ only in their seed, and train side by side.
Team = Sequence[Member]

_LONGEST_MESSAGE = 500

_log = logging.getLogger(__name__)


def form_teams(seeds: Sequence[Member]) -> list[Team]:
    """The teams are the same on resuming, so that it is exact."""
    size = seeds[0].config.train.parallel_seeds
    return [seeds[start : start + size] for start in range(0, len(seeds), size)]


def _setting(config: ConfigDict) -> str:
    return repr(identity(config) | {"seed": None})


def _by_data(teams: Iterable[Team]) -> list[Team]:
    """Runs on the same data follow each other, so that it is loaded once. Seeds may change it."""
    by_data: dict[tuple[str, str], list[Team]] = {}
    for team in teams:
        config = team[0].config
        by_data.setdefault((config.data.to_json(), config.backbone.weights), []).append(team)
    return [t for same in by_data.values() for t in sorted(same, key=lambda t: t[0].config.seed)]


class Runner:
    def __init__(self, root: epath.Path) -> None:
        self._root, self.datasets = root, DatasetCache()
        self._trainers: dict[str, list[Trainer]] = {}
        self._described = ""

    def prepare(self, teams: Iterable[Team]) -> list[Team]:
        """The teams that have work left. Any mistake in them is refused here, and costs no time."""
        pending: list[Team] = []
        for team in _by_data(teams):
            unfinished = [
                member
                for member in team
                if not finished_results(member.config, self._folder(member), self.datasets)
            ]
            failures = {m.folder: self._folder(m).read(FAILURE) for m in unfinished}
            if any(failures.values()):
                left = [[m] for m in unfinished if not (failures[m.folder] or {}).get("final")]
            else:
                left = [list(team)] if unfinished else []
            if left:
                self._check(team[0])
            pending += left
        return pending

    def train(self, teams: Sequence[Team]) -> None:
        last_use = {_setting(team[0].config): index for index, team in enumerate(teams)}
        runs, begun = sum(map(len, teams)), 0
        later_steps = sum(team[0].config.train.steps for team in teams)
        for index, team in enumerate(teams):
            config = team[0].config
            later_steps -= config.train.steps
            begun += len(team)
            _log.info(escape.terminal(f"[{begun}/{runs}] {', '.join(m.folder for m in team)}"))
            self._attempt(team, later_steps)
            # A candidate's programs are needed again if it wins.
            if last_use[_setting(config)] == index and not config.sweep.rule:
                del self._trainers[_setting(config)]

    def record_failure(self, name: str, message: str, final: bool, details: str = "") -> None:
        """A `final` failure would happen again, so it isn't retried."""
        _log.warning(escape.terminal(f"{name} failed. {message}"))
        folder = Folder(self._root / name)
        with folder.locked():
            folder.write(FAILURE, {"message": message, "final": final, "details": details})

    def _folder(self, member: Member) -> Folder:
        return Folder(self._root / member.folder)

    def _check(self, member: Member) -> None:
        if (setting := _setting(member.config)) not in self._trainers:
            run = Run(member.config, self.datasets.load(member.config), self._folder(member))
            self._trainers[setting] = make_trainers(member.config, run.networks)

    def _attempt(self, team: Team, later_steps: int) -> None:
        trainers = self._trainers[_setting(team[0].config)]
        for member in team:
            self._folder(member).remove(FAILURE)
        try:
            runs = [
                Run(m.config, self.datasets.load(m.config), self._folder(m), trainers[0].networks)
                for m in team
            ]
            if (description := describe_start(runs[0])) != self._described:
                _log.info(description)
            self._described = description
            complete(trainers, runs, later_steps)
            return
        except Exception as error:  # A run can fail in any way, and the others needn't wait.
            final = isinstance(error, Diverged)
            # All hosts see a run diverge. After any other error they may be out of step.
            if isinstance(error, InUse) or (hosts.is_connected() and not final):
                raise
            kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
            message = " ".join(f"{kind}{error}".split())[:_LONGEST_MESSAGE]
            details = traceback.format_exc()
        if len(team) == 1:
            self.record_failure(team[0].folder, message, final, details)
        else:
            for member in team:
                self._attempt([member], later_steps)
