"""One command's share of a sweep: tuning, the reported runs, and the table once all are in."""

import contextlib
import itertools
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rdbench_jax._platform import hosts
from rdbench_jax.configuration.loading import ConfigRequest
from rdbench_jax.errors import InUse, UserError
from rdbench_jax.runs.finding import Findings, read_runs
from rdbench_jax.runs.folder import MEMBERS, RESULTS, Folder
from rdbench_jax.runs.growth import check_growth
from rdbench_jax.runs.pooling import pool
from rdbench_jax.runs.provenance import Digests
from rdbench_jax.runs.resuming import differences
from rdbench_jax.sweep.choice import Choice, choose
from rdbench_jax.sweep.places import Place, check_same_draws
from rdbench_jax.sweep.plan import Cell, Member
from rdbench_jax.sweep.runner import Runner
from rdbench_jax.sweep.teams import Team, data_key
from rdbench_jax.training.lengthening import is_longer
from rdbench_jax.training.progress import announce

_ATTEMPTS, _PAUSE_SECONDS = 100, 0.3

_log = logging.getLogger(__name__)


class Shard(NamedTuple):
    """One of `total` commands that share a sweep and its folder."""

    position: int = 0
    total: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not match or int(match[1]) >= int(match[2]):
            raise UserError(f"--shard takes I/N with I from 0 to N - 1, such as 0/4, not {text!r}.")
        return cls(int(match[1]), int(match[2]))


class Outcome(NamedTuple):
    failed: Sequence[str]  # folders
    findings: Findings | None = None  # None while other shards have runs left, or if all failed
    choices: Sequence[Choice] = ()


class _Search(NamedTuple):
    """What a tuned cell has left to train."""

    cell: Cell
    trials: Sequence[Team]
    expected: Sequence[Team]  # stand for the reported runs, until there is a winner


_WHOLE = Shard()


def _share(cells: Sequence[Cell], shard: Shard) -> tuple[list[Member], list[Cell]]:
    """This shard's plain runs and tuned cells. A tuned cell stays whole, so no shard waits."""
    tuned = [cell for cell in cells if cell.is_tuned]
    plain = [m for cell in cells if not cell.is_tuned for m in cell.reported(cell.candidates[0])]
    first_plain = (shard.position - len(tuned)) % shard.total
    return plain[first_plain :: shard.total], tuned[shard.position :: shard.total]


class _Sweep(contextlib.ExitStack):
    def __init__(
        self, request: ConfigRequest, cells: Sequence[Cell], path: str, shard: Shard
    ) -> None:
        super().__init__()
        self._request, self._config = request, request.build()
        self._cells, self._shard = cells, shard
        self._workdir = Folder(path)
        self._runner = Runner(self._workdir.path)
        self._folders = [folder for cell in cells for folder in cell.folders]
        self._has_begun = self._has_trained = False

    def run(self) -> Outcome:
        stored = self._workdir.owner()
        check_growth(self._workdir, self._request)
        check_same_draws(self._workdir.path, self._cells)
        self._patiently(self._workdir.check_unused)
        plain, tuned = _share(self._cells, self._shard)
        tuned.sort(key=lambda cell: data_key(cell.candidates[0].config))
        # A plain run's folder may hold a tuned one, which waits until no mistake has been found.
        is_settled = list(map(self._is_settled, plain))
        once_tuned = [member for member, ok in zip(plain, is_settled, strict=True) if not ok]
        pending = self._runner.prepare(itertools.compress(plain, is_settled))
        searches = [self._prepare_search(cell) for cell in tuned]
        if stored and differences(stored, self._config):
            self._begin()
        self._train(pending)
        self._train_reported(once_tuned)
        for search in searches:
            self._tune(search)
        own = [member.folder for member in plain]
        return self._conclude(own + [folder for cell in tuned for folder in cell.folders])

    def _patiently(self, action: Callable[[], object]) -> None:
        """Shards hold the sweep's own folder for moments only, so they wait for each other."""
        for _ in range(_ATTEMPTS if self._shard.total > 1 else 0):
            with contextlib.suppress(InUse):
                action()
                return
            time.sleep(_PAUSE_SECONDS)
        action()

    @contextlib.contextmanager
    def _claim(self) -> Iterator[None]:
        folder, first = self._workdir, self._cells[0].reported(self._cells[0].candidates[0])[0]
        digests = Digests.of(first.config, self._runner.datasets.load(first.config))
        hosts.require_same("their data or weights", digests)
        with folder.locked():
            members = folder.read(MEMBERS) or {}
            listed = members.get("folders") or self._folders
            # The first run's digests keep a sweep from going on with other data.
            check_growth(folder, self._request, digests if listed[0] == first.folder else None)
            # In this order, the same command mends an interruption.
            folder.remove(RESULTS)
            dropped = sorted({*listed, *members.get("dropped", ())} - {*self._folders})
            folder.write(MEMBERS, {"folders": self._folders, "dropped": dropped})
            folder.record(self._config, digests)
            yield

    def _begin(self) -> None:
        if not self._has_begun:
            self._patiently(lambda: self.enter_context(self._claim()))
            self._has_begun = True
            if self._shard.total > 1:
                self.close()

    def _train(self, pending: Sequence[Team]) -> None:
        if pending and not self._has_trained:
            announce(pending[0][0].config, self._workdir.path)
            self._begin()
            self._has_trained = True
        self._runner.train(pending)

    def _is_settled(self, member: Member) -> bool:
        return Place(self._workdir.path, member).is_settled()

    def _train_reported(self, members: Sequence[Member]) -> None:
        for place in (Place(self._workdir.path, member) for member in members):
            if not place.is_settled():
                self._begin()
                place.settle()
            place.forget_failed_tuning()
        self._train(self._runner.prepare(members))

    def _prepare_search(self, cell: Cell) -> _Search:
        trials = self._runner.prepare(m for each in cell.distinct for m in cell.trials(each))
        expected = [[member] for member in cell.reported(cell.candidates[0])] if trials else []
        self._runner.expect(expected)
        return _Search(cell, trials, expected)

    def _tune(self, search: _Search) -> None:
        self._train(search.trials)
        self._runner.expect(search.expected, sign=-1)
        self._train_reported(self._winners(search.cell))

    def _winners(self, cell: Cell) -> list[Member]:
        choice = choose(cell, self._workdir.path)
        if choice and choice.winner:
            return cell.reported(choice.winner)
        why = "Every candidate diverged" if choice else "A tuning run failed"
        for folder in cell.folders:
            message = f"{why}, so no settings were chosen. See {self._workdir.path / 'tuning'}."
            self._runner.record_failure(folder, message, final=False)
        return []

    def _outdated(self, choices: Mapping[str, Choice | None]) -> set[str]:
        """The reported folders whose results, if they have any, are from before the sweep grew."""
        outdated: set[str] = set()
        for cell in self._cells:
            choice = choices.get(cell.name)
            winner = choice.winner if choice else None if cell.is_tuned else cell.candidates[0]
            outdated.update(cell.folders)
            outdated.difference_update(
                folder
                for folder, config in (cell.reported(winner) if winner else ())
                if self._is_settled(Member(folder, config))
                and not is_longer(config, Folder(self._workdir.path / folder))
            )
        return outdated

    def _conclude(self, own: Sequence[str]) -> Outcome:
        self.close()
        root = self._workdir.path
        by_cell = {cell.name: choose(cell, root) for cell in self._cells if cell.is_tuned}
        outdated = [root / folder for folder in self._outdated(by_cell)]
        findings = read_runs((root / folder for folder in self._folders), outdated)
        if findings.unreadable:
            raise UserError(findings.unreadable[0])
        failed = [folder for folder in self._folders if str(root / folder) in findings.failed]
        if findings.unfinished:
            _log.info(
                f"This shard is done. {len(findings.unfinished)} of {len(self._folders)} runs are "
                "left to the others, and the last of them prints the table."
            )
            return Outcome([folder for folder in failed if folder in own])
        if not findings.runs:
            return Outcome(failed)

        choices = list(filter(None, by_cell.values()))
        summary = {
            "rows": [row.to_json() for row in pool(findings.runs)[0]],
            "choices": [choice.to_json() for choice in choices],
            "failed": failed,
        }

        def write() -> None:
            with self._workdir.locked():
                self._workdir.write(RESULTS, summary)

        stored = self._workdir.read(RESULTS)
        if self._has_begun or stored is None or stored.get("failed", []) != failed:
            self._patiently(write)
        else:
            _log.info(f"{root} holds this sweep, finished. Another --workdir trains it anew.")
        return Outcome(failed, findings, choices)


def run_sweep(
    request: ConfigRequest, cells: Sequence[Cell], path: str, shard: Shard = _WHOLE
) -> Outcome:
    """Runs what is left of this shard's members. With all in, it writes `results.json`."""
    with _Sweep(request, cells, path, shard) as sweep:
        return sweep.run()
