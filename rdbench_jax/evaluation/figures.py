"""Results as one long table of figures. Every printed table, page and plot is a view of it.

A figure's *section* says which head was scored on which split: `test` is the own head on the test
split, and `validation_stress` the fresh biased head on the validation split.
"""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rdbench_jax._core.table import Table
from rdbench_jax.models import FEATURE_LAYER

HEADS = {"test": "Own head", "stress": "Fresh biased head", "balanced_head": "Balanced head"}
UNDEFINED = "-"

# The sections of figures, with their `intervals` and `groups`, as `results.json` has them.
Nested = Mapping[str, Any]


class Entry(NamedTuple):
    section: str
    figure: str
    value: float | None
    interval: Sequence[float] | None = None
    group: Mapping[str, Any] | None = None  # its class, attribute, kind and count, if it is one's

    @property
    def name(self) -> str:
        """As `report --figures` takes it. A plain `geometry` is that of the backbone's output."""
        return f"{self.section.removesuffix(f'/{FEATURE_LAYER}')}.{self.figure}"

    def percent(self) -> str:
        if self.value is None:
            return UNDEFINED
        ends = ", ".join(f"{100 * end:.1f}" for end in self.interval or ())
        return f"{100 * self.value:.1f} [{ends}]" if ends else f"{100 * self.value:.1f}"


def figure_entries(results: Nested) -> list[Entry]:
    sections = {
        name: results.get(name) or {} for name in (*results["intervals"], "probabilities", "gaps")
    }
    if "geometry" not in sections:
        sections |= {f"geometry/{k}": layer for k, layer in results.get("geometry", {}).items()}
    if "test" in sections and sections["test"].get("worst_group_accuracy") is None:
        by_class = (group["accuracy"] for group in results["groups"]["test"] if group["count"])
        sections["test"] = {**sections["test"], "mean_class_accuracy": statistics.fmean(by_class)}
    return [
        Entry(section, figure, value, (results["intervals"].get(section) or {}).get(figure))
        for section, figures in sections.items()
        for figure, value in figures.items()
    ]


def group_entries(results: Nested) -> list[Entry]:
    return [
        Entry(section, "accuracy", group["accuracy"], group["interval"], group)
        for section, groups in results["groups"].items()
        for group in groups
    ]


def by_name(results: Nested) -> dict[str, Entry]:
    return {entry.name: entry for entry in figure_entries(results)}


def pivot(
    entries: Iterable[Entry],
    corner: str,
    place: Callable[[Entry], tuple[str | None, str | None]],
    show: Callable[[Entry], str] = Entry.percent,
) -> Table:
    """`place` gives an entry's row and column, or None for either to leave it out."""
    cells = {where: show(entry) for entry in entries if None not in (where := place(entry))}
    rows, columns = (list(dict.fromkeys(str(where[axis]) for where in cells)) for axis in (0, 1))
    body = [[row, *(cells.get((row, column), UNDEFINED) for column in columns)] for row in rows]
    return Table([corner, *columns], body)
