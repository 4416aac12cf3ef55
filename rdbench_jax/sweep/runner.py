"""Trains a sweep's members one team after another, and outlives those that fail."""

import logging
import time
import traceback
from collections.abc import Iterable, Sequence

from etils import epath
from ml_collections import ConfigDict

from rdbench_jax._core import escape
from rdbench_jax._platform import devices, hosts
from rdbench_jax._platform.devices import explain_exhaustion
from rdbench_jax.data import DatasetCache
from rdbench_jax.errors import Diverged, InUse, UserError
from rdbench_jax.runs.folder import FAILURE, Folder
from rdbench_jax.runs.frozen_data import Freezer
from rdbench_jax.runs.identity import identity
from rdbench_jax.runs.run import Run, finished_results
from rdbench_jax.sweep.plan import Member
from rdbench_jax.training.lengthening import check_lengthening, is_longer, lengthen
from rdbench_jax.training.progress import describe
from rdbench_jax.training.step import Step, build_steps
from rdbench_jax.training.train import train

# Members that differ only in their seed, and train side by side.
Team = Sequence[Member]

_LONGEST_MESSAGE, _SECONDS_BETWEEN_LINES = 500, 60
_MOST_RELEASED = 32  # steps. Freeing their programs costs a few seconds, so it is done in bulk.

_log = logging.getLogger(__name__)


def form_teams(seeds: Sequence[Member]) -> list[Team]:
    """The teams are the same on resuming, so that it is exact."""
    size = seeds[0].config.train.parallel_seeds
    return [seeds[start : start + size] for start in range(0, len(seeds), size)]


def _setting(config: ConfigDict, without: Iterable[str] = ()) -> str:
    return repr(identity(config) | dict.fromkeys(["seed", *without]))


def data_key(config: ConfigDict) -> tuple[str, str]:
    """Runs that are equal in it follow each other, so that their data is loaded once."""
    return config.data.to_json(), config.backbone.weights


def _by_data(teams: Iterable[Team]) -> list[Team]:
    """Seeds may change the data too."""
    by_data: dict[tuple[str, str], list[Team]] = {}
    for team in teams:
        by_data.setdefault(data_key(team[0].config), []).append(team)
    return [t for same in by_data.values() for t in sorted(same, key=lambda t: t[0].config.seed)]


class Runner:
    def __init__(self, root: epath.Path) -> None:
        self._root, self.datasets, self._freezer = root, DatasetCache(), Freezer()
        self._compiled: dict[str, list[Step]] = {}
        self._checked: dict[str, int] = {}  # each setting with its number of steps
        self._may_go_on: set[str] = set()
        self._described, self._told_at = "", time.monotonic()
        self._runs = self._begun = self._later_steps = self._released = 0

    def prepare(self, teams: Iterable[Team]) -> list[Team]:
        """The teams that have work left. Any mistake in them is refused here, and costs no time."""
        pending: list[Team] = []
        for team in _by_data(teams):
            unfinished = [member for member in team if not self._is_finished(member)]
            failures = {m.folder: self._folder(m).read(FAILURE) for m in unfinished}
            if any(failures.values()):
                left = [[m] for m in unfinished if not (failures[m.folder] or {}).get("final")]
            else:
                left = [unfinished] if unfinished else []
            if left:
                self._check(team[0])
            pending += left
        self.expect(pending)
        return pending

    def expect(self, teams: Sequence[Team], sign: int = 1) -> None:
        """Counts these among the work to come, or with a `sign` of -1, no longer."""
        self._runs += sign * sum(map(len, teams))
        self._later_steps += sign * sum(self._steps(team[0].config) for team in teams)

    def train(self, teams: Sequence[Team], keep: bool = False) -> None:
        """With `keep`, their compiled programs stay until they are released."""
        last_use = {_setting(team[0].config): index for index, team in enumerate(teams)}
        for index, team in enumerate(teams):
            config, names = team[0].config, ", ".join(member.folder for member in team)
            self._later_steps -= self._steps(config)
            self._begun += len(team)
            if is_due := time.monotonic() - self._told_at > _SECONDS_BETWEEN_LINES:
                self._told_at = time.monotonic()
            line = escape.terminal(f"[{self._begun}/{self._runs}] {names}")
            _log.log(logging.INFO if is_due else logging.DEBUG, line)
            self._attempt(team, self._later_steps)
            if last_use[_setting(config)] == index and not keep:
                self.release(config)

    def release(self, config: ConfigDict) -> None:
        self._released += len(self._compiled.pop(_setting(config), ()))
        if self._released >= _MOST_RELEASED:
            devices.forget_programs()
            self._released = 0

    def record_failure(self, name: str, message: str, final: bool, details: str = "") -> None:
        """A `final` failure would happen again, so it isn't retried."""
        _log.warning(escape.terminal(f"{name} failed. {message}"))
        folder = Folder(self._root / name)
        with folder.locked():
            folder.write(FAILURE, {"message": message, "final": final, "details": details})

    def _folder(self, member: Member) -> Folder:
        return Folder(self._root / member.folder)

    def _is_finished(self, member: Member) -> bool:
        config, folder = member.config, self._folder(member)
        if not is_longer(config, folder):
            return bool(finished_results(config, folder, self.datasets))
        if (setting := _setting(config)) not in self._may_go_on:
            check_lengthening(Run(config, self.datasets.load(config), folder))
            self._may_go_on.add(setting)
        return False

    def _check(self, member: Member) -> None:
        """One trial stands for all of a random search, whose draws are within their ranges."""
        if (setting := _setting(member.config, member.config.sweep.searched)) not in self._checked:
            self._checked[setting] = self._compiled_for(member)[-1].settings.steps

    def _steps(self, config: ConfigDict) -> int:
        return self._checked.get(_setting(config, config.sweep.searched), config.train.steps)

    def _compiled_for(self, member: Member) -> list[Step]:
        if (setting := _setting(member.config)) not in self._compiled:
            run = Run(member.config, self.datasets.load(member.config), self._folder(member))
            self._compiled[setting] = build_steps(member.config, run.networks)
        return self._compiled[setting]

    def _attempt(self, team: Team, later_steps: int) -> None:
        for member in team:
            self._folder(member).remove(FAILURE)
        try:
            steps = self._compiled_for(team[0])
            shared = steps[0].networks, self._freezer
            runs = [
                Run(m.config, self.datasets.load(m.config), self._folder(m), *shared) for m in team
            ]
            for run in runs:
                if is_longer(run.config, run.folder):
                    lengthen(run)
            if (description := runs[0].describe()) != self._described:
                describe(team[0].config, description)
            self._described = description
            train(runs, steps, later_steps)
            return
        except Exception as error:  # A run can fail in any way, and the others needn't wait.
            final = isinstance(error, Diverged)
            # All hosts see a run diverge. After any other error they may be out of step.
            if isinstance(error, InUse) or (hosts.is_connected() and not final):
                raise
            kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
            cause = explain_exhaustion(error, trains=True) or f"{kind}{error}"
            message = " ".join(cause.split())[:_LONGEST_MESSAGE]
            details = traceback.format_exc()
        if len(team) == 1:
            self.record_failure(team[0].folder, message, final, details)
        else:
            for member in team:
                self._attempt([member], later_steps)
