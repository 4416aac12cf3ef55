"""A features audit as people read it. docs/audits.md says what each claim rests on."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rdbench_jax._core.table import Table
from rdbench_jax.auditing.features.suspects import FOLDS
from rdbench_jax.auditing.features.verdict import balancing_helps, is_shortcut
from rdbench_jax.auditing.significance import LEVEL
from rdbench_jax.data.features.file import UNNAMED
from rdbench_jax.evaluation import summary
from rdbench_jax.evaluation.figures import HEADS, UNDEFINED, by_name
from rdbench_jax.report.glossary import glossary
from rdbench_jax.report.page import Block, Note, Section, Verdict, plot

Audit = Mapping[str, Any]
Claim = tuple[str, bool | None, str]  # what is claimed, whether it is shown if testable, and why

_MOST_CLASSES_SHOWN = 20
_MOST_ATTRIBUTES_SHOWN = 3
_SMALL_GROUP = 50
_ANSWERS = {True: "yes", False: "not shown", None: "can't be tested"}
_WORST = "worst_group_accuracy"


def _p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def _head_claims(audit: Audit, head: str) -> Iterator[Claim]:
    subject, gap, pooled = HEADS[head], audit["group_gaps"][head], audit["pooled_gaps"][head]
    evidence = gap and (
        f"{gap['class']}, {gap['attribute']}: {gap['accuracy']:.1%} against "
        f"{gap['rest_of_class_accuracy']:.1%} ({_p_value(gap['p_value'])})"
    )
    yield f"{subject}: errors depend on the attribute", gap and gap["significant"], evidence or ""
    if pooled:
        evidence = f"{pooled['accuracy']:.1%} against {pooled['usual_accuracy']:.1%}"
        claim = f"{subject}: unusual values fare worse"
        yield claim, pooled["p_value"] <= LEVEL, f"{evidence} ({_p_value(pooled['p_value'])})"
    trails = balancing_helps(audit, head)
    evidence = f"worst group {audit['balanced_head'][_WORST]:.1%} against {audit[head][_WORST]:.1%}"
    yield f"{subject}: a balanced head does better", gap and trails, evidence


def _probe_claim(audit: Audit) -> Claim:
    claim, stress, intervals = "The probes find the attribute", audit["stress"], audit["intervals"]
    probes = ("probe_balanced_accuracy", "mlp_probe_balanced_accuracy")
    if stress[probes[0]] is None:
        return claim, None, "undefined: no test value occurs in training"
    best, counts = max(probes, key=stress.__getitem__), audit["data"]["counts"]
    # Any rule that sees only the class gets one group's worth of each class right, at best.
    filled = (np.array(counts["test"]) > 0) & np.any(counts["train"], axis=0)
    ceiling = filled.any(axis=1).sum() / filled.sum()
    floor = max(ceiling, intervals["stress"]["class_guess_balanced_accuracy"][1])
    evidence = f"{stress[best]:.1%}, where the class alone allows {ceiling:.1%}"
    return claim, bool(intervals["stress"][best][0] > floor), evidence


def _centroid_claim(audit: Audit) -> Claim:
    claim, test = "The centroids show the attribute", audit["geometry_test"]
    if test["p_value"] is None:
        return claim, None, "no class has two values"
    if test["looks_paired"]:
        return claim, None, "the groups may hold versions of the same examples"
    return claim, test["significant"], _p_value(test["p_value"])


def _findings(audit: Audit) -> list[Block]:
    claims = [c for head in ("test", "stress") if audit[head] for c in _head_claims(audit, head)]
    claims += [_probe_claim(audit), _centroid_claim(audit)]
    rows = [[claim, _ANSWERS[is_shown], evidence] for claim, is_shown, evidence in claims]
    groups, counts = audit["groups"]["stress"], audit["data"]["counts"]
    unseen = [
        g for g, n in zip(groups, np.ravel(counts["train"]), strict=True) if g["count"] and not n
    ]
    notes = summary.note_empty_groups(summary.empty_groups(audit))
    if unseen:
        notes.append(
            f"{len(unseen)} test group(s) have no train row, such as "
            f"{summary.group_name(unseen[0])}. No head is then free of the bias, so low accuracy "
            "there alone is the sign of a shortcut."
        )
    if (smallest := min(group["count"] for group in groups if group["count"])) < _SMALL_GROUP:
        notes.append(f"The smallest test group has {smallest} example(s): mind the intervals.")
    return [
        f"Heads are fitted on {np.sum(counts['train']):,} rows and scored on "
        f"{np.sum(counts['test']):,}. What isn't shown may still be there. If your model was "
        "trained on the scored rows, the figures are too good.",
        Table(["Claim", "Beyond chance", "Evidence"], rows, text_columns=3),
        *map(Note, notes),
    ]


def _stress_test(audit: Audit, has_plots: bool) -> list[Block]:
    blocks: list[Block] = [summary.accuracy_table(audit)]
    if has_plots:
        results, caption = summary.ScoredResults(audit), "Accuracy by group, with 95% intervals."
        height = 1.5 + 0.4 * min(len(audit["groups"]["stress"]), 30)
        blocks.append(plot(lambda figure: results.plot(figure.subplots()), caption, (7, height)))
    return [*blocks, *summary.stress_tables(audit)]


def _geometry(audit: Audit) -> list[Block]:
    intervals = audit["intervals"]["geometry"]
    rows = [
        [
            title,
            *(summary.decimals(audit[key].get(name)) for key in ("geometry", "geometry_control")),
            " to ".join(map(summary.decimals, intervals.get(name) or [None])),
        ]
        for name, title in summary.GEOMETRY.items()
    ]
    caption = (
        "The control has the attribute shuffled within each class, which leaves only the class and "
        "the noise. Corrected figures take that noise out. The intervals are for the value that "
        "endless examples would give, so they needn't hold the measured one."
    )
    return [Table(["Geometry", "Measured", "Control", "True value, 95%"], rows, 1, caption)]


def _comparison(measured: Mapping[str, Audit]) -> Section:
    head = "test" if next(iter(measured.values()))["test"] else "stress"
    columns = {
        f"{head}.{_WORST}": f"{HEADS[head]}'s worst group, %",
        "stress.shortcut_gap": "Shortcut gap",
        "stress.probe_balanced_accuracy": "Probe, %",
        "stress.mlp_probe_balanced_accuracy": "MLP probe, %",
    }

    def finding(audit: Audit) -> str:
        if is_shortcut(audit) and audit["shortcut_test"]["head"] != head:
            return "only a fresh head's"
        return _ANSWERS[audit["shortcut_test"] and is_shortcut(audit)]

    rows = [
        [name, finding(audit), *(by_name(audit)[column].percent() for column in columns)]
        for name, audit in measured.items()
    ]
    caption = f"The test allows for having tried {len(measured)} attributes."
    if len(measured) > _MOST_ATTRIBUTES_SHOWN:
        caption += f" The first {_MOST_ATTRIBUTES_SHOWN} follow. Name any other with --attribute."
    headers = ["Attribute", "Errors depend on it", *columns.values()]
    return Section("Attributes", [Table(headers, rows, 2, caption)])


def _suspects(suspects: Mapping[str, Any]) -> Section:
    blocks: list[Block] = [
        f"A linear classifier, fitted in {FOLDS} folds, gets these examples most wrong. What those "
        "of a class share may be the shortcut, but wrong labels end up here too. Rows count from 0."
    ]
    shown = list(suspects)
    if len(shown) > _MOST_CLASSES_SHOWN:
        shown.sort(key=lambda name: -suspects[name]["errors"] / suspects[name]["count"])
        blocks.append(f"These are the worst {_MOST_CLASSES_SHOWN} of {len(shown):,} classes.")
    for name in shown[:_MOST_CLASSES_SHOWN]:
        found = suspects[name]
        blocks.append(f"Class {name}: {found['errors']:,} errors in {found['count']:,} examples.")
        rows = [
            [str(e["row"]), e["name"] or UNDEFINED, e["taken_for"], f"{e['probability']:.3f}"]
            for e in found["examples"]
        ]
        if rows:
            blocks.append(Table(["Row", "Name", "Taken for", "P(own class)"], rows, text_columns=3))
    return Section("The worst errors", blocks)


def audit_sections(audit: Audit, verdict: Verdict, has_plots: bool) -> list[Section]:
    size = f"{audit['examples']:,} examples, each with {audit['features']:,} features."
    sections = [
        Section("Verdict", [verdict]),
        Section("The file", [size, *map(Note, audit["notes"])]),
    ]
    if not audit["stress"]:
        return [*sections, _suspects(audit["suspects"])]
    measured = audit.get("attributes", {audit["attribute"]: audit})
    sections += [_comparison(measured)] if len(measured) > 1 else []
    for name, figures in list(measured.items())[:_MOST_ATTRIBUTES_SHOWN]:
        suffix = "" if name == UNNAMED else f": {name}"
        sections += [
            Section(f"What the figures say{suffix}", _findings(figures)),
            Section(f"Stress test{suffix}", _stress_test(figures, has_plots)),
            Section(f"Geometry{suffix}", _geometry(figures)),
        ]
    return [*sections, glossary()] if has_plots else sections
