"""Trains a sweep's members one team after another, and outlives those that fail."""

import contextlib
import logging
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
from etils import epath
from threadpoolctl import threadpool_limits

from rdbench_jax._core import escape
from rdbench_jax._platform import devices, hosts
from rdbench_jax._platform.devices import explain_exhaustion
from rdbench_jax.data import DatasetCache
from rdbench_jax.errors import Diverged, InUse, UserError
from rdbench_jax.runs.folder import FAILURE, Folder
from rdbench_jax.runs.run import Run, Shared, finished_results
from rdbench_jax.sweep.plan import Member
from rdbench_jax.sweep.teams import Team, form_teams, setting_of
from rdbench_jax.training.lengthening import check_lengthening, is_longer, lengthen
from rdbench_jax.training.progress import describe
from rdbench_jax.training.step import Step, build_steps
from rdbench_jax.training.train import train

_LONGEST_MESSAGE, _SECONDS_BETWEEN_LINES = 500, 60
_MOST_RELEASED = 32  # steps. Freeing their programs costs a few seconds, so it is done in bulk.

_log = logging.getLogger(__name__)


class _Checked(NamedTuple):
    steps: int
    is_small: bool


class _Failure(NamedTuple):
    message: str
    final: bool
    details: str

    @classmethod
    def of(cls, error: BaseException) -> "_Failure":
        """Raises an error that the sweep can't outlive."""
        final = isinstance(error, Diverged)
        # All hosts see a run diverge. After any other error they may be out of step.
        if isinstance(error, InUse) or (hosts.is_connected() and not final):
            raise error
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        cause = explain_exhaustion(error, trains=True) or f"{kind}{error}"
        details = "".join(traceback.format_exception(error))
        return cls(" ".join(cause.split())[:_LONGEST_MESSAGE], final, details)


class Runner:
    def __init__(self, root: epath.Path) -> None:
        self._root, self.datasets = root, DatasetCache()
        self._compiled: dict[str, list[Step]] = {}
        self._checked: dict[str, _Checked] = {}
        self._may_go_on: set[str] = set()
        self._assessor: Executor | None = None
        self._being_assessed: list[tuple[Team, Future[Any]]] = []
        self._described, self._told_at = "", time.monotonic()
        self._runs = self._begun = self._later_steps = self._released = 0

    def prepare(self, members: Iterable[Member]) -> list[Team]:
        """The teams that have work left. Any mistake in them is refused here, and costs no time."""
        pending: list[Team] = []
        for team in form_teams(members):
            unfinished = [member for member in team if not self._is_finished(member)]
            failures = {m.folder: self._folder(m).read(FAILURE) for m in unfinished}
            left = [m for m in unfinished if not (failures[m.folder] or {}).get("final")]
            fit = [self._check(m).is_small or m.config.train.parallel_seeds for m in left]
            stays_together = left and all(fit) and not any(failures.values())
            pending += [left] if stays_together else [[member] for member in left]
        self.expect(pending)
        return pending

    def expect(self, teams: Sequence[Team], sign: int = 1) -> None:
        """Counts these among the work to come, or with a `sign` of -1, no longer."""
        self._runs += sign * sum(map(len, teams))
        self._later_steps += sign * sum(self._check(team[0]).steps for team in teams)

    def train(self, teams: Sequence[Team]) -> None:
        last_use = {setting_of(m.config): index for index, team in enumerate(teams) for m in team}
        with self._assessing_meanwhile(teams):
            for index, team in enumerate(teams):
                self._later_steps -= self._check(team[0]).steps
                self._tell(team)
                self._attempt(team)
                self._release(setting for setting, last in last_use.items() if last == index)
            self._await_assessment()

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
        if (setting := setting_of(config)) not in self._may_go_on:
            check_lengthening(Run(config, self.datasets.load(config), folder))
            self._may_go_on.add(setting)
        return False

    def _check(self, member: Member) -> _Checked:
        """One trial stands for all of a random search, whose draws are within their ranges."""
        setting = setting_of(member.config, member.config.sweep.searched)
        if setting not in self._checked:
            run, steps = self._build(member)
            self._checked[setting] = _Checked(steps[-1].settings.steps, run.is_small)
        return self._checked[setting]

    def _build(self, member: Member) -> tuple[Run, list[Step]]:
        config, setting = member.config, setting_of(member.config)
        networks = self._compiled[setting][0].networks if setting in self._compiled else None
        shared = Shared.of(self.datasets)
        run = Run(config, self.datasets.load(config), self._folder(member), networks, shared)
        if setting not in self._compiled:
            self._compiled[setting] = build_steps(config, run.networks)
        return run, self._compiled[setting]

    def _release(self, settings: Iterable[str]) -> None:
        self._released += sum(len(self._compiled.pop(setting, ())) for setting in settings)
        if self._released >= _MOST_RELEASED:
            self._await_assessment()
            devices.forget_programs()
            self._released = 0

    def _tell(self, team: Team) -> None:
        self._begun += len(team)
        if is_due := time.monotonic() - self._told_at > _SECONDS_BETWEEN_LINES:
            self._told_at = time.monotonic()
        line = f"[{self._begun}/{self._runs}] {', '.join(member.folder for member in team)}"
        _log.log(logging.INFO if is_due else logging.DEBUG, escape.terminal(line))

    @contextlib.contextmanager
    def _assessing_meanwhile(self, teams: Sequence[Team]) -> Iterator[None]:
        """A small run is assessed while the next one trains, since neither fills the machine."""
        with contextlib.ExitStack() as stack:
            self._assessor = None
            # Several devices must all be given their programs in one order.
            if jax.device_count() == 1 and all(self._check(team[0]).is_small for team in teams):
                # Otherwise one thread's limit would change how the other's products round.
                stack.enter_context(threadpool_limits(1, "blas"))
                self._assessor = stack.enter_context(ThreadPoolExecutor(1))
            yield

    def _attempt(self, team: Team) -> None:
        for member in team:
            self._folder(member).remove(FAILURE)
        try:
            runs, steps = zip(*map(self._build, team), strict=True)
            for run in runs:
                if is_longer(run.config, run.folder):
                    lengthen(run)
            if not self._described:
                runs[0].rehearse()
            if (description := runs[0].describe()) != self._described:
                describe(team[0].config, description)
            self._described = description
            finish = train(runs, steps, self._later_steps)
            if not self._assessor:
                finish()
                return
        except Exception as error:  # A run can fail in any way, and the others needn't wait.
            failure = _Failure.of(error)
        else:
            assessment = self._assessor.submit(finish)
            self._await_assessment()
            self._being_assessed.append((team, assessment))
            return
        self._recover(team, failure)

    def _await_assessment(self) -> None:
        while self._being_assessed:
            team, assessment = self._being_assessed.pop()
            if error := assessment.exception():
                self._recover(team, _Failure.of(error))

    def _recover(self, team: Team, failure: _Failure) -> None:
        if len(team) == 1:
            self.record_failure(team[0].folder, *failure)
        else:
            for member in team:
                self._attempt([member])
