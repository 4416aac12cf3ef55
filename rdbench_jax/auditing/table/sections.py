"""A table audit as people read it, in the terminal and on a page."""

from typing import TYPE_CHECKING, NamedTuple

from rdbench_jax._core import escape
from rdbench_jax._core.table import Table
from rdbench_jax.auditing.report import Report, percent, short, some, with_interval
from rdbench_jax.auditing.table.failure_sections import failure_sections
from rdbench_jax.auditing.table.measures import Figures, clearest_first
from rdbench_jax.metrics import plots
from rdbench_jax.metrics.display import Rows
from rdbench_jax.report.page import COLORS, Block, Note, Section, Verdict, plot

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class TableReport(Report):
    """A `Report` whose values' figures are also a table and a plot."""

    __slots__ = ()

    def to_frame(self) -> "pd.DataFrame":
        """A row for each value of each audited column, with its magnitude and class counts.

        `points_to` is the class of a biased value. `within_chance` says that the value is above the
        threshold, but perhaps only because it or a class has few rows.
        """
        return self._rows().frame()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws the values' magnitudes, on `ax` or else in a new figure.

        It leaves out values that are `within_chance`, whose magnitudes would dwarf the real ones.
        """
        return plots.magnitudes(ax, self._rows(with_doubtful=False))

    def _rows(self, with_doubtful: bool = True) -> Rows:
        records = [
            {
                "column": name,
                "value": value,
                "examples": sum(counts.values()),
                **{f"class {label}": count for label, count in counts.items()},
                "magnitude": float(figures["magnitudes"][value]),
                "points_to": figures["points_to"].get(value),
                "within_chance": value in figures["within_chance"],
            }
            for name, figures in self.json["attributes"].items()
            for value, counts in figures["counts"].items()
            if with_doubtful or value not in figures["within_chance"]
        ]
        return Rows.of_records(["column", "value"], records)


class _Room(NamedTuple):
    """How much is listed. The JSON has everything."""

    ranked: int
    detailed: int
    values: int
    classes: int
    groups: int
    slices: int
    has_plots: bool


_TERMINAL = _Room(
    ranked=40, detailed=3, values=25, classes=10, groups=20, slices=10, has_plots=False
)
_PAGE = _Room(ranked=200, detailed=8, values=100, classes=20, groups=100, slices=20, has_plots=True)
_MOST_BARS = 12
_LISTED_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)
_BIASES = {
    "unbiased": "no value is above the threshold, or only by chance",
    "lmlp": "the biased values mostly just hint at a class",
    "hmlp": "some values nearly settle the class, and many rows have no such value",
    "hmhp": "most rows have a value that nearly settles the class, as in the classic benchmarks",
}
_NAMES = {
    "lmlp": "low magnitude, low prevalence",
    "hmlp": "high magnitude, low prevalence",
    "hmhp": "high magnitude, high prevalence",
}
_ACCURACIES = {
    "accuracy": "All rows",
    "balanced_accuracy": "Group-balanced mean",
    "aligned_accuracy": "Aligned",
    "conflicting_accuracy": "Conflicting",
    "neutral_accuracy": "Neutral",
    "worst_class_accuracy": "Worst class",
    "worst_group_accuracy": "Worst group",
}


def _size(figures: Figures, value: str) -> int:
    return sum(figures["counts"][value].values())


def _chosen_values(figures: Figures, most: int) -> list[str]:
    """The commonest, with biased ones first in line; in the column's order."""
    doubtful = set(figures["within_chance"])

    def priority(value: str) -> tuple[bool, int]:
        return value not in figures["points_to"] or value in doubtful, -_size(figures, value)

    chosen = set(sorted(figures["counts"], key=priority)[:most])
    return [value for value in figures["counts"] if value in chosen]


def _summary(audit: Figures, room: _Room) -> Section:
    classes = [f"{short(name)} ({count:,})" for name, count in audit["classes"].items()]
    where = " and ".join(f"{short(name)} is {short(v)}" for name, v in audit["where"].items())
    blocks: list[Block] = [
        f"{audit['rows']:,} rows{where and f' where {where}'}, "
        f"in {len(classes):,} classes of {short(audit['target'])}: "
        f"{some(classes, room.classes)}. Brackets hold 95% intervals.",
        *map(Note, audit["notes"]),
    ]
    return Section("The table", blocks)


def _terms(audit: Figures) -> Section:
    smoothing = f" Each count is smoothed by {audit['smoothing']:g}." if audit["smoothing"] else ""
    return Section(
        "Bias in the data",
        [
            "The sections below measure how far each column gives the class away, whatever a model "
            "makes of that. A value's magnitude is how far the classes among its rows are from "
            "those of all rows. It is measured in nats, and 0 means that the value says nothing. "
            f"Above the threshold of {audit['threshold']:g} the value is biased, and points to the "
            "class that it favours most. A column's prevalence is the share of rows with a biased "
            f"value.{smoothing} A value counts wholly or not at all, so one near the threshold "
            "widens the prevalence's interval.",
            "The nearest bias says which kind in the RDBench benchmark a column resembles. It goes "
            "by how many rows have a value that nearly settles the class, not by the prevalence: "
            "next to none in lmlp (low magnitude, low prevalence), some in hmlp (high, low) and "
            "most in hmhp (high, high).",
        ],
    )


def _ranking(audit: Figures, room: _Room) -> Section:
    rows = [
        [
            short(name),
            figures["nearest_bias"],
            percent(figures["explained"]),
            with_interval(figures["prevalence"], figures["prevalence_interval"]),
            f"{figures['bins']} ranges" if figures["bins"] else f"{len(figures['counts']):,}",
            f"{figures['missing']:,}",
        ]
        for name, figures in list(audit["attributes"].items())[: room.ranked]
    ]
    headers = ["Column", "Nearest bias", "Explains, %", "Prevalence, %", "Values", "Missing"]
    total = len(audit["attributes"])
    blocks: list[Block] = [
        "Columns rank by how much of the uncertainty about the class (its entropy) they explain, "
        "when each row is predicted from the others. A high rank shows a link. Whether it is a "
        "shortcut, a real cause or a copy of the class is for you to judge."
        + (f" The first {len(rows)} of {total:,} are listed." if total > len(rows) else ""),
        Table(headers, rows, text_columns=2),
    ]
    if reasons := [f"{short(name)} ({why})" for name, why in audit["not_ranked"].items()]:
        blocks.append(f"Not ranked: {some(reasons, room.ranked)}.")
    if total > room.detailed:
        blocks.append(f"The first {room.detailed} follow. Name any other with --attribute.")
    return Section("Suspects", blocks)


def _groups(figures: Figures, classes: list[str], room: _Room) -> list[Block]:
    values, doubtful = _chosen_values(figures, room.values), set(figures["within_chance"])
    shown = classes if len(classes) <= room.classes else []
    rows = [
        [
            short(value),
            short(figures["points_to"].get(value, "")) + " (chance?)" * (value in doubtful),
            f"{float(figures['magnitudes'][value]):.4f}",
            f"{_size(figures, value):,}",
            *(f"{figures['counts'][value][name]:,}" for name in shown),
        ]
        for value in values
    ]
    headers = ["Value", "Points to", "Magnitude", "Rows", *(short(name, 24) for name in shown)]
    remarks = {
        "The last columns count each class.": shown,
        f"These are {len(values)} of {len(figures['counts']):,} values; --json has all.": (
            len(values) < len(figures["counts"])
        ),
        "--json has the count of each class.": not shown,
        f"The numbers are cut into {figures['bins']} ranges; --bins=0 keeps each.": figures["bins"],
        f"{figures['missing']:,} missing cell(s) count as a value of their own.": figures[
            "missing"
        ],
        "inf: the value never occurs with some class.": "inf" in figures["magnitudes"].values(),
        "(chance?): above the threshold, but perhaps only because the value or a class has few "
        "rows.": doubtful.intersection(values),
        "The column has one value, so it can't be biased.": len(figures["counts"]) == 1,
    }
    return [
        Table(headers, rows, text_columns=2),
        " ".join(remark for remark, applies in remarks.items() if applies),
    ]


def _curve(figures: Figures) -> Table:
    curve = dict(zip(figures["curve"]["thresholds"], figures["curve"]["prevalence"], strict=True))
    return Table(
        ["Threshold, nats", *(f"{threshold:g}" for threshold in _LISTED_THRESHOLDS)],
        [["Prevalence, %", *(percent(curve[threshold]) for threshold in _LISTED_THRESHOLDS)]],
    )


def _draw(figure: "Figure", figures: Figures, threshold: float) -> None:
    bars, steps = figure.subplots(1, 2)
    values = _chosen_values(figures, _MOST_BARS)
    magnitudes = [float(figures["magnitudes"][value]) for value in values]
    edge = 1.2 * max(threshold, 0.01, *(m for m in magnitudes if m < float("inf")))
    colors = [
        "#999999" if value in figures["within_chance"] else COLORS[value in figures["points_to"]]
        for value in values
    ]
    drawn = bars.barh(range(len(values)), [min(m, edge) for m in magnitudes], 0.7, color=colors)
    bars.bar_label(
        drawn,
        [f"{magnitude:.2f}" for magnitude in magnitudes],
        padding=3,
        bbox={"color": "white", "pad": 0},
    )
    bars.set_yticks(range(len(values)), [escape.terminal(short(value, 24)) for value in values])
    bars.set(xlabel="Magnitude, nats", xlim=(0, 1.12 * edge), ylim=(len(values) - 0.4, -0.6))
    bars.axvline(threshold, color="black", linestyle=":", linewidth=1)

    thresholds = figures["curve"]["thresholds"]
    shares = [100 * share for share in figures["curve"]["prevalence"]]
    steps.plot(thresholds, shares, marker=".", linewidth=1)
    steps.set(xscale="log", xlabel="Threshold, nats", ylabel="Prevalence, %", ylim=(-3, 103))
    if threshold:
        steps.axvline(threshold, color="black", linestyle=":", linewidth=1)
    steps.grid(True)


def _accuracy(figures: Figures, room: _Room) -> list[Block]:
    rows = [
        [title, with_interval(figures[name], figures["intervals"][name])]
        for name, title in _ACCURACIES.items()
    ]
    worst = sorted(figures["groups"], key=lambda group: group["accuracy"])[: room.groups]
    groups = [
        [
            short(group["class"]),
            short(group["attribute"]),
            f"{group['count']:,}",
            with_interval(group["accuracy"], group["interval"]),
        ]
        for group in worst
    ]
    blocks: list[Block] = [
        "A group is a class with one value, and the group-balanced mean counts every group "
        "equally. A row is aligned if its value points to its class, conflicting if to another, "
        "and neutral if to none. The worst groups come first.",
        Table(["Predictions", "Accuracy, %"], rows),
        Table(["Class", "Value", "Rows", "Accuracy, %"], groups, text_columns=2),
    ]
    if len(worst) < len(figures["groups"]):
        blocks.append(f"These are the worst {len(worst)} of {len(figures['groups']):,} groups.")
    if empty := figures["empty_groups"]:
        names = [f"({short(group['class'])}, {short(group['attribute'])})" for group in empty]
        blocks.append(f"Empty groups, left out of the accuracies: {some(names, 5)}.")
    return blocks


def _nearest_bias(figures: Figures) -> str:
    """RDBench's names speak of prevalence too, but not of the one at the threshold."""
    name, strong = figures["nearest_bias"], percent(figures["strong_share"])
    text = f"Nearest RDBench bias: {name} ({_BIASES[name]})."
    if name in _NAMES:
        text += (
            f" The name is short for {_NAMES[name]}. It goes by the values that nearly settle the "
            f"class, which hold {strong}% of the rows, while the prevalence above counts mildly "
            "biased values too."
        )
        if not figures["prevalence_interval"][0]:
            text += " The interval reaches 0, so it may be that no value is above the threshold."
    return text


def _attribute(audit: Figures, name: str, room: _Room) -> Section:
    figures, threshold = audit["attributes"][name], audit["threshold"]
    low, high = map(percent, figures["prevalence_interval"])
    blocks: list[Block] = [
        f"Prevalence at {threshold:g} nats: {percent(figures['prevalence'])}% [{low}, {high}].",
        _nearest_bias(figures),
        *_groups(figures, list(audit["classes"]), room),
        _curve(figures),
    ]
    if room.has_plots:
        caption = (
            "Left: biased values are orange, or grey if chance could explain them. Right: "
            "prevalence at other thresholds. The dotted lines mark the one in use."
        )
        blocks.append(plot(lambda figure: _draw(figure, figures, threshold), caption, (8.5, 3.0)))
    if figures["predictions"]:
        blocks += _accuracy(figures["predictions"], room)
    return Section(short(name), blocks)


def _sections(audit: Figures, verdict: Verdict, room: _Room) -> list[Section]:
    sections = [Section("Verdict", [verdict]), _summary(audit, room)]
    sections += failure_sections(audit, room.slices)
    if names := list(audit["attributes"]):
        sections.append(_terms(audit))
    if audit["ranking"]:
        sections.append(_ranking(audit, room))
        names = names[: room.detailed]
    else:
        names = clearest_first(audit)  # The first is shown under the verdict, which is about it.
    return sections + [_attribute(audit, name, room) for name in names]


def table_report(audit: Figures, verdict: Verdict) -> TableReport:
    title, outline = f"Bias audit of {audit['table']}", _sections(audit, verdict, _TERMINAL)
    return TableReport(title, audit, outline, lambda: _sections(audit, verdict, _PAGE))
