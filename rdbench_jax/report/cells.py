"""Figures as the titles and cells of a table, for a run and for an audit alike."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rdbench_jax.evaluation.stress_scores import WORST_AND_GAP, show_c
from rdbench_jax.report.table import Table

HEADS = {"test": "Own head", "stress": "Fresh biased head", "balanced_head": "Balanced head"}
PROBES = {"probe": "Linear probe", "mlp_probe": "MLP probe", "class_guess": "Guess from the class"}
VARIANT_HEADERS = ("Stress test: other fresh heads, %", "All examples", "Worst group")
UNDEFINED = "-"
CROSS_TARGET = "cross_(.+?)(?<!_worst_group)"
ABOUT_THE_GAP = (
    "The class-balanced head weights the classes equally and keeps the bias. Its shortcut gap is "
    "the largest difference in accuracy between two groups of one class, in points. Near 0 is "
    "good, but small groups inflate it."
)
ABOUT_C = "A lower C regularises a head more. Compare models only at the same C."

_TITLES = {
    r"strength_(\d+)": "Fitted at {}% of the training bias",
    "(projected)": "Control: attribute directions projected out",
    "(projected_probe)": "Control: linear probe after that projection",
    CROSS_TARGET: "Another target: {}",
}


def percent(value: float | None, interval: Sequence[float] | None) -> str:
    if value is None or interval is None:
        return UNDEFINED
    return f"{100 * value:.1f} [{100 * interval[0]:.1f}, {100 * interval[1]:.1f}]"


def table_by_c(results: Mapping[str, Any]) -> Table:
    """The biased and the class-balanced head, with a row for each C."""
    figures, intervals = results["stress_by_c"], results["intervals"]["stress_by_c"]
    names = [name for pair in WORST_AND_GAP.values() for name in pair]
    rows = [
        [
            f"C = {c}" + " (main)" * (c == show_c(results["inverse_l2"])),
            *(percent(figures[f"{c}_{name}"], intervals[f"{c}_{name}"]) for name in names),
        ]
        for c in dict.fromkeys(key.partition("_")[0] for key in figures)
    ]
    heads = ["Biased: worst", "Biased: gap", "Class-balanced: worst", "Shortcut gap"]
    return Table(["Fresh heads, %", *heads], rows)


def variant_rows(
    figures: Mapping[str, float | None], intervals: Mapping[str, Sequence[float] | None]
) -> list[list[str]]:
    rows = []
    for name in figures:
        for pattern, title in _TITLES.items():
            if found := re.fullmatch(f"{pattern}_accuracy", name):
                keys = (name, name.removesuffix("accuracy") + "worst_group_accuracy")
                cells = (percent(figures.get(key), intervals.get(key)) for key in keys)
                rows.append([title.format(found[1]), *cells])
    return rows
