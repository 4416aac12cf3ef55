"""A single run beside a run of ERM on the same data, as text."""

import math
import textwrap
from typing import NamedTuple

from rdbench_jax._core import escape
from rdbench_jax._core.table import Table
from rdbench_jax.evaluation.figures import UNDEFINED
from rdbench_jax.metrics import Difference
from rdbench_jax.report.differences import paired_differences
from rdbench_jax.report.figures import BY_CLASS, BY_GROUP
from rdbench_jax.runs.folder import Stored
from rdbench_jax.runs.pooling import stored_figures

BELOW_ERM = "ends below ERM"

_PLACES = {
    "test.worst_group_accuracy": "worst group",
    "test.balanced_accuracy": "mean over groups",
    "test.worst_class_accuracy": "worst class",
    "test.mean_class_accuracy": "mean over classes",
}
_TITLES = {
    "test.accuracy": "Own head, all examples",
    "stress.worst_group_accuracy": "Fresh biased head, worst group",
    "stress.class_balanced_worst_group_accuracy": "Class-balanced fresh head, worst group",
    "stress.shortcut_gap": "Its shortcut gap (lower is better)",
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


def _shortfall(method: str, judged: dict[str, Difference]) -> str:
    """A gain on the worst is outweighed only by a mean that is lower beyond chance."""
    worst, mean = judged.values()
    if not (round(worst.value, 3) < 0 or mean.high < 0):
        return ""
    behind = [
        f"by {-100 * found.value:.1f} points on the {_PLACES[figure]}"
        + " (which may be chance)" * (found.high >= 0)
        for figure, found in judged.items()
        if round(found.value, 3) < 0
    ]
    return f"{method} {BELOW_ERM} {', and '.join(behind)}."


def against_erm(run: Stored, erm: Stored) -> AgainstErm:
    own, theirs, method = stored_figures(run), stored_figures(erm), run.config.method
    judged = BY_CLASS if own.get(BY_GROUP[0]) is None else BY_GROUP
    titles = {figure: f"Own head, {_PLACES[figure]}" for figure in judged} | _TITLES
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
    shortfall = _shortfall(method, {figure: differences[figure] for figure in judged})
    return AgainstErm(text, shortfall and shortfall + few)
