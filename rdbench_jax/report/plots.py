"""The plots of a report. Each takes the rows that share one data set and bias."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rdbench_jax.evaluation.figures import HEADS
from rdbench_jax.evaluation.stress_scores import show_c
from rdbench_jax.evaluation.summary import describe_prevalence
from rdbench_jax.report.page import COLORS, Plot, plot
from rdbench_jax.runs.pooling import Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Rows, each with its label.
Labelled = Sequence[tuple[str, Row]]
Curves = dict[str, tuple[list[int], np.ndarray]]  # name -> steps, values [seeds, steps]

_PANELS_ACROSS = 4
_MOST_TICKS, _MOST_ANNOTATED, _LONGEST_TICK = 40, 150, 18
_MOST_GROUPS_AS_DOTS = 8
_KINDS = ("aligned", "conflicting", "neutral")
_GEOMETRY = {
    "normalized_w_ibmi": "Normalised W-IBMI",
    "normalized_corrected_w_ibmi": "Corrected, normalised W-IBMI",
    "balanced_ibmi": "Balanced IBMI",
}


def _wrap(text: str, width: int = 32) -> str:
    return textwrap.fill(text, width, max_lines=4, placeholder="…")


def _panels(
    items: Sequence[tuple[str, Any]],
    draw_panel: "Callable[[Axes, Any], Any]",
    finish: "Callable[[Figure, list[Any]], object]",
    caption: str,
    height: float = 2.3,
) -> Plot:
    """A small plot for each item, on shared axes. `finish` gets what `draw_panel` returned."""
    down = math.ceil(len(items) / _PANELS_ACROSS)
    across = math.ceil(len(items) / down)

    def draw(figure: "Figure") -> None:
        grid = figure.subplots(down, across, squeeze=False, sharey=True).ravel()
        drawn = []
        for axes, (label, item) in zip(grid, items, strict=False):
            axes.set_title(_wrap(label), fontsize=9)
            drawn.append(draw_panel(axes, item))
        for spare in grid[len(items) :]:
            spare.remove()
        finish(figure, drawn)

    return plot(draw, caption, (2.4 * across + 1.6, height * down + 0.5))


def _heatmap(
    axes: "Axes", values: np.ndarray, classes: Sequence[str], columns: Sequence[str], **style: Any
) -> Any:
    for axis, names in ((axes.yaxis, classes), (axes.xaxis, columns)):
        shown = [n if len(n) <= _LONGEST_TICK else f"{n[: _LONGEST_TICK - 1]}…" for n in names]
        step = math.ceil(len(names) / _MOST_TICKS)
        axis.set_ticks(range(0, len(names), step), shown[::step])
    axes.tick_params(length=0, labelsize=8)
    if sum(map(len, columns)) > 24:
        axes.tick_params(axis="x", labelrotation=90)
    axes.spines[:].set_visible(False)
    return axes.imshow(values, aspect="auto", interpolation="none", **style)


def joint_distribution(row: Row) -> Plot:
    data = row.runs[0].results["data"]
    counts = np.array(data["counts"]["train"])

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        shade = np.sqrt(counts / counts.max())
        _heatmap(axes, shade, data["classes"], data["attribute_values"], cmap="Blues", vmin=0)
        axes.set(xlabel="Attribute value", ylabel="Class")
        for (y, a), count in np.ndenumerate(counts) if counts.size <= _MOST_ANNOTATED else ():
            color = "white" if shade[y, a] > 0.6 else "black"
            axes.text(a, y, f"{count:,}", ha="center", va="center", color=color, fontsize=8)

    caption = f"Training examples in each group, for seed {row.config.seed}."
    if data["prevalence"] is not None:
        caption += f" {describe_prevalence(data)}"
    height, width = counts.shape
    return plot(draw, caption, (min(2.6 + 0.42 * width, 10), min(1.5 + 0.25 * height, 8)))


def _dots(rows: Labelled, series: dict[str, list[list[float | None]]], caption: str) -> Plot:
    """A line for each row, with a dot for each series' mean and a bar over its seeds' range."""

    def draw(figure: "Figure") -> None:
        axes, handles = figure.subplots(), []
        for index, by_row in enumerate(series.values()):
            values = [100 * np.array(seeds, float) for seeds in by_row]
            places = np.arange(len(rows)) + 0.6 * ((index + 0.5) / len(series) - 0.5)
            color, marker = COLORS[index % len(COLORS)], "osD^"[index % 4]
            axes.hlines(places, [v.min() for v in values], [v.max() for v in values], color)
            handles += axes.plot(
                [v.mean() for v in values], places, marker, color=color, ms=5, clip_on=False
            )
        for stripe in range(0, len(rows), 2):
            axes.axhspan(stripe - 0.5, stripe + 0.5, color="#f4f4f4", zorder=0)
        axes.set_yticks(range(len(rows)), [_wrap(label, 44) for label, _ in rows])
        axes.set(xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5), xlabel="Test accuracy, %")
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
        figure.legend(handles, [_wrap(name, 48) for name in series], loc="outside right upper")

    height = len(rows) * (0.22 + 0.07 * len(series))
    size = (10.0, 0.7 + max(height, 0.25 * len(series)))
    has_seeds = any(len(row.seeds) > 1 for _, row in rows)
    return plot(draw, caption + " Dots are means; bars span the seeds." * has_seeds, size)


def group_accuracies(row: Row) -> list[list[float | None]]:
    """[groups, seeds]"""
    by_run = (run.results["groups"]["test"] for run in row.runs)
    return [[group["accuracy"] for group in seeds] for seeds in zip(*by_run, strict=True)]


def accuracy_by_group(rows: Labelled) -> Plot:
    groups = rows[0][1].runs[0].results["groups"]["test"]
    classes, values = (list(dict.fromkeys(g[k] for g in groups)) for k in ("class", "attribute"))
    accuracies = [group_accuracies(row) for _, row in rows]
    if len(groups) <= _MOST_GROUPS_AS_DOTS:
        series = {
            ", ".join([group["class"], *[group["attribute"]] * (len(values) > 1)])
            + f" (n = {group['count']:,})": [by_group[index] for by_group in accuracies]
            for index, group in enumerate(groups)
        }
        return _dots(rows, series, "The own head's accuracy by group.")

    means = [100 * np.array(a, float).mean(axis=1).reshape(len(classes), -1) for a in accuracies]
    lowest = min(10 * (np.nanmin(means) // 10), 90)
    return _panels(
        [(label, mean) for (label, _), mean in zip(rows, means, strict=True)],
        lambda axes, mean: _heatmap(axes, mean, classes, values, vmin=lowest, vmax=100),
        lambda figure, images: figure.colorbar(
            images[0], ax=figure.axes, label="Test accuracy, %", aspect=30, fraction=0.03
        ),
        "The own head's accuracy by class (down) and attribute value (across), as a mean over "
        "seeds. An empty group is white.",
        height=2.6,
    )


def heads(rows: Labelled) -> Plot | None:
    tested = [pair for pair in rows if pair[1].mean("stress.worst_group_accuracy") is not None]
    series = {
        title: [row.figures[f"{head}.worst_group_accuracy"]["values"] for _, row in tested]
        for head, title in HEADS.items()
    }
    caption = (
        "Worst-group accuracy of the model's own head, and of fresh heads on its frozen features. "
        "A fresh biased head far below the own head points to a shortcut in the features, or to "
        "a rare class. The balanced head shows what the same features allow without the bias."
    )
    values = [show_c(row.inverse_l2) for _, row in tested if row.inverse_l2]
    if len(set(values)) > 1:
        tested = [(f"{name}, C = {c}", row) for (name, row), c in zip(tested, values, strict=True)]
        caption += " Fresh heads are comparable only at the same C."
    return _dots(tested, series, caption) if tested else None


def _curves(row: Row, keys: dict[str, str]) -> Curves:
    """The logged figures that `keys` maps names to, at the steps where every seed has them."""
    curves = {}
    for name, key in keys.items():
        by_run = [
            {line["step"]: line[key] for line in run.log if line.get(key) is not None}
            for run in row.runs
        ]
        if steps := sorted(set.intersection(*map(set, by_run))):
            curves[name] = steps, np.array([[run[step] for step in steps] for run in by_run])
    return curves


def _over_time(panels: Sequence[tuple[str, Curves]], quantity: str, caption: str) -> Plot | None:
    panels = [(label, curves) for label, curves in panels if curves]
    names = list(dict.fromkeys(name for _, curves in panels for name in curves))

    def draw_panel(axes: "Axes", curves: Curves) -> dict[str, Any]:
        lines = {}
        for name, (steps, values) in curves.items():
            color = COLORS[names.index(name) % len(COLORS)]
            axes.fill_between(steps, values.min(0), values.max(0), color=color, alpha=0.15, lw=0)
            marker = "o" if len(steps) < 15 else ""
            (lines[name],) = axes.plot(steps, values.mean(0), color=color, marker=marker, ms=3)
        axes.update_datalim([(0, 0)])
        axes.locator_params(nbins=4)
        axes.grid(axis="y")
        axes.set_xlabel("Step")
        return lines

    def finish(figure: "Figure", drawn: list[dict[str, Any]]) -> None:
        lines = {name: line for panel in drawn for name, line in panel.items()}
        figure.legend(list(lines.values()), list(lines), loc="outside right upper")
        figure.supylabel(quantity, fontsize=9)

    if any(len(values) > 1 for _, curves in panels for _, values in curves.values()):
        caption += " Lines are means; bands span the seeds."
    return _panels(panels, draw_panel, finish, caption, height=2.0) if panels else None


def example_weights(rows: Labelled) -> Plot | None:
    keys = {kind: f"train/weight_{kind}" for kind in _KINDS}
    return _over_time(
        [(label, _curves(row, keys)) for label, row in rows],
        "Mean weight",
        "The weight that training examples get. Where neutral ones get little, the auxiliary "
        "network has learnt the target and not the bias.",
    )


def geometry(rows: Labelled) -> list[Plot | None]:
    def by_layer(row: Row, figure: str) -> Curves:
        layers = row.runs[0].results.get("geometry") or ()
        return _curves(row, {layer: f"monitor/{layer}/{figure}" for layer in layers})

    return [
        _over_time(
            [(label, by_layer(row, figure)) for label, row in rows],
            title,
            f"{title} of each monitored layer during training, on validation data.",
        )
        for figure, title in _GEOMETRY.items()
    ]
