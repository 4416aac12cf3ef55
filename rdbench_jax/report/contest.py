"""One model against a baseline on the same test examples: a table, a plot and a verdict."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from rdbench_jax._core.table import Table
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.evaluation.figures import UNDEFINED, Nested, by_name
from rdbench_jax.evaluation.scores import Group, figure, score
from rdbench_jax.metrics import Difference
from rdbench_jax.metrics.paired import Figure, compare
from rdbench_jax.report.differences import Scored, paired_differences
from rdbench_jax.report.figures import BY_CLASS, BY_GROUP, ENOUGH_EXAMPLES, LEVEL, WORST_OF_LARGER
from rdbench_jax.report.page import Bars
from rdbench_jax.report.rescoring import rescore
from rdbench_jax.runs.folder import Stored
from rdbench_jax.runs.predictions import OWN_HEAD, Predictions

FRESH_HEAD = "stress.worst_group_accuracy"
ABOUT_FRESH_HEADS = (
    "A fresh head is a new last layer, fitted on the same biased data. It tests the features."
)

_TITLES = {
    "test.worst_group_accuracy": "Worst group",
    "test.balanced_accuracy": "Mean over groups",
    "test.worst_class_accuracy": "Worst class",
    "test.mean_class_accuracy": "Mean over classes",
    "test.accuracy": "All examples",
    FRESH_HEAD: "Worst group of a fresh head",
}
_OF_LARGER = {f"test.{name}": size for name, size in WORST_OF_LARGER.items()}
_MOST_BARS = 12


class Side(NamedTuple):
    name: str
    results: Nested  # with `test`, `intervals` and `groups`, as a run's
    in_a_sentence: str = ""

    @property
    def groups(self) -> list[Group]:
        return [group for group in self.results["groups"]["test"] if group["count"]]

    @property
    def worst(self) -> Group:
        return min(self.groups, key=lambda group: group["accuracy"])


def scores_of(predictions: np.ndarray, dataset: Dataset) -> dict[str, Any]:
    """The `Side.results` of predictions for the test split."""
    figures, intervals, groups = score(predictions, dataset.test, dataset)
    return {"test": figures, "intervals": {"test": intervals}, "groups": {"test": groups}}


def differences_of(own: np.ndarray, theirs: np.ndarray, dataset: Dataset) -> dict[str, Any]:
    """The paired differences between two sets of test predictions, for JSON."""
    sides = (Predictions(dataset.test, {OWN_HEAD: x}, None, None, {}, {}) for x in (own, theirs))
    first, second = (rescore(side, dataset.train_counts) for side in sides)
    found = {
        name: compare([first[name]()], [second[name]()])
        for name in (*_TITLES, *_OF_LARGER)
        if name in first
    }
    return {
        name.removeprefix("test."): dict(zip(each._fields, map(figure, each), strict=True))
        for name, each in found.items()
    }


def _points(difference: Difference) -> str:
    value, low, high = (100 * number for number in difference[:3])
    return f"{value:+z.1f} " + (UNDEFINED if math.isnan(low) else f"[{low:z.1f}, {high:z.1f}]")


class Contest(NamedTuple):
    own: Side
    baseline: Side | None = None
    differences: Mapping[str, Difference] = {}  # by names such as `test.accuracy`

    @classmethod
    def against_erm(cls, run: Stored, erm: Stored) -> "Contest":
        others = (f"stress.cross_{name}_accuracy" for name in run.config.stress.cross_targets)
        differences = paired_differences(run, erm, [*_TITLES, *others])
        scored = Scored(run), Scored(erm)
        for name in _OF_LARGER:
            own, theirs = (cast(Figure, each.rescored(name)) for each in scored)
            differences[name] = compare([own], [theirs])
        return cls(Side("This run", run.results), Side("ERM", erm.results), differences)

    @classmethod
    def of(cls, own: Side, baseline: Side, stored: Mapping[str, Any]) -> "Contest":
        """`stored` are from `differences_of`."""
        differences = {
            f"test.{name}": Difference(**{k: math.nan if v is None else v for k, v in each.items()})
            for name, each in stored.items()
        }
        return cls(own, baseline, differences)

    @property
    def has_groups(self) -> bool:
        return self.own.results["test"]["worst_group_accuracy"] is not None

    @property
    def judged(self) -> Sequence[str]:
        """The worst group and the mean over groups, or else the same of classes."""
        return BY_GROUP if self.has_groups else BY_CLASS

    @property
    def loss(self) -> tuple[int, Difference] | None:
        """A loss beyond chance on the worst of the groups that have at least so many examples."""
        for name, size in _OF_LARGER.items():
            if (found := self.differences.get(name)) and found.value > 0:
                break  # A repair lifts the rare groups at some cost to the large ones.
            if found and found.p < LEVEL:
                return size, found
        return None

    @property
    def sides(self) -> list[Side]:
        return [self.baseline, self.own] if self.baseline else [self.own]

    def name(self, group: Group) -> str:
        return f"{group['class']}, {group['attribute']}" if self.has_groups else group["class"]

    def table(self) -> Table:
        entries = [by_name(side.results) for side in self.sides]
        titles = {name: _TITLES[name] for name in (*self.judged, "test.accuracy", FRESH_HEAD)}
        for name in sorted(self.differences.keys() - {*_TITLES, *_OF_LARGER}):
            titles[name] = f"A fresh head for {name.partition('_')[2].removesuffix('_accuracy')}"
        rows = []
        for name, title in titles.items():
            if not all(name in each and each[name].value is not None for each in entries):
                continue
            if not self.baseline:
                rows.append([title, entries[0][name].percent()])
            elif name in self.differences:
                values = (f"{100 * (each[name].value or 0):.1f}" for each in entries)
                rows.append([title, *values, _points(self.differences[name])])
        last = [self.own.name, "Difference [95%]"] if self.baseline else [f"{self.own.name} [95%]"]
        headers = ["Test accuracy, %", *(side.name for side in self.sides[:-1]), *last]
        has_fresh = any(title == _TITLES[FRESH_HEAD] for title, *_ in rows)
        return Table(headers, rows, caption=ABOUT_FRESH_HEADS if has_fresh else "")

    def verdict(self) -> str:
        part, parts = ("group", "groups") if self.has_groups else ("class", "classes")
        worst, smallest = self.own.worst, min(self.own.groups, key=lambda group: group["count"])
        than = self.baseline and f"than {self.baseline.in_a_sentence or self.baseline.name}"
        if smallest["count"] < ENOUGH_EXAMPLES:
            if self.loss:
                size, found = self.loss
                return (
                    f"Worse {than} on the worst of the {parts} with {size} or more test examples, "
                    f"beyond chance: {_points(found)}."
                )
            return (
                f"Too few to tell: the {part} ({self.name(smallest)}) has {smallest['count']} test "
                f"example(s), and judging the worst {part} takes {ENOUGH_EXAMPLES} in each."
            )
        place = f"{self.name(worst)}; {worst['count']:,} examples"
        if not self.baseline:
            return f"The worst {part} ({place}) has {worst['accuracy']:.1%}."
        if (theirs := self.name(self.baseline.worst)) != self.name(worst):
            place = f"now {self.name(worst)}; before, {theirs}"
        signs = [
            np.sign(each.value) * (each.p < LEVEL)
            for each in map(self.differences.__getitem__, self.judged)
        ]
        text = {
            1: f"Better {than} on the worst {part} ({place}), beyond chance",
            -1: f"Worse {than} on the worst {part} ({place}), beyond chance",
            0: f"Too close to tell whether it is better {than} on the worst {part} ({place})",
        }[signs[0]]
        if signs[1] not in (0, signs[0]):
            text += f", but it is {'better' if signs[1] > 0 else 'worse'} in the mean over {parts}"
        return f"{text}."

    def shortfall(self) -> str:
        """How it ends below the baseline. A gain on the worst outweighs a mean within chance."""
        worst, mean = judged = [self.differences[name] for name in self.judged]
        behind = [
            f"by {-100 * found.value:.1f} points on the {_TITLES[name].lower()}"
            + " (which may be chance)" * (found.high >= 0)
            for name, found in zip(self.judged, judged, strict=True)
            if round(found.value, 3) < 0
        ]
        return ", and ".join(behind) if round(worst.value, 3) < 0 or mean.high < 0 else ""

    def plot(self) -> Bars:
        by_group = list(zip(*(side.groups for side in self.sides), strict=True))
        shown = sorted(by_group, key=lambda groups: min(g["accuracy"] for g in groups))[:_MOST_BARS]
        rows = [
            (f"{self.name(groups[0])} ({groups[0]['count']:,})", [g["accuracy"] for g in groups])
            for groups in shown
        ]
        caption = "Test accuracy, with the number of examples in brackets. The worst come first"
        caption += (
            f", and {len(by_group) - len(shown):,} are left out." if by_group[_MOST_BARS:] else "."
        )
        return Bars([side.name for side in self.sides], rows, caption)
