"""One model's results, as tables of text, a data frame or a plot."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from rdbench_jax._core import escape
from rdbench_jax._core.table import Table
from rdbench_jax.errors import unknown
from rdbench_jax.evaluation.figures import (
    HEADS,
    UNDEFINED,
    Entry,
    Nested,
    figure_entries,
    group_entries,
    pivot,
)
from rdbench_jax.evaluation.probability_scores import PROBABILITY_FIGURES
from rdbench_jax.evaluation.scores import SUMMARIES
from rdbench_jax.evaluation.stress_scores import show_c
from rdbench_jax.metrics import plots
from rdbench_jax.metrics.display import Rows

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

ABOUT_THE_GAP = (
    "The class-balanced head weights the classes equally and keeps the bias. Its shortcut gap is "
    "the largest difference in accuracy between two groups of one class, in points. Near 0 is "
    "good, but small groups inflate it."
)
CROSS_TARGET = "cross_(.+?)(?<!_worst_group)"
GEOMETRY = {
    "ibmi": "IBMI",
    "balanced_ibmi": "Balanced IBMI",
    "w_ibmi": "W-IBMI",
    "normalized_w_ibmi": "Normalised W-IBMI",
    "corrected_w_ibmi": "Corrected W-IBMI",
    "normalized_corrected_w_ibmi": "Corrected and normalised",
    "projection_sensitivity": "Projection sensitivity",
    "random_projection_sensitivity": "The same, for random directions",
    "flip_rate": "Share of predictions that flip",
    "random_flip_rate": "That share, for random directions",
}

_MOST_GROUPS_LISTED, _WORST_OF_MANY = 16, 3
_BY_C = {
    "worst_group_accuracy": "Biased: worst",
    "biased_gap": "Biased: gap",
    "class_balanced_worst_group_accuracy": "Class-balanced: worst",
    "shortcut_gap": "Shortcut gap",
}
_PROBES = {"probe": "Linear probe", "mlp_probe": "MLP probe", "class_guess": "Guess from the class"}
_OTHER_HEADS = {
    r"strength_(\d+)": "Fitted at {}% of the training bias",
    "(projected)": "Control: attribute directions projected out",
    "(projected_probe)": "Control: linear probe after that projection",
    CROSS_TARGET: "Another target: {}",
}
_SCORED_ON = {"": "All examples", "_worst_group": "Worst group", "_balanced": "Group-balanced"}


def group_name(group: Mapping[str, Any]) -> str:
    return f"{group['class']}, {group['attribute']}"


def decimals(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.3f}"


def empty_groups(results: Nested) -> dict[str, list[str]]:
    """By split. Every head has the same groups."""
    groups = results["groups"]
    by_split = {
        "validation": groups.get("validation", ()),
        "test": groups.get("test") or groups["stress"],
    }
    return {k: [group_name(g) for g in own if not g["count"]] for k, own in by_split.items()}


def note_empty_groups(by_split: Mapping[str, Sequence[str]]) -> list[str]:
    return [
        f"Empty {split} groups, left out of all figures: {textwrap.shorten('; '.join(names), 400)}."
        for split, names in by_split.items()
        if names
    ]


def accuracy_table(results: Nested) -> Table:
    """The heads' summaries and groups. Of many groups, it has the first head's worst."""
    titles = {name: summary.title for name, summary in SUMMARIES.items()}
    for name in (results.get("test") or {}).keys() - titles.keys():  # the data set's own
        titles[name] = name.removesuffix("_accuracy").replace("_", " ").capitalize()
    groups = [e for e in group_entries(results) if e.section in HEADS and e.value is not None]
    first = [e for e in groups if e.section == min({g.section for g in groups}, key=[*HEADS].index)]
    caption = ""
    if len(first) > _MOST_GROUPS_LISTED:
        first = sorted(first, key=lambda entry: entry.value or 0)[:_WORST_OF_MANY]
        caption = f"The groups listed are the {HEADS[first[0].section].lower()}'s worst."
    listed = {group_name(entry.group or {}) for entry in first}

    def place(entry: Entry) -> tuple[str | None, str | None]:
        if not entry.group:
            return titles.get(entry.figure), HEADS.get(entry.section)
        name = group_name(entry.group)
        return f"{name} (n = {entry.group['count']:,})" if name in listed else None, HEADS[
            entry.section
        ]

    entries = [e for e in figure_entries(results) if e.value is not None] + groups
    entries.sort(key=lambda e: (bool(e.group), [*HEADS, e.section].index(e.section)))
    return pivot(entries, "Test accuracy, % [95% interval]", place)._replace(caption=caption)


def stress_tables(results: Nested) -> list[Table]:
    """The fresh heads at each C, the further heads, and the probes, as far as there are any."""
    entries = figure_entries(results)

    def at_c(entry: Entry) -> tuple[str | None, str | None]:
        if entry.section != "stress_by_c":
            return None, None
        c, _, name = entry.figure.partition("_")
        return f"C = {c} (main)" if c == show_c(results["inverse_l2"]) else f"C = {c}", _BY_C[name]

    def heads(titles: Mapping[str, str], corner: str) -> Table:
        def place(entry: Entry) -> tuple[str | None, str | None]:
            for pattern, title in titles.items() if entry.section == "stress" else ():
                if found := re.fullmatch(
                    f"{pattern}({'|'.join(_SCORED_ON)})_accuracy", entry.figure
                ):
                    return title.format(found[1]), _SCORED_ON[found.groups()[-1]]
            return None, None

        return pivot(entries, f"Stress test: {corner}, %", place)

    about_c = "A lower C regularises a head more. Compare models only at the same C."
    tables = (
        pivot(entries, "Fresh heads, %", at_c)._replace(caption=f"{ABOUT_THE_GAP} {about_c}"),
        heads(_OTHER_HEADS, "other fresh heads"),
        heads(_PROBES, "reading the attribute"),
    )
    return [table for table in tables if table.rows]


def _other_tables(results: Nested) -> list[Table]:
    def of_own_head(entry: Entry) -> tuple[str | None, str | None]:
        titles = {
            "probabilities": PROBABILITY_FIGURES.get(entry.figure),
            "gaps": f"gap {entry.figure}",
        }
        return titles.get(entry.section) if entry.value is not None else None, "%"

    def by_layer(entry: Entry) -> tuple[str | None, str | None]:
        return GEOMETRY.get(entry.figure), entry.section.partition("geometry/")[2] or None

    entries = figure_entries(results)
    tables = (
        pivot(entries, "The own head's probabilities and gaps", of_own_head),
        pivot(entries, "Geometry on validation data", by_layer, lambda e: decimals(e.value)),
    )
    return [table for table in tables if table.rows]


def all_tables(results: Nested) -> list[Table]:
    return [accuracy_table(results), *stress_tables(results), *_other_tables(results)]


def describe_group_labels(uses: Sequence[str]) -> str:
    return " and ".join(uses) or "nowhere"


def describe_model(name: str, backbone: Mapping[str, Any]) -> str:
    """The weights are part of the name: `bert` may be MiniLM."""
    if weights := backbone.get("weights"):
        name += f" from {weights}"
    return f"{name} with {backbone['frozen']} frozen layers" if backbone.get("frozen") else name


def describe_guess(guess: Mapping[str, Any]) -> str:
    text = f"+guess found a strong shortcut, and took {guess['marked']:.0%} of the examples"
    if (found := guess["marked_conflicting"]) is None:
        return f"{text} to contradict it."
    return f"{text} to contradict it. They include {found:.0%} of those that truly do."


def summarize_results(results: Nested) -> str:
    """Of a run, or of a stress test alone."""
    parts = []
    if run := results.get("run"):
        parts.append(
            f"{run['method']} on {run['data']} ({run['bias']} bias: {run['task']}), "
            f"{describe_model(run['model'], run)}, scale={run['scale']}, seed {run['seed']}\n"
            f"Checkpoint of step {results['selection']['step']:,}, by the rule "
            f"{results['selection']['rule']}. "
            f"Group labels used: {describe_group_labels(results['group_labels_used'])}."
        )
    for table in all_tables(results):
        parts.append(f"{table.terminal()}\n{textwrap.fill(table.caption, 100)}".rstrip())
    if (auxiliary := results.get("auxiliary")) and auxiliary["follows_class"] is not None:
        parts.append(
            "On conflicting validation examples the auxiliary model follows the attribute in "
            f"{auxiliary['follows_attribute']:.1%} and the class in "
            f"{auxiliary['follows_class']:.1%}."
        )
    if (guess := results.get("guess")) and guess["is_strong"]:  # Otherwise there is a note.
        parts.append(describe_guess(guess))
    notes = [*note_empty_groups(empty_groups(results)), *results.get("notes", ())]
    return escape.terminal_lines("\n\n".join([*parts, *(f"Note: {note}" for note in notes)]))


def _magnitudes(bias: Mapping[str, Any]) -> list[str]:
    return [decimals(m if m is None else float(m)) for m in bias["magnitudes"].values()]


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
        counts = Table(["Class", "Training examples"], rows).terminal()
        return f"{counts}\nWithout attribute labels, magnitude and prevalence are undefined."
    rows.append(["Magnitude, nats", *_magnitudes(data)])
    counts = Table(["Training examples", *data["attribute_values"]], rows).terminal()
    lines = [counts, describe_prevalence(data)]
    for name, alone in data.get("attributes", {}).items():
        lines.append(
            f"{name} alone: magnitudes {', '.join(_magnitudes(alone))}; "
            f"prevalence {alone['prevalence']:.1%}."
        )
    return escape.terminal_lines(
        "\n".join([*lines, *(f"Note: {note}" for note in data.get("notes", ()))])
    )


def _record(entry: Entry) -> dict[str, Any]:
    value, (low, high) = (
        np.nan if entry.value is None else entry.value,
        entry.interval or (np.nan,) * 2,
    )
    if not (group := entry.group):
        return {
            "section": entry.section,
            "figure": entry.figure,
            "value": value,
            "low": low,
            "high": high,
        }
    names = {"section": entry.section} | {key: group[key] for key in ("class", "attribute", "kind")}
    return names | {"examples": group["count"], "accuracy": value, "low": low, "high": high}


@jax.tree_util.register_pytree_with_keys_class
class ScoredResults(dict[str, Any]):
    """Results as `results.json` has them, in a dictionary that prints as the command's summary."""

    def summary(self) -> str:
        """The text that is printed."""
        return summarize_results(self)

    def to_frame(self, rows: str = "figures") -> "pd.DataFrame":
        """The results as a pandas DataFrame, with 95% intervals from `low` to `high`.

        Args:
            rows: "figures" for a row for each figure of each section, such as ("stress",
                "shortcut_gap"), or "groups" for a row for each group under each head.
        """
        if rows == "figures":
            levels, entries = ["section", "figure"], figure_entries(self)
        elif rows == "groups":
            levels, entries = ["section", "class", "attribute"], group_entries(self)
        else:
            raise unknown("kind of rows", rows, ["figures", "groups"])
        return Rows.of_records(levels, [*map(_record, entries)]).frame()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws each head's test accuracy by group, on `ax` or else in a new figure."""
        records = [*map(_record, group_entries(self))]
        series = {
            title: Rows.of_records(["class", "attribute"], own)
            for head, title in HEADS.items()
            if (own := [record for record in records if record["section"] == head])
        }
        return plots.compared_estimates(ax, series, "accuracy", "Test accuracy", (0, 1))

    def __repr__(self) -> str:
        try:
            return self.summary()
        except (KeyError, TypeError, ValueError):  # Its owner may have changed it in any way.
            return super().__repr__()

    # JAX would otherwise take a subclass of dict for a leaf.
    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        return [(jax.tree_util.DictKey(key), self[key]) for key in sorted(self)], (*sorted(self),)

    @classmethod
    def tree_unflatten(cls, keys: Sequence[str], values: Sequence[Any]) -> "ScoredResults":
        return cls(zip(keys, values, strict=True))
