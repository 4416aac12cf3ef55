"""All the figures of a data set's bias in one result, which knows its groups' names."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import AxisName
from rdbench_jax._core.checks import check_shape, number_groups
from rdbench_jax.metrics import plots
from rdbench_jax.metrics.bias import bias_magnitude, bias_prevalence, bias_targets, group_counts
from rdbench_jax.metrics.display import Rows, rows_by_group
from rdbench_jax.metrics.group_tables import GroupTable, names_of, with_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Figures(NamedTuple):
    counts: jax.Array
    magnitudes: jax.Array
    targets: jax.Array
    prevalence: jax.Array


class DataBias(GroupTable, _Figures):
    """How biased some examples are. It prints as a table with a row for each attribute value.

    Attributes:
        counts: [K, A], as from `group_counts`.
        magnitudes: [A], as from `bias_magnitude`.
        targets: [A], as from `bias_targets`.
        prevalence: a scalar, as from `bias_prevalence`.
    """

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws each value's magnitude, on `ax` or else in a new figure."""
        return plots.magnitudes(ax, self._rows())

    def _rows(self) -> Rows:
        counts, (classes, values) = np.asarray(self.counts), names_of(self)
        check_shape("counts", counts, ["K", "A"], "Show one table of a stack at a time.")
        classes = classes or tuple(range(len(counts)))
        targets = np.asarray(self.targets)
        columns = {
            "examples": counts.sum(axis=0),
            **{f"class {y}": row for y, row in zip(classes, counts, strict=True) if row.any()},
            "magnitude": self.magnitudes,
            "points_to": np.array([*classes, None], object)[np.maximum(targets, -1)],
        }
        rows = rows_by_group(columns, (values,), columns["examples"], axes=["attribute"])
        return rows._replace(footer=f"Prevalence: {float(self.prevalence):.1%}")


def data_bias(
    labels: ArrayLike,
    attributes: ArrayLike,
    *,
    threshold: float = 0.1,
    smoothing: float = 0.0,
    num_classes: int | None = None,
    num_attributes: int | None = None,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> DataBias:
    """Counts the groups, and measures how much each attribute value says about the class.

    Args:
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.
        threshold: the `bias_magnitude` above which a value is biased, in nats.
        smoothing: as in `bias_magnitude`.

    Returns:
        A `DataBias`.

    References:
        RDBench, https://arxiv.org/abs/2405.15240. The definitions are our reconstruction.

    Examples:
        >>> data_bias(["cat"] * 4 + ["dog"] * 4, [-1, -1, -1, 1, -1, 1, 1, 1])
        attribute  examples  class cat  class dog  magnitude  points_to
        -1                4          3          1      0.144        cat
        1                 4          1          3      0.144        dog
        Prevalence: 100.0%
    """
    labels, attributes, names = number_groups(
        labels, attributes, num_classes, num_attributes, where
    )
    counts = group_counts(
        labels,
        attributes,
        num_classes=num_classes,
        num_attributes=num_attributes,
        where=where,
        axis_name=axis_name,
    )
    figures = DataBias(
        counts,
        bias_magnitude(counts, smoothing),
        bias_targets(counts, threshold, smoothing),
        bias_prevalence(counts, threshold, smoothing),
    )
    return with_names(figures, names)
