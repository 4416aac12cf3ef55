"""Pools the runs that differ in nothing but their seed, and finds what sets the pools apart."""

import collections
import dataclasses
import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from rdbench_jax._core.config_files import STRUCTURE
from rdbench_jax.configuration import sweeps
from rdbench_jax.configuration.schema import unused_fields
from rdbench_jax.configuration.values import show
from rdbench_jax.evaluation.figures import by_name
from rdbench_jax.evaluation.selection import settings_chosen_with_groups
from rdbench_jax.evaluation.summary import empty_groups
from rdbench_jax.runs.folder import Stored
from rdbench_jax.runs.identity import identity
from rdbench_jax.runs.later_stress import with_later_stress_tests
from rdbench_jax.runs.migrations import count_trials, with_assumed_digests

_FINGERPRINT, _CONTENTS, _WEIGHTS = "data.fingerprint", "data.contents", "backbone.contents"
DATA_DIGESTS = (_FINGERPRINT, _CONTENTS)
UNLESS_SHOWN = "Unless shown"
_PLACES = ("data.path", "data.source")  # The digests say whether the data is the same.
_SET_BY_THE_BIAS = ("data.num_biased", "data.correlation", "data.bias_direction")


def summarize(values: Sequence[float | None]) -> dict[str, Any]:
    # A mean over only the seeds that define a figure would pass for a mean over all.
    defined = [value for value in values if value is not None]
    complete = len(defined) == len(values)
    return {
        "mean": statistics.fmean(defined) if complete else None,
        "std": statistics.stdev(defined) if complete and len(values) > 1 else None,
        "values": list(values),
    }


def stored_figures(run: Stored) -> dict[str, float | None]:
    """By names such as `test.accuracy`. Of the geometry, it has that of the backbone's output."""
    return {
        name: entry.value
        for name, entry in by_name(run.results).items()
        if "/" not in name.split(".")[0]
    }


def _fields(run: Stored) -> dict[str, str]:
    """All that makes the run what it is: not the seed, nor a field that it never reads."""
    data, contents, weights = run.digests
    fields = identity(run.config) | {_FINGERPRINT: data}
    fields |= {
        name: digest for name, digest in ((_CONTENTS, contents), (_WEIGHTS, weights)) if digest
    }
    ignored = {"seed", *unused_fields(run.config)}
    return {name: show(value) for name, value in sorted(fields.items()) if name not in ignored}


class Budget(NamedTuple):
    """What was spent on choosing a row's settings. Without a rule, they weren't tuned."""

    trials: int = 1
    seeds: tuple[int, ...] = ()
    rule: str = ""
    is_random: bool = False


def _budget(config: ConfigDict) -> Budget:
    sweep = config.sweep
    if not sweep.rule:
        return Budget()
    seeds = tuple(sorted(sweep.tuning_seed))
    return Budget(count_trials(config), seeds, sweep.rule, not sweep.candidates)


@dataclasses.dataclass(eq=False)
class Row:
    """Runs of one config on the same data, each with another seed."""

    runs: list[Stored]
    settings: dict[str, str] = dataclasses.field(default_factory=dict)  # that set it apart

    @property
    def config(self) -> ConfigDict:
        return self.runs[0].config

    @property
    def data(self) -> tuple[str, str]:
        """Equal for rows on the same data."""
        return self.runs[0].digests[:2]

    @functools.cached_property
    def fields(self) -> dict[str, str]:
        return _fields(self.runs[0])

    @functools.cached_property
    def data_fields(self) -> dict[str, str]:
        return {k: v for k, v in self.fields.items() if k.startswith("data.") and k not in _PLACES}

    @functools.cached_property
    def benchmark(self) -> tuple[str, ...]:
        """Equal for rows whose methods had the same task: data, bias, model and scale."""
        structure = (value for key, value in self.structure.items() if key != "method")
        return (*structure, describe_settings(self.data_fields))

    @functools.cached_property
    def budget(self) -> Budget:
        return max(_budget(run.config) for run in self.runs)

    @functools.cached_property
    def chosen(self) -> dict[str, str]:
        """The values of the fields that were tuned."""
        tuned = {name for run in self.runs for name in sweeps.tuned_fields(run.config)}
        return {name: value for name, value in self.fields.items() if name in tuned}

    def reads(self, field: str) -> bool:
        return field not in unused_fields(self.config)

    @property
    def seeds(self) -> list[int]:
        return [run.config.seed for run in self.runs]

    @property
    def structure(self) -> dict[str, str]:
        return {"data": self.config.data.name, **{key: self.config[key] for key in STRUCTURE}}

    @property
    def task(self) -> str:
        return self.runs[0].results["run"]["task"]

    @property
    def selection(self) -> str:
        return self.runs[0].results["selection"]["rule"]

    @property
    def inverse_l2(self) -> float | None:
        """The fresh heads' C, if the runs had a stress test."""
        return self.runs[0].results.get("inverse_l2")

    @property
    def group_labels_used(self) -> list[str]:
        uses = [use for run in self.runs for use in run.results["group_labels_used"]]
        return list(dict.fromkeys(uses + ["selection"] * settings_chosen_with_groups(self.config)))

    @property
    def has_guessed_groups(self) -> bool:
        return bool(self.runs[0].results["data"].get("guessed_groups"))

    @property
    def empty_groups(self) -> dict[str, list[str]]:
        by_run = [empty_groups(run.results) for run in self.runs]
        return {split: sorted({n for run in by_run for n in run[split]}) for split in by_run[0]}

    @functools.cached_property
    def figures(self) -> dict[str, dict[str, Any]]:
        """Each figure's mean, std and values, by names such as `test.accuracy`."""
        by_run = list(map(stored_figures, self.runs))
        names = dict.fromkeys(name for figures in by_run for name in figures)
        return {name: summarize([figures.get(name) for figures in by_run]) for name in names}

    def mean(self, figure: str) -> float | None:
        return self.figures.get(figure, {}).get("mean")

    def to_json(self) -> dict[str, Any]:
        """An entry of `rows` in a sweep's `results.json`."""
        entry = {
            **self.structure,
            "task": self.task,
            "settings": self.settings,
            "empty_groups": self.empty_groups,
            "folders": [run.path.name for run in self.runs],
            "seeds": self.seeds,
            "selection": self.selection,
            "settings_chosen_by": self.config.sweep.rule or None,
            "trials": self.budget.trials,
            "tuning_seeds": list(self.budget.seeds),
            "chosen": self.chosen,
            "group_labels_used": self.group_labels_used,
            "inverse_l2": self.inverse_l2,
        }
        sections: dict[str, dict[str, Any]] = {}
        for figure, summary in self.figures.items():
            section, _, name = figure.partition(".")
            sections.setdefault(section, {})[name] = summary
        return entry | sections


def _explained_by(name: str) -> Callable[[Mapping[str, str]], object]:
    """A field is worth showing if it differs between rows that are alike in this."""
    if name == _WEIGHTS:
        return lambda fields: fields["backbone.weights"]
    if name in DATA_DIGESTS:
        return lambda fields: tuple(
            value
            for key, value in fields.items()
            if key.startswith("data.") and key not in (name, _CONTENTS, *_SET_BY_THE_BIAS)
        )
    keys = ["data.name", "scale", "model"]
    if name in _SET_BY_THE_BIAS:
        keys.append("bias")
    if name == "train.sampler":
        keys.append("method")
    return lambda fields: tuple(fields[key] for key in keys)


def _name_differences(rows: Sequence[Row]) -> dict[str, str]:
    """Fills in each row's settings. Returns the usual values, which the rows leave unsaid."""
    # What a random search drew is a result, and no part of the row's name.
    drawn = [row.chosen if row.budget.is_random else {} for row in rows]
    fields = [
        {name: value for name, value in row.fields.items() if name not in left_out}
        for row, left_out in zip(rows, drawn, strict=True)
    ]
    has_column = {*STRUCTURE, "recipe", "data.name", "train.selection", "stress.cross_targets"}
    usual = {}
    for name in sorted({name for own in fields for name in own} - has_column):
        readers = [i for i, own in enumerate(fields) if name in own]
        alike = _explained_by(name)
        kinds = {(alike(fields[i]), fields[i][name]) for i in readers}
        if name.startswith("sweep.") or len(kinds) == len({kind for kind, _ in kinds}):
            continue
        (value, most), (_, next_most) = collections.Counter(
            fields[i][name] for i in readers
        ).most_common(2)
        if most > next_most:
            usual[name] = value
        for i in readers:
            if fields[i][name] != usual.get(name):
                rows[i].settings[name] = fields[i][name]

    by_label = collections.defaultdict(list)
    for i, row in enumerate(rows):
        row.settings |= {} if row.budget.is_random else row.chosen
        # With other batches than uniform ones it isn't ERM, even if no row differs from it.
        if row.config.method.split("+")[0] == "erm" and row.config.train.sampler != "uniform":
            row.settings["train.sampler"] = row.config.train.sampler
        rules = row.selection, row.config.sweep.rule
        by_label[(*row.structure.values(), *rules, *sorted(row.settings.items()))].append(i)
    # Rows that would look the same differ in fields that were passed over above.
    for twins in by_label.values():
        for name in sorted({name for i in twins for name in rows[i].fields}):
            if len({rows[i].fields.get(name) for i in twins}) > 1:
                for i in twins:
                    rows[i].settings[name] = rows[i].fields.get(name, "absent")
    return usual


def pool(runs: Sequence[Stored]) -> tuple[list[Row], list[str]]:
    """The rows, in the order of their first runs, and notes on how they were formed."""
    pools: dict[tuple[Any, ...], dict[int, Stored]] = {}
    notes = []
    for run in with_assumed_digests(runs):
        by_seed = pools.setdefault(tuple(_fields(run).items()), {})
        first = by_seed.setdefault(run.config.seed, run)
        if first is not run:
            same = first.results["test"] == run.results["test"]
            notes.append(
                f"Left out: {run.path} has the config and seed of {first.path}"
                + ("." if same else ", but other figures.")
            )
    rows = []
    for by_seed in pools.values():
        pooled, unused = with_later_stress_tests([run for _, run in sorted(by_seed.items())])
        rows.append(Row(pooled))
        notes += unused
    if usual := _name_differences(rows):
        notes.insert(0, f"{UNLESS_SHOWN}: {describe_settings(usual)}.")
    return rows, notes


def describe_settings(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={show(value)}" for name, value in settings.items())


def describe_row(row: Row, rows: Sequence[Row]) -> str:
    """The row's method, with all that tells it from that method's other rows."""
    twins = [other for other in rows if other.config.method == row.config.method]
    varying = [v for k, v in row.structure.items() if any(o.structure[k] != v for o in twins)]
    details = " ".join(filter(None, [*varying, describe_settings(row.settings)]))
    return row.config.method + f" ({details})" * bool(details and len(twins) > 1)
