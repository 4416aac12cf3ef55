"""A sweep's results as one table of means and spreads over seeds."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from rdbench_jax.report.run import (
    UNDEFINED,
    Results,
    describe_group_labels,
    empty_groups,
    note_empty_groups,
    table,
)

_SETTINGS = ("bias", "model", "method")
_COLUMNS = {
    "test.accuracy": "Own head\nall",
    "test.conflicting_accuracy": "Own head\nconflicting",
    "test.worst_group_accuracy": "Own head\nworst group",
    "stress.worst_group_accuracy": "Fresh head\nworst group",
    "stress.probe_accuracy": "Attribute\nprobe",
}


def _summarize(values: Sequence[float | None]) -> dict[str, Any]:
    # A mean over only the seeds that define a figure would pass for a mean over all.
    defined = [value for value in values if value is not None]
    complete = len(defined) == len(values)
    return {
        "mean": statistics.fmean(defined) if complete else None,
        "std": statistics.stdev(defined) if complete and len(values) > 1 else None,
        "values": list(values),
    }


def pool_seeds(members: Mapping[str, Results]) -> list[dict[str, Any]]:
    """A row for each set of a sweep's runs that differ only in their seed."""
    by_setting: dict[tuple[str, ...], dict[str, Results]] = {}
    for folder, results in members.items():
        setting = tuple(results["run"][key] for key in _SETTINGS)
        by_setting.setdefault(setting, {})[folder] = results
    rows = []
    for setting, runs in by_setting.items():
        first = next(iter(runs.values()))
        row = {
            **dict(zip(_SETTINGS, setting, strict=True)),
            **{key: first["run"][key] for key in ("data", "task", "scale")},
            "empty_groups": {
                split: sorted({name for run in runs.values() for name in empty_groups(run)[split]})
                for split in ("validation", "test")
            },
            "folders": list(runs),
            "seeds": [results["run"]["seed"] for results in runs.values()],
            "selection": first["selection"]["rule"],
            "group_labels_used": first["group_labels_used"],
        }
        for section in first["intervals"]:
            row[section] = {
                name: _summarize([results[section][name] for results in runs.values()])
                for name in first[section]
            }
        rows.append(row)
    return rows


def _cell(row: Mapping[str, Any], column: str) -> str:
    section, name = column.split(".")
    summary = row[section][name]
    if summary["mean"] is None:
        return UNDEFINED
    spread = "" if summary["std"] is None else f" ± {100 * summary['std']:4.1f}"
    return f"{100 * summary['mean']:.1f}{spread}"


def format_sweep(rows: Sequence[Mapping[str, Any]]) -> str:
    varying = [key for key in _SETTINGS if key == "method" or len({row[key] for row in rows}) > 1]
    columns = [name for name in _COLUMNS if all(name.split(".")[0] in row for row in rows)]
    body = [
        [
            *(row[key] for key in varying),
            describe_group_labels(row["group_labels_used"]),
            *(_cell(row, column) for column in columns),
        ]
        for row in rows
    ]
    headers = [*map(str.capitalize, varying), "Group\nlabels", *map(_COLUMNS.__getitem__, columns)]
    fixed = "".join(f"{key}={rows[0][key]}, " for key in ("model", "scale") if key not in varying)
    rules = " or ".join(sorted({row["selection"] for row in rows}))
    seeds = ", ".join(map(str, rows[0]["seeds"]))
    tasks = [f"{row['data']}, {row['bias']} bias: {row['task']}" for row in rows]
    notes = [note for row in rows for note in note_empty_groups(row["empty_groups"])]
    return "\n".join(
        [
            *dict.fromkeys(tasks),
            f"Test accuracy in %, mean ± standard deviation over seeds {seeds} "
            f"({fixed}selection={rules})\n",
            table(body, headers, text_columns=len(varying) + 1),
            *dict.fromkeys(notes),
        ]
    )
