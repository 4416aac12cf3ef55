"""One run's results as text."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from rdbench_jax._core import escape
from rdbench_jax.evaluation.probability_scores import PROBABILITY_FIGURES
from rdbench_jax.evaluation.scores import SUMMARIES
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
from rdbench_jax.report.table import Table
from rdbench_jax.runs.results import Results, group_labels_used, scored_sections

_MOST_GROUPS_LISTED = 16
GEOMETRY = {
    "ibmi": "IBMI",
    "balanced_ibmi": "Balanced IBMI",
    "w_ibmi": "W-IBMI",
    "normalized_w_ibmi": "Normalised W-IBMI",
    "corrected_w_ibmi": "Corrected W-IBMI",
    "normalized_corrected_w_ibmi": "Corrected and normalised",
}

_FROM_THE_FIRST_RELEASE = (
    "Version 0.1.0 wrote these results. Some of its intervals miss too often, and it didn't check "
    "whether the splits share examples. To have the run assessed again, without training, delete "
    "its results.json and repeat the command."
)


def _table(rows: Sequence[Sequence[str]], headers: Sequence[str]) -> str:
    return Table(headers, rows).terminal()


def _for_terminal(text: str) -> str:
    """Names come from the user's files."""
    return "\n".join(map(escape.terminal, text.split("\n")))


def _number(value: float | None, spec: str = ".3f") -> str:
    return UNDEFINED if value is None else format(value, spec)


def _cell(results: Results, section: str, name: str) -> str:
    return percent(scored_sections(results)[section][name], results["intervals"][section][name])


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _group_name(group: Mapping[str, Any]) -> str:
    return f"{group['class']}, {group['attribute']}"


def empty_groups(results: Results) -> dict[str, list[str]]:
    return {
        split: [_group_name(group) for group in results["groups"][split] if not group["count"]]
        for split in ("validation", "test")
    }


def note_empty_groups(by_split: Mapping[str, Sequence[str]]) -> list[str]:
    return [
        f"Empty {split} groups, left out of every figure: {'; '.join(names)}."
        for split, names in by_split.items()
        if names
    ]


def _accuracy(results: Results, rest: str = "results.json has them all") -> str:
    heads = [head for head in HEADS if head in results["intervals"]]
    titles = {name: summary.title for name, summary in SUMMARIES.items()}
    first = scored_sections(results)[heads[0]]
    titles |= {
        name: _title(name.removesuffix("_accuracy"))
        for name in results.get("test") or ()
        if name not in titles
    }
    rows = [
        [title, *(_cell(results, head, name) for head in heads)]
        for name, title in titles.items()
        if first.get(name) is not None
    ]
    groups = results["groups"][heads[0]]
    listed = [index for index, group in enumerate(groups) if group["count"]]
    if len(listed) > _MOST_GROUPS_LISTED:
        listed = sorted(listed, key=lambda index: groups[index]["accuracy"])[:3]
    for index in listed:
        entries = [results["groups"][head][index] for head in heads]
        title = f"  {_group_name(groups[index])} (n = {groups[index]['count']:,})"
        rows.append([title.strip(), *(percent(e["accuracy"], e["interval"]) for e in entries)])
    text = _table(rows, ["Test accuracy, % [95% interval]", *(HEADS[head] for head in heads)])
    if len(groups) > _MOST_GROUPS_LISTED:
        text += f"\nThe groups listed are the {HEADS[heads[0]].lower()}'s worst; {rest}."
    if gaps := results.get("gaps"):
        points = (f"{k} {_number(gap and 100 * gap, '+.1f')}" for k, gap in gaps.items())
        text += f"\nGaps of the own head, in points: {', '.join(points)}."
    if found := [
        f"{title} {100 * value:.1f}"
        for name, title in PROBABILITY_FIGURES.items()
        if (value := results.get("probabilities", {}).get(name)) is not None
    ]:
        text += "\n" + textwrap.fill(
            f"The own head's probabilities, in %: {'; '.join(found)}.", 100
        )
    return text


def _probes(results: Results) -> list[str]:
    if "probe_accuracy" not in (results["stress"] or {}):
        return []
    rows = [
        [
            title,
            *(_cell(results, "stress", f"{name}_{k}") for k in ("accuracy", "balanced_accuracy")),
        ]
        for name, title in PROBES.items()
    ]
    headers = ["Stress test: reading the attribute, %", "All examples", "Group-balanced"]
    return [_table(rows, headers)]


def _shortcut(results: Results) -> list[str]:
    if "stress_by_c" not in results:  # Earlier versions wrote none.
        return []
    explanation = f"{ABOUT_THE_GAP} The other tables use the main C. {ABOUT_C}"
    return [f"{table_by_c(results).terminal()}\n{textwrap.fill(explanation, 100)}"]


def _variants(results: Results) -> list[str]:
    rows = variant_rows(results["stress"] or {}, results["intervals"]["stress"])
    return [_table(rows, VARIANT_HEADERS)] if rows else []


def _geometry(results: Results) -> str:
    layers = results["geometry"]
    head = next(row for row in layers.values() if "flip_rate" in row)
    titles = {name: title for name, title in GEOMETRY.items() if name in head}
    rows = [[layer, *(_number(row[name]) for name in titles)] for layer, row in layers.items()]
    table = Table(["Geometry on validation data", *titles.values()], rows).terminal(compact=True)
    noise = "Small groups inflate W-IBMI; the corrected figures take that noise out.\n"
    return (
        f"{table}\n{noise * ('corrected_w_ibmi' in titles)}"
        f"Projection sensitivity {_number(head['projection_sensitivity'])} (random directions "
        f"{_number(head['random_projection_sensitivity'])}); {_number(head['flip_rate'], '.1%')} "
        f"of predictions flip (random {_number(head['random_flip_rate'], '.1%')})."
    )


def describe_group_labels(uses: Sequence[str]) -> str:
    return " and ".join(uses) or "nowhere"


def describe_model(name: str, backbone: Mapping[str, Any]) -> str:
    """The weights are part of the name: `bert` may be MiniLM."""
    weights, frozen = backbone.get("weights"), backbone.get("frozen")
    return (
        name + f" from {weights}" * bool(weights) + f" with {frozen} frozen layers" * bool(frozen)
    )


def format_run(results: Results) -> str:
    run, selection = results["run"], results["selection"]
    parts = [
        f"{run['method']} on {run['data']} ({run['bias']} bias: {run['task']}), "
        f"{describe_model(run['model'], run)}, scale={run['scale']}, seed {run['seed']}\n"
        f"Checkpoint of step {selection['step']:,}, by the rule {selection['rule']}. "
        f"Group labels used: {describe_group_labels(group_labels_used(results))}.",
        "\n".join([_accuracy(results), *note_empty_groups(empty_groups(results))]),
    ]
    if results["stress"]:
        parts += [*_shortcut(results), *_variants(results), *_probes(results)]
    if results["geometry"]:
        parts.append(_geometry(results))
    auxiliary = results["auxiliary"]
    if auxiliary and auxiliary["follows_class"] is not None:
        parts.append(
            "On conflicting validation examples the auxiliary model follows the attribute in "
            f"{auxiliary['follows_attribute']:.1%} and the class in "
            f"{auxiliary['follows_class']:.1%}."
        )
    notes = [*results.get("notes", ()), *[_FROM_THE_FIRST_RELEASE] * ("versions" not in results)]
    return _for_terminal("\n\n".join([*parts, *(f"Note: {note}" for note in notes)]))


def format_stress_test(results: Any) -> str:
    """For results that have only the test split's sections, and perhaps no own head."""
    empty = [_group_name(group) for group in results["groups"]["stress"] if not group["count"]]
    accuracy = _accuracy(results, 'to_frame("groups") has them all')
    parts = ["\n".join([accuracy, *note_empty_groups({"test": empty})])]
    parts += [*_shortcut(results), *_variants(results), *_probes(results)]
    return _for_terminal("\n\n".join([*parts, *(f"Note: {note}" for note in results["notes"])]))


def _magnitudes(bias: Mapping[str, Any]) -> list[str]:
    return [_number(m if m is None else float(m)) for m in bias["magnitudes"].values()]


def describe_prevalence(data: Mapping[str, Any]) -> str:
    """Which values count as biased. A designed bias decides that itself, not by the threshold."""
    biased, values = data["biased_values"], data["attribute_values"]
    pointers = ", ".join(f"{v} -> {textwrap.shorten(name, 80)}" for v, name in biased.items())
    pointers = textwrap.shorten(pointers, 400) or "none"
    sizes = dict(zip(values, map(sum, zip(*data["counts"]["train"], strict=True)), strict=True))
    share = sum(sizes[value] for value in biased) / sum(sizes.values())
    threshold = f"a magnitude above {data['threshold']} nats"
    if math.isclose(share, data["prevalence"], abs_tol=1e-4):
        return f"Biased values ({threshold}): {pointers}. Their prevalence is {share:.1%}."
    return (
        f"Biased by design: {pointers}. Their prevalence is {share:.1%}, and aligned and "
        f"conflicting refer to them.\nBy {threshold} alone, {data['prevalence']:.1%} of the "
        "examples would count, since biasing some values also shifts the classes of the others."
    )


def format_bias(data: Mapping[str, Any]) -> str:
    """The training set's group counts and bias, from the `data` part of results."""
    rows = [
        [name, *(f"{count:,}" for count in counts)]
        for name, counts in zip(data["classes"], data["counts"]["train"], strict=True)
    ]
    if data["prevalence"] is None:
        counts = _table(rows, ["Class", "Training examples"])
        return f"{counts}\nWithout attribute labels, magnitude and prevalence are undefined."
    rows.append(["Magnitude, nats", *_magnitudes(data)])
    counts = _table(rows, ["Training examples", *data["attribute_values"]])
    lines = [counts, describe_prevalence(data)]
    for name, alone in data.get("attributes", {}).items():
        lines.append(
            f"{name} alone: magnitudes {', '.join(_magnitudes(alone))}; "
            f"prevalence {alone['prevalence']:.1%}."
        )
    return _for_terminal("\n".join([*lines, *(f"Note: {note}" for note in data.get("notes", ()))]))
