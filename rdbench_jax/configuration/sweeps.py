"""The `sweep` section of a config: its fields, and how its settings are written."""

import itertools
import math
import re
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from rdbench_jax.errors import UserError, unknown

SWEEP_FIELDS: dict[str, Any] = {"method": (), "bias": (), "model": (), "seed": ()}
# Fields that the first stored configs lack go here; see `defaults.optional_defaults`.
OPTIONAL_SWEEP_FIELDS: dict[str, Any] = {
    "benchmark": (),
    "settings": (),
    "candidates": (),
    "rule": "",
    "tuning_seed": (),
}
# A run keeps these if a sweep chose its settings, as the record of how. The others are emptied.
TUNING_FIELDS = ("candidates", "rule", "tuning_seed")
MOST_RUNS = 10_000

_AS_THE_RECIPE = "default"
_VALUE = re.compile(r"\([^)]*\)|\[[^\]]*\]|[^,]+")


class Rule(NamedTuple):
    """The figure in `results.json` whose mean over the tuning seeds is maximised."""

    section: str
    figure: str
    reads_groups: bool = False


RULES = {
    "val_accuracy": Rule("validation", "accuracy"),
    "val_worst_class": Rule("validation", "worst_class_accuracy"),
    "val_worst_group": Rule("validation", "worst_group_accuracy", reads_groups=True),
    "val_fresh_worst_group": Rule("validation_stress", "worst_group_accuracy", reads_groups=True),
}


def is_sweep(config: ConfigDict) -> bool:
    return any(values for name, values in config.sweep.items() if name not in TUNING_FIELDS)


def chosen_with_groups(config: ConfigDict) -> bool:
    """Whether a sweep chose this run's settings by a rule that reads group labels."""
    return config.sweep.rule in RULES and RULES[config.sweep.rule].reads_groups


def check_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise UserError(f"The sweep has {runs:,} runs, and at most {MOST_RUNS:,} are allowed.")


def _grid(entry: str) -> dict[str, list[str]]:
    try:
        terms = [term.partition("=") for term in shlex.split(entry) if term != _AS_THE_RECIPE]
    except ValueError as error:
        raise UserError(f"The sweep's entry {entry!r} can't be read: {error}.") from error
    grid = {name: _VALUE.findall(values) or [""] for name, equals, values in terms if equals}
    if len(grid) < len(terms) or "" in grid or any(v.endswith(",") for *_, v in terms):
        raise UserError(
            f"The sweep's entry {entry!r} can't be read. Write {_AS_THE_RECIPE}, or "
            "FIELD=VALUE,VALUE for each field once, with spaces only between fields."
        )
    check_size(math.prod(map(len, grid.values())))
    return grid


def expand(entries: Sequence[str]) -> list[dict[str, str]]:
    """Every combination within an entry, one entry after another.

    >>> expand(["default", "bfr.weight=1,10 bfr.normalize=true"])[:2]
    [{}, {'bfr.weight': '1', 'bfr.normalize': 'true'}]
    """
    return [
        dict(zip(grid, values, strict=True))
        for grid in map(_grid, entries or [_AS_THE_RECIPE])
        for values in itertools.product(*grid.values())
    ]


def fields_in(entries: Sequence[str]) -> set[str]:
    return {name for entry in entries for name in _grid(entry)}


def _check_tuning(sweep: ConfigDict) -> None:
    if missing := [name for name in TUNING_FIELDS if not sweep[name]]:
        raise UserError(
            f"sweep.{missing[0]} is missing. Choosing settings takes sweep.candidates, "
            f"sweep.tuning_seed and sweep.rule ({', '.join(RULES)}) together."
        )
    if sweep.rule not in RULES:
        raise unknown("sweep.rule", sweep.rule, RULES)
    if shared := sorted({*sweep.seed} & {*sweep.tuning_seed}):
        raise UserError(
            f"Seed {shared[0]} would be used both to choose settings and to report them, which "
            "flatters the result. Give sweep.tuning_seed other seeds, such as 10,11,12."
        )
    tuned = fields_in(sweep.candidates)
    if both := sorted(tuned & fields_in(sweep.settings)):
        raise UserError(f"{both[0]} is in both sweep.settings and sweep.candidates. Keep one.")
    if of_data := sorted(name for name in tuned if name.startswith("data.")):
        raise UserError(
            f"{of_data[0]} changes the data, so its values can't be compared on one validation "
            "set. Put it in sweep.settings, which reports them side by side."
        )


def check_sweep(sweep: ConfigDict) -> None:
    for name, values in sweep.items():
        kind, words = (int, "whole numbers") if name.endswith("seed") else (str, "strings")
        if name != "rule" and not all(isinstance(value, kind) for value in values):
            raise UserError(f"sweep.{name} takes a tuple of {words}, not {values}.")
        if name != "rule" and len(set(values)) < len(values):
            raise UserError(f"sweep.{name} has a value twice: {values}. List each once.")
    for name in sorted(fields_in([*sweep.settings, *sweep.candidates])):
        if name in SWEEP_FIELDS:
            raise UserError(f"{name} has a list of its own. Use sweep.{name}.")
        if name in ("scale", "recipe", "data.name") or name.startswith("sweep."):
            raise UserError(f"{name} can't be swept. For several data sets, use sweep.benchmark.")
    if any(sweep[name] for name in TUNING_FIELDS):
        _check_tuning(sweep)
