"""A features audit as people read it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rdbench_jax.auditing.features_suspects import FOLDS
from rdbench_jax.report.page import Block, Note, Plot, Section, Table, plot
from rdbench_jax.report.run import GEOMETRY, HEADS, PROBES
from rdbench_jax.report.stress import UNDEFINED, VARIANT_HEADERS, percent, variant_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Audit = Mapping[str, Any]

_MOST_GROUPS_SHOWN = 16
_SMALL_GROUP = 50
_ABOUT_EQUAL = 0.9
_WORST, _MEAN = "worst_group_accuracy", "balanced_accuracy"


def _number(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.3f}"


def _cell(audit: Audit, section: str, name: str) -> str:
    return percent(audit[section][name], audit["intervals"][section][name])


def _shown_groups(audit: Audit) -> list[int]:
    """Those with test examples; of many, the fresh biased head's worst."""
    groups = audit["groups"]["stress"]
    filled = [index for index, group in enumerate(groups) if group["count"]]
    return sorted(sorted(filled, key=lambda i: groups[i]["accuracy"])[:_MOST_GROUPS_SHOWN])


def _group_name(group: Mapping[str, Any]) -> str:
    return f"{group['class']}, {group['attribute']} (n = {group['count']:,})"


def _heads(audit: Audit) -> Table:
    heads = [head for head in HEADS if audit[head]]
    summaries = {
        "accuracy": "All examples",
        "balanced_accuracy": "Group-balanced mean",
        "worst_group_accuracy": "Worst group",
    }
    rows = [[title, *(_cell(audit, h, name) for h in heads)] for name, title in summaries.items()]
    for index in _shown_groups(audit):
        entries = [audit["groups"][head][index] for head in heads]
        rows.append(
            [_group_name(entries[0]), *(percent(e["accuracy"], e["interval"]) for e in entries)]
        )
    return Table(["Test accuracy, % [95% interval]", *map(HEADS.__getitem__, heads)], rows)


def _plot_heads(audit: Audit) -> Plot:
    heads, shown = [head for head in HEADS if audit[head]], _shown_groups(audit)

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        for place, head in enumerate(heads):
            groups = [audit["groups"][head][index] for index in shown]
            values = 100 * np.array([group["accuracy"] for group in groups])
            reach = np.abs(100 * np.array([group["interval"] for group in groups]).T - values)
            rows = np.arange(len(shown)) + 0.2 * (place - (len(heads) - 1) / 2)
            axes.errorbar(values, rows, xerr=reach, fmt="o", markersize=4, label=HEADS[head])
        axes.set_yticks(range(len(shown)), [_group_name(group)[-40:] for group in groups])
        axes.set(xlim=(0, 101), ylim=(len(shown) - 0.5, -0.5), xlabel="Test accuracy, %")
        axes.grid(axis="x")
        figure.legend(loc="outside upper center", ncols=3)

    return plot(draw, "Accuracy by group, with 95% intervals.", (7, 1.3 + 0.4 * len(shown)))


def _trails_the_balanced_head(audit: Audit, head: str) -> bool:
    """With many groups the worst one's interval is wide, so their mean counts too."""
    own, balanced = (audit["intervals"][name] for name in (head, "balanced_head"))
    return any(own[name][1] < balanced[name][0] for name in (_WORST, _MEAN))


def _cause(audit: Audit) -> str:
    intervals = audit["intervals"]["stress"]
    if intervals[_WORST][1] < intervals[f"strength_0_{_WORST}"][0]:
        return "The bias is a cause: a head fitted at 0% of it does clearly better."
    sizes = np.sum(audit["data"]["counts"]["train"], axis=1)
    if sizes.min() > _ABOUT_EQUAL * sizes.max():
        return "The classes are about equal in size, so the attribute is the cause."
    return "These figures don't say whether the bias or a rare class is the cause."


def _verdict(audit: Audit) -> str:
    """What the gap between the fresh heads shows. Reweighting can't fill an empty group."""
    train, test = (np.array(audit["data"]["counts"][split]) > 0 for split in ("train", "test"))
    if test.sum(axis=1).max() < 2:
        return (
            "No class has two attribute values among the test rows, so a shortcut can't show in "
            "these figures. Add examples that break the link between class and attribute."
        )
    if _trails_the_balanced_head(audit, "stress"):
        return (
            "The gap is beyond the intervals, so retraining on this data hurts some groups. "
            + _cause(audit)
        )
    if (test & ~train).any():
        return (
            "Some test groups have no train row, so neither head is free of the bias, and a small "
            "gap means nothing. Low accuracy in those groups alone is the sign of a shortcut."
        )
    return (
        "The second isn't better beyond the intervals, so this doesn't show a shortcut, nor rule "
        "one out."
    )


def _own_head(audit: Audit) -> str:
    if not audit["test"]:
        return "Fresh heads aren't your model's. Add predictions to the file to score its own head."
    own = audit["test"]
    text = (
        f"Your own head gets {own['accuracy']:.1%} of all examples right, and {own[_WORST]:.1%} of "
        "its worst group."
    )
    if _trails_the_balanced_head(audit, "test"):
        text += " The balanced head does clearly better by group, so refitting the head would help."
    return text


def _group_notes(audit: Audit) -> list[Note]:
    groups, notes = audit["groups"]["stress"], []
    for split, consequence in (
        ("train", "no head learns from"),
        ("test", "the accuracies leave out"),
    ):
        counts = zip(groups, np.ravel(audit["data"]["counts"][split]), strict=True)
        if empty := [f"{g['class']}, {g['attribute']}" for g, count in counts if not count]:
            listed = "; ".join(empty[:10]) + "; ..." * (len(empty) > 10)
            notes.append(
                f"{len(empty)} group(s) have no {split} row, and {consequence} them: {listed}."
            )
    sizes = [group["count"] for group in groups if group["count"]]
    if min(sizes) < _SMALL_GROUP:
        notes.append(f"The smallest test group has {min(sizes)} example(s): mind the intervals.")
    if len(sizes) > _MOST_GROUPS_SHOWN:
        notes.append(
            f"Of {len(sizes)} test groups, the fresh biased head's worst {_MOST_GROUPS_SHOWN} are "
            "shown. The JSON has all."
        )
    return list(map(Note, notes))


def _findings(audit: Audit) -> list[Block]:
    stress, balanced, intervals = audit["stress"], audit["balanced_head"], audit["intervals"]
    probes = ("probe_balanced_accuracy", "mlp_probe_balanced_accuracy")
    best, guess = max(probes, key=stress.__getitem__), "class_guess_balanced_accuracy"
    readable = intervals["stress"][best][0] > intervals["stress"][guess][1]
    return [
        f"A fresh head fitted on the data as it comes gets {stress[_WORST]:.1%} of its worst group "
        f"right, and {stress[_MEAN]:.1%} in the mean over groups. One fitted on balanced groups "
        f"gets {balanced[_WORST]:.1%} and {balanced[_MEAN]:.1%}. " + _verdict(audit),
        _own_head(audit),
        f"A probe reads the attribute at {stress[best]:.1%} over balanced groups, against "
        f"{stress[guess]:.1%} from the class alone. "
        + (
            "So the features carry the attribute. That alone doesn't show that your model uses it."
            if readable
            else "These probes find nothing beyond the class. A stronger one might."
        ),
        "None of this shows that a model is fair, or covers attributes that you didn't label. If "
        "your model was trained on the rows that are scored here, the figures are too good.",
        *_group_notes(audit),
    ]


def _geometry(audit: Audit) -> list[Block]:
    geometry, intervals = audit["geometry"], audit["intervals"]["geometry"]
    rows = [
        [
            title,
            _number(geometry[name]),
            " to ".join(map(_number, intervals[name] or [None])),
            _number(audit["geometry_control"][name]),
        ]
        for name, title in GEOMETRY.items()
    ]
    return [
        Table(["Over all rows", "Value", "95% interval", "Control"], rows),
        "The control shuffles the attribute within each class. Only a difference from it is the "
        "attribute's doing: IBMI is high whenever class and attribute are correlated, and W-IBMI "
        "when groups are small. W-IBMI is the distance between a class's groups: above its "
        "control, the features carry the attribute.",
        "With the attribute's directions removed, the fresh biased head's projection sensitivity "
        "is "
        f"{_number(geometry['projection_sensitivity'])} (random directions: "
        f"{_number(geometry['random_projection_sensitivity'])}), and its flip rate "
        f"{_number(geometry['flip_rate'])} (random: {_number(geometry['random_flip_rate'])}).",
    ]


def stress_sections(audit: Audit) -> list[Section]:
    probes = [
        [title, *(_cell(audit, "stress", f"{name}_{k}") for k in ("accuracy", "balanced_accuracy"))]
        for name, title in PROBES.items()
    ]
    return [
        Section("What the figures say", _findings(audit)),
        Section(
            "Stress test",
            [
                _heads(audit),
                Table(["Reading the attribute, %", "All examples", "Group-balanced"], probes),
                Table(VARIANT_HEADERS, variant_rows(audit["stress"], audit["intervals"]["stress"])),
            ],
        ),
        Section("Geometry", _geometry(audit)),
    ]


def suspect_sections(audit: Audit) -> list[Section]:
    blocks: list[Block] = [
        f"There are no attributes, so here are the examples that a linear head gets most wrong "
        f"when they are held out ({FOLDS} folds). Look at them: what those of a class share, and "
        "the rest of it lacks, may be the bias. Wrong labels and hard examples end up here too. "
        "Rows count from 0."
    ]
    for name, found in audit["suspects"].items():
        blocks.append(f"Class {name}: {found['errors']:,} errors in {found['count']:,} examples.")
        rows = [
            [str(e["row"]), e["name"] or UNDEFINED, e["taken_for"], _number(e["probability"])]
            for e in found["examples"]
        ]
        if rows:
            blocks.append(Table(["Row", "Name", "Taken for", "P(own class)"], rows, text_columns=3))
    return [Section("Likeliest conflicting examples", blocks)]


def with_plots(sections: Sequence[Section], audit: Audit) -> list[Section]:
    plots = [Section("Accuracy by group", [_plot_heads(audit)])] if audit["stress"] else []
    return [*sections[:2], *plots, *sections[2:]]
