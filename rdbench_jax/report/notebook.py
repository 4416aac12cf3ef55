"""Results as dictionaries that print as text, and turn into data frames and plots."""

from typing import TYPE_CHECKING, Any, cast

import jax
import numpy as np

from rdbench_jax.errors import unknown
from rdbench_jax.metrics import plots
from rdbench_jax.metrics.display import Rows
from rdbench_jax.report.cells import HEADS
from rdbench_jax.report.run import format_run, format_stress_test
from rdbench_jax.runs.results import Results

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_WITHOUT_INTERVALS = ("probabilities", "gaps")


def _with_ends(name: str, value: float | None, interval: list[float] | None) -> dict[str, float]:
    low, high = interval or (np.nan, np.nan)
    return {name: np.nan if value is None else value, "low": low, "high": high}


class ScoredResults(dict[str, Any]):
    """Sections of figures with their `intervals` and `groups`, as `results.json` has them."""

    def __init_subclass__(cls) -> None:
        # JAX would otherwise take a subclass of dict for a leaf.
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda own: (
                [(jax.tree_util.DictKey(k), own[k]) for k in sorted(own)],
                (*sorted(own),),
            ),
            lambda keys, values: cls(zip(keys, values, strict=True)),
        )

    def summary(self) -> str:
        """The text that is printed."""
        raise NotImplementedError

    def to_frame(self, rows: str = "figures") -> "pd.DataFrame":
        """The results as a pandas DataFrame, with 95% intervals from `low` to `high`.

        Args:
            rows: "figures" for a row for each figure of each section, such as ("stress",
                "shortcut_gap"), or "groups" for a row for each group under each head.
        """
        if rows == "figures":
            return Rows.of_records(["section", "figure"], self._figures()).frame()
        if rows != "groups":
            raise unknown("kind of rows", rows, ["figures", "groups"])
        groups = [{"section": name, **g} for name in self["groups"] for g in self._groups(name)]
        return Rows.of_records(["section", "class", "attribute"], groups).frame()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws each head's test accuracy by group, on `ax` or else in a new figure."""
        series = {
            title: Rows.of_records(["class", "attribute"], self._groups(head))
            for head, title in HEADS.items()
            if head in self["groups"]
        }
        return plots.compared_estimates(ax, series, "accuracy", "Test accuracy", (0, 1))

    def __repr__(self) -> str:
        try:
            return self.summary()
        except (KeyError, TypeError, ValueError):  # Its owner may have changed it in any way.
            return super().__repr__()

    def _figures(self) -> list[dict[str, Any]]:
        sections = {
            name: self.get(name) or {} for name in (*self["intervals"], *_WITHOUT_INTERVALS)
        }
        sections |= {f"geometry/{k}": layer for k, layer in self.get("geometry", {}).items()}
        return [
            {"section": section, "figure": name}
            | _with_ends("value", value, self["intervals"].get(section, {}).get(name))
            for section, figures in sections.items()
            for name, value in figures.items()
        ]

    def _groups(self, section: str) -> list[dict[str, Any]]:
        return [
            {key: group[key] for key in ("class", "attribute", "kind")}
            | {"examples": group["count"]}
            | _with_ends("accuracy", group["accuracy"], group["interval"])
            for group in self["groups"][section]
        ]


class RunResults(ScoredResults):
    """What `results.json` holds, as a dictionary that prints as the command's summary."""

    def summary(self) -> str:
        return format_run(cast(Results, self))


class StressResults(ScoredResults):
    """The stress test's part of a run's results, as a dictionary that prints as tables."""

    def summary(self) -> str:
        return format_stress_test(self)
