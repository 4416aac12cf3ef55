"""A features audit as people read it."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rdbench_jax.auditing.features_suspects import FOLDS
from rdbench_jax.report import escape
from rdbench_jax.report.page import Block, Note, Plot, Section, Table, plot
from rdbench_jax.report.run import GEOMETRY, HEADS, PROBES
from rdbench_jax.report.stress import UNDEFINED, VARIANT_HEADERS, percent, variant_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Audit = Mapping[str, Any]

_MOST_GROUPS_SHOWN = 16
_SMALL_GROUP = 50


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


def _findings(audit: Audit) -> list[Block]:
    stress, intervals = audit["stress"], audit["intervals"]
    worst = "worst_group_accuracy"
    leans = intervals["stress"][worst][1] < intervals["balanced_head"][worst][0]
    probes = ("probe_balanced_accuracy", "mlp_probe_balanced_accuracy")
    best, guess = max(probes, key=stress.__getitem__), "class_guess_balanced_accuracy"
    readable = intervals["stress"][best][0] > intervals["stress"][guess][1]
    blocks: list[Block] = [
        f"A fresh head fitted on the data as it comes gets {stress[worst]:.1%} of its worst group "
        f"right, and one fitted on balanced groups {audit['balanced_head'][worst]:.1%}. "
        + (
            "The gap is beyond the intervals, so retraining on this data hurts some group. If the "
            "head fitted at 0% of the bias does better, the attribute is the cause; if not, it is "
            "the classes' sizes."
            if leans
            else "The intervals overlap, so this doesn't show a shortcut, nor rule a small one out."
        ),
        f"A probe reads the attribute at {stress[best]:.1%} over balanced groups, against "
        f"{stress[guess]:.1%} from the class alone. "
        + (
            "So the features carry the attribute. That alone doesn't show that your model uses it."
            if readable
            else "These probes find nothing beyond the class. A stronger one might."
        ),
        "None of this shows that a model is fair, or covers attributes that you didn't label. If "
        "your model was trained on the rows that are scored here, the figures are too good.",
    ]
    groups = audit["groups"]["stress"]
    if empty := [f"{g['class']}, {g['attribute']}" for g in groups if not g["count"]]:
        blocks.append(
            Note(
                f"{len(empty)} groups without test examples are left out: {'; '.join(empty[:10])}."
            )
        )
    if (smallest := min(g["count"] for g in groups if g["count"])) < _SMALL_GROUP:
        blocks.append(Note(f"The smallest test group has {smallest} examples: mind the intervals."))
    return blocks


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
        "The control shuffles the attribute within each class. Only what exceeds it is the "
        "attribute's doing: IBMI is high whenever class and attribute are correlated, and W-IBMI "
        "when groups are small.",
        "The fresh biased head's projection sensitivity is "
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


def as_text(sections: Sequence[Section]) -> str:
    parts = []
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Table):
            parts.append(block.terminal())
        elif isinstance(block, str | Note):
            text = block if isinstance(block, str) else f"Note: {block.text}"
            parts.append(textwrap.fill(escape.terminal(text), 100))
    return "\n\n".join(parts)
