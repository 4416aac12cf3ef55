"""A single run beside a run of ERM on the same data, as text."""

import math
import textwrap
from typing import NamedTuple

from rdbench_jax._core import escape
from rdbench_jax.metrics import Difference
from rdbench_jax.report.cells import UNDEFINED
from rdbench_jax.report.differences import paired_differences
from rdbench_jax.report.pooling import stored_figures
from rdbench_jax.report.table import Table
from rdbench_jax.runs.folder import Stored

_ALL, _WORST_GROUP, _WORST_CLASS = (
    f"test.{name}" for name in ("accuracy", "worst_group_accuracy", "worst_class_accuracy")
)
_TITLES = {
    _ALL: "Own head, all examples",
    _WORST_GROUP: "Own head, worst group",
    _WORST_CLASS: "Own head, worst class",
    "stress.worst_group_accuracy": "Fresh biased head, worst group",
    "stress.class_balanced_worst_group_accuracy": "Class-balanced fresh head, worst group",
    "stress.shortcut_gap": "Its shortcut gap (lower is better)",
}
_PLACES = {
    _ALL: "over all test examples",
    _WORST_GROUP: "on the worst group",
    _WORST_CLASS: "on the worst class",
}
_FEW = 30
_ABOUT = (
    "ERM is plain training, with no remedy for the bias. Each side is one run, so the intervals "
    "cover the test set's noise and leave out that of training."
)


class AgainstErm(NamedTuple):
    table: str
    shortfall: str  # a note if the run ends below ERM, and otherwise empty


def _points(difference: Difference) -> str:
    value, low, high = (100 * number for number in difference[:3])
    return f"{value:+.1f} " + (UNDEFINED if math.isnan(low) else f"[{low:+.1f}, {high:+.1f}]")


def _shortfall(method: str, differences: dict[str, Difference]) -> str:
    behind = [
        f"by {-100 * found.value:.1f} points {place}" + " (which may be chance)" * (found.high >= 0)
        for figure, place in _PLACES.items()
        if (found := differences.get(figure)) and round(found.value, 3) < 0
    ]
    return f"{method} ends below ERM {', and '.join(behind)}." if behind else ""


def against_erm(run: Stored, erm: Stored) -> AgainstErm:
    own, theirs, method = stored_figures(run), stored_figures(erm), run.config.method
    titles = dict(_TITLES)
    del titles[_WORST_GROUP if own.get(_WORST_GROUP) is None else _WORST_CLASS]
    for target in run.config.stress.cross_targets:
        titles[f"stress.cross_{target}_accuracy"] = f"Fresh head for {escape.terminal(target)}"
    differences = paired_differences(run, erm, list(titles))
    rows = [
        [
            titles[name],
            *(f"{100 * (each[name] or 0):.1f}" for each in (theirs, own)),
            _points(found),
        ]
        for name, found in differences.items()
    ]
    table = Table(["Against ERM, test accuracy in %", "erm", method, "Difference [95%]"], rows)
    smallest = min(group["count"] for group in run.results["groups"]["test"] if group["count"])
    few = f" The smallest test group has {smallest} example(s), too few to judge a worst group by."
    few *= smallest < _FEW
    text = f"{table.terminal()}\n{textwrap.fill(_ABOUT + few, 100)}"
    shortfall = _shortfall(method, differences)
    return AgainstErm(text, shortfall and shortfall + few)
