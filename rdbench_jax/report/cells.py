"""Figures as the titles and cells of a table, for a run and for an audit alike."""

import re
from collections.abc import Mapping, Sequence

HEADS = {"test": "Own head", "stress": "Fresh biased head", "balanced_head": "Balanced head"}
PROBES = {"probe": "Linear probe", "mlp_probe": "MLP probe", "class_guess": "Guess from the class"}
VARIANT_HEADERS = ("Stress test: other fresh heads, %", "All examples", "Worst group")
UNDEFINED = "-"

_TITLES = {
    r"strength_(\d+)": "Fitted at {}% of the training bias",
    "(projected)": "Control: attribute directions projected out",
    "(projected_probe)": "Control: linear probe after that projection",
    "cross_(.+?)(?<!_worst_group)": "Another target: {}",
}


def percent(value: float | None, interval: Sequence[float] | None) -> str:
    if value is None or interval is None:
        return UNDEFINED
    return f"{100 * value:.1f} [{100 * interval[0]:.1f}, {100 * interval[1]:.1f}]"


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
