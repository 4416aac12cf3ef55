"""A features audit as people read it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rdbench_jax.auditing.features.suspects import FOLDS
from rdbench_jax.auditing.features.verdict import is_shortcut
from rdbench_jax.auditing.significance import LEVEL
from rdbench_jax.data.features.file import UNNAMED
from rdbench_jax.report.cells import (
    ABOUT_C,
    ABOUT_THE_GAP,
    HEADS,
    PROBES,
    UNDEFINED,
    VARIANT_HEADERS,
    percent,
    table_by_c,
    variant_rows,
)
from rdbench_jax.report.page import Block, Note, Plot, Section, Verdict, plot
from rdbench_jax.report.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Audit = Mapping[str, Any]

_MOST_GROUPS_SHOWN = 16
_MOST_CLASSES_SHOWN = 20
_MOST_ATTRIBUTES_SHOWN = 3
_SMALL_GROUP = 50
_ABOUT_EQUAL = 0.9
_GEOMETRY = {  # a title, and the figure's form without the noise
    "ibmi": ("IBMI", None),
    "balanced_ibmi": ("Balanced IBMI", None),
    "w_ibmi": ("W-IBMI", "corrected_w_ibmi"),
    "normalized_w_ibmi": ("Normalised W-IBMI", "normalized_corrected_w_ibmi"),
}
_WORST, _MEAN = "worst_group_accuracy", "balanced_accuracy"


def _number(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.3f}"


def _p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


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
            "The second is better beyond the intervals, so retraining on this data as it comes "
            "hurts some groups. " + _cause(audit)
        )
    if (test & ~train).any():
        return (
            "Some test groups have no train row, so neither head is free of the bias, and a small "
            "gap means nothing. Low accuracy in those groups alone is the sign of a shortcut."
        )
    return "The second isn't better beyond the intervals, so balancing isn't shown to help."


def _gap(audit: Audit, head: str, subject: str) -> str:
    """A shortcut can show within a class even where balancing doesn't cure it."""
    if not (gap := audit["group_gaps"][head]):
        return ""
    if gap["accuracy"] >= gap["rest_of_class_accuracy"]:
        return f"Within a class, {subject} does no worse on any group than chance would explain."
    figures = (
        f"Within the class {gap['class']}, {subject} gets {gap['accuracy']:.1%} of the value "
        f"{gap['attribute']} right and {gap['rest_of_class_accuracy']:.1%} of the rest "
        f"({_p_value(gap['p_value'])})."
    )
    if gap["significant"]:
        return (
            f"{figures} A gap within one class isn't due to the class's size, and this one is "
            "beyond chance. So the errors depend on the attribute, which is the sign of a "
            "shortcut, unless that group is simply harder."
        )
    return (
        f"{figures} That is its clearest gap. With this many test rows chance could explain it, so "
        "it neither proves a shortcut nor rules one out."
    )


def _pooled_gap(audit: Audit, head: str, subject: str) -> str:
    if not (gap := audit["pooled_gaps"][head]):
        return ""
    return (
        f"Over all classes together, {subject} gets {gap['accuracy']:.1%} right where the value is "
        "unusual for the class (rarer in it than overall, in training), and "
        f"{gap['usual_accuracy']:.1%} elsewhere ({_p_value(gap['p_value'])})."
    )


def _shortcut_gap(audit: Audit) -> str:
    stress = audit["stress"]
    if stress["shortcut_gap"] is None:
        return ""
    low, high = audit["intervals"]["stress"]["shortcut_gap"]
    return (
        "A head for which no class is rare (the class-balanced head) gets "
        f"{stress['class_balanced_worst_group_accuracy']:.1%} of its worst group right. Two groups "
        f"of one class lie up to {100 * stress['shortcut_gap']:.1f} points apart (the shortcut "
        f"gap), with a 95% interval from {100 * low:.1f} to {100 * high:.1f}."
    )


def _own_head(audit: Audit) -> str:
    if not audit["test"]:
        return "Fresh heads aren't your model's. Add predictions to the file to score its own head."
    own = audit["test"]
    text = (
        f"Your own head gets {own['accuracy']:.1%} of all examples right, and {own[_WORST]:.1%} of "
        f"its worst group. {_gap(audit, 'test', 'it')} {_pooled_gap(audit, 'test', 'it')}"
    ).strip()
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


def _probes(audit: Audit) -> str:
    stress, intervals = audit["stress"], audit["intervals"]["stress"]
    probes = ("probe_balanced_accuracy", "mlp_probe_balanced_accuracy")
    if stress[probes[0]] is None:
        return (
            "The probes, which predict the attribute from the features, are undefined: no value of "
            "the attribute among the test rows occurs in training."
        )
    best = max(probes, key=stress.__getitem__)
    # Any rule that sees only the class gets one group's worth of each class right, at best.
    counts = audit["data"]["counts"]
    filled = (np.array(counts["test"]) > 0) & np.any(counts["train"], axis=0)
    ceiling = filled.any(axis=1).sum() / filled.sum()
    guess = intervals["class_guess_balanced_accuracy"][1]
    return (
        "A probe tries to predict the attribute from the features. The better one gets "
        f"{stress[best]:.1%} in the mean over groups, where the class alone allows {ceiling:.1%}. "
        + (
            "That is beyond the intervals, so the features carry the attribute. That alone doesn't "
            "show that your model uses it."
            if intervals[best][0] > max(ceiling, guess)
            else "Within the intervals, the probes find nothing beyond the class. A stronger "
            "one might."
        )
    )


def _centroid_test(audit: Audit) -> str:
    test = audit["geometry_test"]
    if test["p_value"] is None:
        return "No class has two attribute values, so there are no centroids to compare."
    if test["looks_paired"]:
        return (
            "The centroids of a class's groups lie closer than under every shuffle of the "
            "attribute. The groups may hold versions of the same examples, or the features may "
            "have been fitted to these rows. The test then finds nothing, and W-IBMI without "
            "noise is too low."
        )
    basis = f"({_p_value(test['p_value'])}, from {test['shuffles']} shuffles within each class)"
    if test["significant"]:
        low, _ = audit["intervals"]["geometry"]["w_ibmi"] or (None, None)
        return (
            "The centroids of a class's groups lie further apart than when the attribute is "
            f"shuffled {basis}. So the features carry the attribute, whether or not a head uses it."
            + " W-IBMI's interval reaches 0, so the groups may differ only in spread."
            * (low == 0)
        )
    return (
        "The centroids of a class's groups lie no further apart than shuffling the attribute could "
        f"put them {basis}. A finding needs p of {LEVEL} or less. This doesn't show that the "
        "attribute is absent: W-IBMI's interval says how large a distance could have been missed."
    )


def _findings(audit: Audit) -> list[Block]:
    stress, balanced = audit["stress"], audit["balanced_head"]
    data = audit["data"]
    train, test = (np.sum(data["counts"][split]) for split in ("train", "test"))
    paragraphs = [
        f"Heads are fitted on {train:,} rows and scored on {test:,}. The attribute has "
        f"{len(data['attribute_values'])} values. In {data['prevalence']:.1%} of the fitted rows, "
        "its value clearly favours some class. That share is the prevalence of bias, at the usual "
        f"threshold of {data['threshold']}.",
        "A fresh linear head fitted on the data as it "
        f"comes (the biased head) gets {stress[_WORST]:.1%} of its worst group right, and "
        f"{stress[_MEAN]:.1%} in the mean over groups. One that weights all groups equally (the "
        f"balanced head) gets {balanced[_WORST]:.1%} and {balanced[_MEAN]:.1%}. " + _verdict(audit),
        _gap(audit, "stress", "the biased head"),
        _pooled_gap(audit, "stress", "the biased head"),
        _shortcut_gap(audit),
        _own_head(audit),
        _probes(audit),
        "A group's centroid is the mean of its features, and W-IBMI is the mean distance between "
        "the centroids of one class's groups. " + _centroid_test(audit),
        "None of this shows that a model is fair, or covers attributes that you didn't label. If "
        "your model was trained on the rows that are scored here, the figures are too good.",
    ]
    return [*filter(None, paragraphs), *_group_notes(audit)]


def _geometry(audit: Audit) -> list[Block]:
    geometry, control = audit["geometry"], audit["geometry_control"]
    rows = [
        [
            title,
            _number(geometry[name]),
            _number(control[name]),
            _number(geometry[corrected] if corrected else None),
            " to ".join(map(_number, audit["intervals"]["geometry"][name] or [None])),
        ]
        for name, (title, corrected) in _GEOMETRY.items()
    ]
    effects = [
        [title, *map(_number, (geometry[name], control[name], geometry[f"random_{name}"]))]
        for name, title in (
            ("projection_sensitivity", "Projection sensitivity"),
            ("flip_rate", "Share of predictions that flip"),
        )
    ]
    return [
        "IBMI is the cosine between two directions in the features: the one that sets a class "
        "apart, and the one that sets its usual attribute value apart. It is high whenever the two "
        "are correlated. Balanced IBMI weights the groups equally. Noise lengthens W-IBMI when "
        "groups are small, and its normalised form is divided by the features' overall spread. "
        "The control has the attribute shuffled within each class, which leaves only "
        "these two effects.",
        Table(["Over all splits", "Measured", "Control", "Without noise", "True value, 95%"], rows),
        "The intervals are for the value that endless examples would give, so they needn't hold "
        "the measured one. A cosine from -1 to 1 means that a direction is lost in the noise.",
        "Removing directions from the test rows shows how much the biased head reads from them. "
        "Projection sensitivity is the size of the change in its scores for the classes, relative "
        "to the scores themselves. A prediction flips if it changes to another class.",
        Table(["Directions removed", "The attribute's", "The control's", "Random"], effects),
    ]


def _stress_test(audit: Audit, has_plots: bool) -> list[Block]:
    probes = [
        [title, *(_cell(audit, "stress", f"{name}_{k}") for k in ("accuracy", "balanced_accuracy"))]
        for name, title in PROBES.items()
    ]
    return [
        "The stress test asks whether new heads on the same features take the shortcut. Groups are "
        "named by class, then attribute value, with their number of scored examples. The "
        "group-balanced mean counts every group equally.",
        _heads(audit),
        *([_plot_heads(audit)] if has_plots else []),
        f"{ABOUT_THE_GAP} C sets how closely a head may fit its training rows. {ABOUT_C} All "
        "figures outside the next table use the main C.",
        table_by_c(audit),
        "The MLP probe is a small neural network, which can find what a linear one can't. The "
        "guess from the class doesn't see the features, so a probe must beat it to show anything.",
        Table(["Reading the attribute, %", "All examples", "Group-balanced"], probes),
        "The next heads are fitted on reweighted rows: at 0% of the bias the attribute says "
        "nothing about the class, and the classes keep their sizes. The controls first "
        "remove (project out) the directions along which a class's groups differ.",
        Table(VARIANT_HEADERS, variant_rows(audit["stress"], audit["intervals"]["stress"])),
    ]


def _comparison(measured: Mapping[str, Audit]) -> Section:
    head = "test" if next(iter(measured.values()))["test"] else "stress"

    def finding(figures: Audit) -> str:
        if not (sign := figures["shortcut_test"]):
            return "can't be tested"
        if not is_shortcut(figures):
            return "not shown"
        return "yes" if sign["head"] == head else "only a fresh head's"

    shown = ("shortcut_gap", "probe_balanced_accuracy", "mlp_probe_balanced_accuracy")
    rows = [
        [name, finding(figures), _cell(figures, head, _WORST)]
        + [_cell(figures, "stress", key) for key in shown]
        for name, figures in measured.items()
    ]
    headers = ["Errors depend on it", "Worst group, %", "Shortcut gap", "Probe, %", "MLP probe, %"]
    blocks: list[Block] = [
        "Each attribute is audited on its own, and the clearest sign of a shortcut comes first. "
        "The errors and the worst group are those of "
        f"{'your own' if head == 'test' else 'a fresh'} head, and the test allows for having tried "
        f"{len(measured)} attributes. The shortcut gap is the largest difference in a fresh head's "
        "accuracy between two groups of one class, in points. The probe is a linear classifier "
        "that predicts the attribute from the features, scored with all groups weighted equally. "
        "The MLP probe is a small neural network that does the same.",
        Table(["Attribute", *headers], rows, text_columns=2),
    ]
    if len(measured) > _MOST_ATTRIBUTES_SHOWN:
        blocks.append(
            f"The first {_MOST_ATTRIBUTES_SHOWN} follow. Name any other with --attribute."
        )
    return Section("Attributes", blocks)


def _suspects(suspects: Mapping[str, Any]) -> Section:
    blocks: list[Block] = [
        "These are the examples that a linear classifier gets most wrong when it hasn't seen them: "
        f"the file is cut into {FOLDS} parts, and each is predicted from the others. What those of "
        "a class share, and the rest of it lacks, may be the shortcut. Wrong labels and hard "
        "examples end up here too. Rows count from 0, and P(own class) is the probability that the "
        "classifier gave to the right class."
    ]
    shown = list(suspects)
    if len(shown) > _MOST_CLASSES_SHOWN:
        shown.sort(key=lambda name: -suspects[name]["errors"] / suspects[name]["count"])
        blocks.append(
            f"Of {len(shown):,} classes, these {_MOST_CLASSES_SHOWN} have the largest shares of "
            "errors. The JSON has all."
        )
    for name in shown[:_MOST_CLASSES_SHOWN]:
        found = suspects[name]
        blocks.append(f"Class {name}: {found['errors']:,} errors in {found['count']:,} examples.")
        rows = [
            [str(e["row"]), e["name"] or UNDEFINED, e["taken_for"], _number(e["probability"])]
            for e in found["examples"]
        ]
        if rows:
            blocks.append(Table(["Row", "Name", "Taken for", "P(own class)"], rows, text_columns=3))
    return Section("The worst errors", blocks)


def _file(audit: Audit) -> Section:
    classes = audit["data"]["classes"] if audit["stress"] else audit["suspects"]
    blocks: list[Block] = [
        f"{audit['examples']:,} examples in {len(classes):,} classes. Each has "
        f"{audit['features']:,} features, the numbers that your model hands to its last layer."
    ]
    if audit["stress"]:
        blocks.append(
            "A head is a last layer that turns features into a class, and a fresh head is one that "
            "the audit fits. An attribute is something else that is known of each example, and it "
            "is a shortcut if a head goes by it in place of the class. A group is a class with one "
            "value of an attribute, and the worst group is the one with the lowest accuracy. "
            "Brackets hold 95% intervals. A p-value, p, says how often chance alone would give so "
            "clear a result."
        )
    return Section("The file", [*blocks, *map(Note, audit["notes"])])


def audit_sections(audit: Audit, verdict: Verdict, has_plots: bool) -> list[Section]:
    sections = [Section("Verdict", [verdict]), _file(audit)]
    if not audit["stress"]:
        return [*sections, _suspects(audit["suspects"])]
    measured = audit.get("attributes", {audit["attribute"]: audit})
    sections += [_comparison(measured)] if len(measured) > 1 else []
    for name, figures in list(measured.items())[:_MOST_ATTRIBUTES_SHOWN]:
        suffix = f": {name}" * (name != UNNAMED)
        sections += [
            Section(f"What the figures say{suffix}", _findings(figures)),
            Section(f"Stress test{suffix}", _stress_test(figures, has_plots)),
            Section(f"Geometry{suffix}", _geometry(figures)),
        ]
    return sections
