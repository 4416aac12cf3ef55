"""The plots of results. Each draws on the axes that it is given, or else in a new pyplot figure."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rdbench_jax._core import escape
from rdbench_jax.metrics.display import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 40
_MOST_LABELLED_POINTS = 24
_MOST_IN_A_LEGEND = 10
_LONGEST_NAME = 48


def _axes(ax: "Axes | None", height: float) -> "Axes":
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    _, ax = plt.subplots(figsize=(7.5, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def _label(*parts: Any) -> str:
    """A user's name, which matplotlib mustn't read as mathematics."""
    text = escape.terminal(", ".join(map(str, parts)))
    text = text if len(text) <= 2 * _LONGEST_NAME else f"{text[: 2 * _LONGEST_NAME - 1]}…"
    return textwrap.fill(text, _LONGEST_NAME).replace("$", r"\$")


def _name_rows(ax: "Axes", rows: Rows, shown: np.ndarray) -> None:
    sizes = rows.columns.get("examples")
    labels = [
        _label(*rows.names[row]) + ("" if sizes is None else f"  (n = {sizes[row]:,.0f})")
        for row in shown
    ]
    ax.set_yticks(range(len(shown)), labels)
    ax.tick_params(axis="y", length=0)
    ax.set(ylim=(max(len(shown), 1) - 0.5, -0.5), ylabel=_label(*rows.levels))
    ax.grid(axis="x", color="#e5e5e5")


def _first_by(order: np.ndarray) -> np.ndarray:
    """The rows that fit in a plot, in their own order. NaN comes last."""
    return np.sort(np.argsort(order, kind="stable")[:_MOST_ROWS])


def _legend(ax: "Axes", handles: Sequence[Any], names: Sequence[Any], title: str = "") -> None:
    # Beside the plot, where it hides nothing.
    labels = list(map(_label, names))
    ax.legend(handles, labels, title=title, loc="upper left", bbox_to_anchor=(1, 1))


def compared_estimates(
    ax: "Axes | None",
    series: Mapping[str, Rows],
    column: str,
    quantity: str,
    limits: tuple[float, float] | None = None,
) -> "Axes":
    """A line for each row, with a dot for each series' `column` and a bar from `low` to `high`."""
    first = next(iter(series.values()))
    shown = _first_by(first.columns[column])
    ax, handles = _axes(ax, 1.0 + len(shown) * (0.18 + 0.1 * len(series))), []
    for index, rows in enumerate(series.values()):
        places = np.arange(len(shown)) + 0.7 * ((index + 0.5) / len(series) - 0.5)
        values, low, high = (rows.columns[name][shown] for name in (column, "low", "high"))
        handles += ax.plot(values, places, "osD^"[index % 4], markersize=5, clip_on=False)
        ax.hlines(places, low, high, handles[-1].get_color())
    _name_rows(ax, first, shown)
    ax.set_xlabel(f"{quantity}, with its 95% interval")
    if limits:
        ax.set_xlim(*limits)
    if len(series) > 1:
        _legend(ax, handles, list(series))
        for stripe in range(0, len(shown), 2):
            ax.axhspan(stripe - 0.5, stripe + 0.5, color="#f4f4f4", zorder=0)
    if len(shown) < len(first.names):
        ax.set_title(f"The lowest {len(shown)} of {len(first.names):,}")
    return ax


def estimates(
    ax: "Axes | None",
    rows: Rows,
    column: str,
    quantity: str,
    limits: tuple[float, float] | None = None,
) -> "Axes":
    return compared_estimates(ax, {"": rows}, column, quantity, limits)


def magnitudes(ax: "Axes | None", rows: Rows) -> "Axes":
    """A bar for each row's `magnitude`. That of a biased value says what it `points_to`."""
    values = rows.columns["magnitude"]
    shown = _first_by(-values)
    shown = shown[np.argsort(-values[shown], kind="stable")]
    targets = rows.columns["points_to"][shown]
    edge = 1.1 * np.max(values, where=np.isfinite(values), initial=0.01)
    ax = _axes(ax, 1.0 + 0.28 * len(shown))
    colors = ["#999999" if target is None else "C1" for target in targets]
    bars = ax.barh(range(len(shown)), np.minimum(values[shown], edge), 0.7, color=colors)
    labels = [
        f"{value:.2f}" + ("" if target is None else f" → {_label(target)}")
        for value, target in zip(values[shown], targets, strict=True)
    ]
    ax.bar_label(bars, labels, padding=3)
    _name_rows(ax, rows, shown)
    ax.set(xlim=(0, 1.3 * edge), xlabel="Magnitude in nats → the class that it points to")
    if len(shown) < len(values):
        ax.set_title(f"The highest {len(shown)} of {len(values):,}")
    return ax


def centroids(ax: "Axes | None", means: np.ndarray, names: Sequence[tuple[Any, ...]]) -> "Axes":
    """Centroids [G, D] on their first two principal components. A name starts with the class."""
    if not (len(means) and np.isfinite(means).all()):
        raise ValueError("There is nothing to plot: the centroids are absent, or not finite.")
    left, singular, _ = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)
    points = np.pad(left * singular, [(0, 0), (0, 1)])[:, :2]
    shares = np.append(singular**2, 0)[:2] / (np.sum(singular**2) or 1)
    ax, handles = _axes(ax, 4.5), []
    classes = list(dict.fromkeys(name[0] for name in names))
    for label in classes:
        own = points[[name[0] == label for name in names]]
        handles += ax.plot(*own.T, "o")
        spokes = np.stack(np.broadcast_arrays(own, own.mean(axis=0)))
        ax.plot(spokes[..., 0], spokes[..., 1], color=handles[-1].get_color(), alpha=0.3)
    if len(names) <= _MOST_LABELLED_POINTS:
        for (_, *value), point in zip(names, points, strict=True):
            style: dict[str, Any] = {"ha": "center", "fontsize": "small"}
            ax.annotate(_label(*value), point, (0, 5), textcoords="offset points", **style)
    if len(classes) <= _MOST_IN_A_LEGEND:
        _legend(ax, handles, classes, "class")
    ax.margins(0.12)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_xlabel(f"First component ({shares[0]:.0%} of the centroids' variance)")
    ax.set_ylabel(f"Second component ({shares[1]:.0%})")
    return ax


def curves(
    ax: "Axes | None", series: Mapping[str, tuple[Sequence[int], Sequence[float]]], quantity: str
) -> "Axes":
    """Each series' values over its steps."""
    ax = _axes(ax, 3.5)
    handles = [ax.plot(steps, values, marker=".")[0] for steps, values in series.values()]
    ax.update_datalim([(0, 0)], updatex=False)
    ax.locator_params(axis="x", integer=True)
    ax.grid(axis="y", color="#e5e5e5")
    ax.set(xlabel="Step", ylabel=quantity)
    _legend(ax, handles, list(series))
    return ax
