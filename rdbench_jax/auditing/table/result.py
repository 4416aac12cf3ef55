"""What a table audit returns."""

from typing import TYPE_CHECKING

from rdbench_jax.auditing.report import Report
from rdbench_jax.metrics import plots
from rdbench_jax.metrics.display import Rows

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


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
