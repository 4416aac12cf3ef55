"""The `sweep` section of a config: its fields, and how its settings are written."""

import itertools
import math
import re
import shlex
from collections.abc import Callable, Sequence

from ml_collections import ConfigDict

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax.configuration.values import parse
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.evaluation.scores import SUMMARIES
from rdbench_jax.evaluation.selection import FOR_SETTINGS

AXES = ("method", "bias", "model", "seed")  # fields that have a list of their own
# These say how widely a run's settings were sought, which changes nothing that it computes.
BUDGET_FIELDS = ("candidates", "trials", "searched", "tuning_seed")
# A run keeps these if a sweep chose its settings, as the record of how. The others are emptied.
TUNING_FIELDS = (*BUDGET_FIELDS, "rule", "search_seed")
MOST_RUNS = 10_000
USUAL_TUNING_SEED = 1000  # of a random search

_OF_THE_STRESS_TEST = ("worst_group", "class_balanced_worst_group", "probe", "mlp_probe")
_FOR_TABLES = (
    *(f"test.{name}" for name in SUMMARIES),
    *(f"stress.{name}_accuracy" for name in _OF_THE_STRESS_TEST),
)
_AS_THE_RECIPE = "default"
_VALUE = re.compile(r"\([^)]*\)|\[[^\]]*\]|[^,]+")


def _entries(separator: str) -> Callable[[str], tuple[str, ...]]:
    """For lists whose entries hold commas themselves."""
    return lambda text: tuple(filter(None, map(str.strip, re.split(separator, text))))


def _seeds(name: str, meaning: str) -> Field:
    return Field((), meaning, parse=lambda text: parse(name, text, (0,)))


FIELDS = {
    "sweep.method": Field((), "The methods to run, each with its own recipe."),
    "sweep.bias": Field((), "The biases to run."),
    "sweep.model": Field((), "The models to run."),
    "sweep.seed": _seeds("sweep.seed", "The seeds to run and report, as in 0,1,2."),
    "sweep.benchmark": Field((), "The configs to run.", parse=_entries(r",(?!\s*\w+=)")),
    "sweep.tables": Field(
        (),
        "Figures such as test.accuracy. Each gets a table of benchmarks against methods, which is "
        "printed and written as text, LaTeX and a page.",
        free=True,
    ),
    "sweep.settings": Field(
        (),
        "Values of other fields to report side by side, as in 'default; lff.q=0.5,0.9'.",
        parse=_entries(";"),
    ),
    "sweep.candidates": Field(
        (), "Values like those, of which one is chosen.", parse=_entries(";")
    ),
    "sweep.trials": Field(
        0,
        "Tunes every row by a random search with this many trials. The first is the recipe.",
        ranges.between(0, MOST_RUNS),
    ),
    "sweep.search_seed": Field(0, "Decides that search's draws.", ranges.between(0, 2**31 - 1)),
    "sweep.searched": Field((), "The fields that it drew. It is a record, and can't be set."),
    "sweep.rule": Field(
        "",
        f"What chooses among trials or candidates: {', '.join(FOR_SETTINGS)}. If unset, it is the "
        "worst group for a method that needs attribute labels, and otherwise the worst class.",
    ),
    "sweep.tuning_seed": _seeds(
        "sweep.tuning_seed",
        f"The seeds that they are compared on. A random search takes {USUAL_TUNING_SEED} if unset.",
    ),
    "train.parallel_seeds": Field(
        0,
        "How many of a sweep's seeds and trials train side by side, which changes the rounding. "
        "0 is up to 16 for a small model on an accelerator, and otherwise 1.",
        ranges.between(0, 1000),
        free=True,
    ),
    "train.compare_with_erm": Field(
        False,
        "After a single run, the command trains ERM in the subfolder erm, and compares the two.",
        free=True,
    ),
}


def is_sweep(config: ConfigDict) -> bool:
    return any(
        values for name, values in config.sweep.items() if name not in (*TUNING_FIELDS, "tables")
    )


def is_trial(config: ConfigDict) -> bool:
    """Whether the run serves only to choose settings."""
    return config.seed in config.sweep.tuning_seed


def tuned_fields(config: ConfigDict) -> set[str]:
    """Those whose values a sweep chose for this run."""
    return {*config.sweep.searched, *fields_in(config.sweep.candidates)}


def fill_in(config: ConfigDict) -> None:
    """Gives a config that asks for tuning the seeds that it leaves unsaid."""
    sweep = config.sweep
    if (sweep.candidates or sweep.trials) and not sweep.seed:
        sweep.seed = (config.seed,)
    if sweep.trials and not sweep.tuning_seed:
        sweep.tuning_seed = (USUAL_TUNING_SEED,)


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
    if sweep.searched:
        raise UserError("sweep.searched is a record. A flag for a field keeps a search off it.")
    if sweep.trials and sweep.candidates:
        raise UserError(
            "sweep.trials asks for a random search, and sweep.candidates for a grid. Keep one."
        )
    way = "candidates" if sweep.candidates else "trials"
    if missing := [name for name in (way, "tuning_seed") if not sweep[name]]:
        raise UserError(
            f"sweep.{missing[0]} is missing. Choosing settings takes sweep.trials, or "
            "sweep.candidates and sweep.tuning_seed."
        )
    if sweep.rule and sweep.rule not in FOR_SETTINGS:
        raise unknown("sweep.rule", sweep.rule, FOR_SETTINGS)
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
        if not isinstance(values, tuple | list):
            continue
        kind, words = (int, "whole numbers") if name.endswith("seed") else (str, "strings")
        if not all(isinstance(value, kind) for value in values):
            raise UserError(f"sweep.{name} takes a tuple of {words}, not {values}.")
        if len(set(values)) < len(values):
            raise UserError(f"sweep.{name} has a value twice: {values}. List each once.")
    for name in sorted(fields_in([*sweep.settings, *sweep.candidates])):
        if name in AXES:
            raise UserError(f"{name} has a list of its own. Use sweep.{name}.")
        if name in ("scale", "recipe", "data.name") or name.startswith("sweep."):
            raise UserError(f"{name} can't be swept. For several data sets, use sweep.benchmark.")
    for figure in sorted({*sweep.tables} - {*_FOR_TABLES}):
        raise unknown("figure in sweep.tables:", figure, _FOR_TABLES)
    if any(sweep[name] for name in TUNING_FIELDS):
        _check_tuning(sweep)
