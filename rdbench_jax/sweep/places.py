"""Keeps the right run in each reported folder when a sweep's choice of settings changes."""

from collections.abc import Sequence

from etils import epath
from ml_collections import ConfigDict

from rdbench_jax.configuration.sweeps import BUDGET_FIELDS, tuned_fields
from rdbench_jax.errors import UserError
from rdbench_jax.runs.folder import CONFIG, FAILURE, SUPERSEDED, Folder
from rdbench_jax.runs.resuming import differences
from rdbench_jax.sweep.plan import Cell, Member


def _is_another_choice(stored: ConfigDict, config: ConfigDict) -> bool:
    """A run that differs in other fields is no business of the sweep's, and is refused later."""
    chosen = {*tuned_fields(stored), *tuned_fields(config), "sweep.rule", "sweep.search_seed"}
    return not chosen.isdisjoint(differences(stored, config))


def _budget(config: ConfigDict) -> dict[str, object]:
    # A grid's entries say it all.
    counted = {"trials"} if config.sweep.candidates else set()
    return {name: config.sweep[name] for name in BUDGET_FIELDS if name not in counted}


def check_same_draws(root: epath.Path, cells: Sequence[Cell]) -> None:
    """Refuses a random search that draws other values than it did, which would be a hidden budget.

    The sign is a row that lacks a trial of its recorded budget, and has one that isn't planned.
    """
    found = {f"tuning/{name}" for name in Folder(root / "tuning").subfolders()}
    planned = {
        trial.folder for cell in cells for each in cell.candidates for trial in cell.trials(each)
    }
    for cell in cells:
        if not any(name.startswith(f"tuning/{cell.name}-") for name in found - planned):
            continue
        stored = next(filter(None, (Folder(root / name).config() for name in cell.folders)), None)
        if not (stored and stored.sweep.searched and cell.candidates[0].config.sweep.searched):
            continue
        earlier = (t for each in cell.candidates[: stored.sweep.trials] for t in cell.trials(each))
        if any(
            t.config.seed in stored.sweep.tuning_seed and t.folder not in found for t in earlier
        ):
            raise UserError(
                f"In {root}, the search of {cell.name} drew other values than it would now. It "
                f"searched {', '.join(stored.sweep.searched)}. Since then a range has changed, or "
                "a flag fixes other fields. Undo that, or choose another --workdir."
            )


class Place:
    """A reported run's folder, and the runs with other settings that it once held."""

    def __init__(self, root: epath.Path, member: Member) -> None:
        self._config, self._folder = member.config, Folder(root / member.folder)
        self._shelf = Folder(root / SUPERSEDED / member.folder)

    def is_settled(self) -> bool:
        """Whether `settle` has nothing to do."""
        if not (stored := self._folder.config()):
            return self._shelved() is None
        has_the_budget = _budget(stored) == _budget(self._config)
        return has_the_budget and not _is_another_choice(stored, self._config)

    def settle(self) -> None:
        """Swaps another choice's run for this one's, if there is one, and notes today's budget."""
        folder = self._folder
        if (stored := folder.config()) and _is_another_choice(stored, self._config):
            taken = self._shelf.subfolders()
            free = next(n for n in map(str, range(1, len(taken) + 2)) if n not in taken)
            folder.move_to(self._shelf.path / free)
        if not folder.config() and (shelved := self._shelved()):
            folder.discard_if_unused()
            shelved.move_to(folder.path)
        if folder.config():
            with folder.locked():
                record = folder.read(CONFIG) or {}
                record["sweep"] |= {name: self._config.sweep[name] for name in BUDGET_FIELDS}
                folder.write(CONFIG, record)

    def forget_failed_tuning(self) -> None:
        """A finished run has a failure only from a time when its row had no winner."""
        if self._folder.results():
            self._folder.remove(FAILURE)

    def _shelved(self) -> Folder | None:
        for name in self._shelf.subfolders():
            folder = Folder(self._shelf.path / name)
            if (stored := folder.config()) and not _is_another_choice(stored, self._config):
                return folder
        return None
