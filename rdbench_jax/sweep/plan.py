"""A sweep's runs, each with its config and the name of its folder."""

import copy
import itertools
import logging
import math
import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from rdbench_jax.configuration import sweeps
from rdbench_jax.configuration.loading import ConfigRequest
from rdbench_jax.configuration.schema import (
    check_config,
    describe_condition,
    override,
    unused_fields,
)
from rdbench_jax.configuration.values import check_name, flatten, show
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.selection import needs_stress_test, rule_for_settings
from rdbench_jax.sweep.draws import draw_trials

_LONGEST_NAME = 100

_log = logging.getLogger(__name__)


class Member(NamedTuple):
    folder: str
    config: ConfigDict


class Variant(NamedTuple):
    """A config, and the fields in which the sweep moved it from its recipe."""

    config: ConfigDict
    changes: Mapping[str, Any]

    @property
    def suffix(self) -> str:
        text = "".join(f"-{name}={show(value)}" for name, value in sorted(self.changes.items()))
        safe = re.sub(r"[^a-z0-9_.=+-]", "_", text.lower())[:_LONGEST_NAME]
        return text if safe == text else f"{safe}-{zlib.crc32(ascii(text).encode()):08x}"


class Cell(NamedTuple):
    """What becomes one row of the sweep's table. Unless it is tuned, it has one candidate."""

    name: str
    candidates: Sequence[Variant]
    seeds: Sequence[int]

    @property
    def is_tuned(self) -> bool:
        return bool(self.candidates[0].config.sweep.rule)

    @property
    def folders(self) -> list[str]:
        """Those of the reported runs. They don't depend on which candidate wins."""
        return [f"{self.name}-seed{seed}" for seed in self.seeds]

    def reported(self, chosen: Variant) -> list[Member]:
        pairs = zip(self.folders, self.seeds, strict=True)
        return [Member(folder, _with(chosen.config, {"seed": seed})) for folder, seed in pairs]

    @property
    def distinct(self) -> list[Variant]:
        """The candidates, without those that a search drew twice."""
        return list({candidate.suffix: candidate for candidate in self.candidates}.values())

    def trials(self, candidate: Variant) -> list[Member]:
        name, config = f"tuning/{self.name}{candidate.suffix}", candidate.config
        return [
            Member(f"{name}-seed{seed}", _with(config, {"seed": seed}))
            for seed in config.sweep.tuning_seed
        ]


def _with(config: ConfigDict, values: Mapping[str, Any]) -> ConfigDict:
    changed = copy.deepcopy(config)
    override(changed, values)
    return changed


def _variant(config: ConfigDict, values: Mapping[str, Any], read: set[str]) -> Variant:
    """Adds the fields that mattered to `read`.

    A field that the method never reads is left alone, so ERM isn't run once for each patch size.
    """
    recipe = flatten(config)
    trial = _with(config, {name: value for name, value in values.items() if name in recipe})
    check_config(trial)
    fields, idle = flatten(trial), unused_fields(trial)
    live = [name for name in values if name in recipe and name not in idle]
    read.update(live)
    trial.update_from_flattened_dict({name: recipe[name] for name in idle & values.keys()})
    return Variant(trial, {name: fields[name] for name in live if fields[name] != recipe[name]})


def _variants(config: ConfigDict, entries: Sequence[str], read: set[str]) -> list[Variant]:
    """The distinct configs that the entries make."""
    variants = (_variant(config, values, read) for values in sweeps.expand(entries))
    return list({variant.suffix: variant for variant in variants}.values())


def _cell(
    name: str, config: ConfigDict, sweep: ConfigDict, fixed: Collection[str], read: set[str]
) -> Cell:
    """`fixed` are the fields that a random search must leave alone."""
    seeds, searched = sweep.seed or (config.seed,), set[str]()
    if sweep.trials:
        drawn = draw_trials(config, sweep.trials, sweep.search_seed, fixed)
        candidates = [_variant(config, values, set()) for values in drawn]
        searched = {field for candidate in candidates for field in candidate.changes}
        if sweep.trials > 1 and not searched:
            _log.warning(f"Note: {name} has no field left to search, so it isn't tuned.")
            return Cell(name, candidates[:1], seeds)
    elif len(candidates := _variants(config, sweep.candidates, read)) == 1:
        return Cell(name + candidates[0].suffix, candidates, seeds)
    record = {key: sweep[key] for key in sweeps.TUNING_FIELDS}
    record["rule"] = sweep.rule or rule_for_settings(config.method)
    record |= {"trials": len(candidates), "searched": tuple(sorted(searched))}
    for candidate in candidates:
        candidate.config.sweep.update(record)
        if needs_stress_test(candidate.config) and not candidate.config.stress.enabled:
            raise UserError(f"sweep.rule={sweep.rule} needs the stress test. Set stress.enabled.")
    return Cell(name, candidates, seeds)


def plan_cells(request: ConfigRequest) -> list[Cell]:
    """The rows of the sweep's table; none if the config declares no sweep."""
    if not sweeps.is_sweep(config := request.build()):
        return []
    sweep = config.sweep
    cells: dict[str, Cell] = {}
    known: set[str] = set()
    read: set[str] = set()
    swept, runs = sweeps.fields_in([*sweep.settings, *sweep.candidates]), 0
    sweeps.check_size(math.prod(len(sweeps.expand(e)) for e in (sweep.settings, sweep.candidates)))
    for prefix, recipe in request.recipes(sweep):
        known.update(flatten(recipe))
        for seed in itertools.chain(sweep.seed, sweep.tuning_seed):
            check_config(_with(recipe, {"seed": seed}))
        for setting in _variants(recipe, sweep.settings, read):
            name = f"{prefix}{recipe.method}-{recipe.bias}-{recipe.model}{setting.suffix}"
            cell = _cell(name, setting.config, sweep, {*swept, *request.leaves}, read)
            if cells.setdefault(cell.name, cell) is not cell:
                raise UserError(f"The sweep has the run {name} twice. List each value once.")
            runs += len(cell.seeds) + cell.is_tuned * len(cell.candidates) * len(sweep.tuning_seed)
            sweeps.check_size(runs)
    if not cells:
        raise UserError("The options after the colon rule out every entry of sweep.benchmark.")
    if strange := sorted(swept - known):
        check_name(strange[0], known)
    for name in sorted(swept - read):
        _log.warning(
            f"Note: the sweep varies {name}, which has no effect on any of its runs."
            + describe_condition(name, request.build())
        )
    return list(cells.values())
