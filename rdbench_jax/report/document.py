"""A comparison as the sections of an HTML page."""

from collections.abc import Sequence

from rdbench_jax.report import plots
from rdbench_jax.report.comparison import Comparison
from rdbench_jax.report.examples import show_examples
from rdbench_jax.report.page import Block, Note, Section
from rdbench_jax.report.pooling import Row, describe_settings

_MOST_ROWS_PLOTTED = 24


def _data_settings(row: Row) -> dict[str, str]:
    return {name: value for name, value in row.settings.items() if name.startswith("data.")}


def _label(row: Row, others: Sequence[Row]) -> str:
    varying = [k for k in ("model", "scale") if any(o.config[k] != row.config[k] for o in others)]
    rules = [row.selection] * any(other.selection != row.selection for other in others)
    own = {name: value for name, value in row.settings.items() if not name.startswith("data.")}
    parts = [row.config.method, *(row.config[key] for key in varying), *rules]
    return " ".join([*parts, describe_settings(own)]).strip()


def _benchmark_section(rows: Sequence[Row]) -> Section:
    first = rows[0]
    labelled = [(_label(row, rows), row) for row in rows[:_MOST_ROWS_PLOTTED]]
    blocks: list[Block | None] = [f"{first.task}." if first.task else None]
    if len(rows) > len(labelled):
        blocks.append(Note(f"The plots show the first {len(labelled)} of {len(rows)} rows."))
    if unlogged := [str(run.path) for _, row in labelled for run in row.runs if not run.log]:
        blocks.append(Note(f"No curves, for want of a sound metrics.jsonl: {', '.join(unlogged)}."))
    blocks += [
        plots.joint_distribution(first),
        plots.accuracy_by_group(labelled),
        plots.heads(labelled),
        plots.example_weights(labelled),
        *plots.geometry(labelled),
    ]
    title = f"{first.config.data.name}, {first.config.bias} bias"
    title = f"{title} {describe_settings(_data_settings(first))}".strip()
    return Section(title, [block for block in blocks if block])


def sections(comparison: Comparison, data_dir: str | None, with_examples: bool) -> list[Section]:
    """`data_dir` says where the data sets are now, if not where the runs read them."""
    by_data: dict[tuple[str, ...], list[Row]] = {}
    for row in comparison.rows:
        data = (row.config.data.name, row.config.bias, row.task, *row.data)
        by_data.setdefault((*data, describe_settings(_data_settings(row))), []).append(row)
    found = [Section("Results", [comparison.table(), *map(Note, comparison.notes)])]
    found += map(_benchmark_section, by_data.values())
    if with_examples:
        found.append(Section("What DiD destroys", show_examples(comparison.rows, data_dir)))
    return found
