"""Which of a sweep's members train side by side, and in what order."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import jax
from ml_collections import ConfigDict

from rdbench_jax.runs.identity import identity
from rdbench_jax.sweep.plan import Member
from rdbench_jax.training.step import arguments_of_a_step

# Members that one compiled step can train side by side.
Team = Sequence[Member]
Item = TypeVar("Item")

_TEAM_ON_AN_ACCELERATOR = 16  # On a CPU a team is no faster than its members in turn.


def setting_of(config: ConfigDict, without: Iterable[str] = ()) -> str:
    return repr(identity(config) | dict.fromkeys(["seed", *without]))


def data_key(config: ConfigDict) -> tuple[str, str]:
    """Runs that are equal in it follow each other, so that their data is loaded once."""
    return config.data.to_json(), config.backbone.weights


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> Iterable[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups.values()


def form_teams(members: Iterable[Member]) -> list[Team]:
    """They are the same on resuming, so that it is exact. Seeds may change the data too."""
    teams: list[Team] = []
    usual = 1 if jax.default_backend() == "cpu" else _TEAM_ON_AN_ACCELERATOR
    for alike in _grouped(members, lambda m: setting_of(m.config, arguments_of_a_step(m.config))):
        size = alike[0].config.train.parallel_seeds or usual
        teams += [alike[start : start + size] for start in range(0, len(alike), size)]
    by_data = _grouped(teams, lambda team: data_key(team[0].config))
    return [team for same in by_data for team in sorted(same, key=lambda t: t[0].config.seed)]
