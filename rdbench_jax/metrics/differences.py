"""Whether two methods differ by more than chance. It runs on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from rdbench_jax._core.checks import as_array, as_mask, check_shape, group_examples
from rdbench_jax._core.names import check_same_order
from rdbench_jax.metrics.accuracy import hits_of
from rdbench_jax.metrics.intervals import Difference

_NEED_ATTRIBUTES = ("balanced_accuracy", "worst_group_accuracy", "shortcut_gap")
_FIGURES = ("accuracy", "worst_class_accuracy", *_NEED_ATTRIBUTES)


def _hits_by_run(name: str, predictions: Any, labels: ArrayLike, mask: np.ndarray) -> np.ndarray:
    runs = np.atleast_2d(as_array(predictions))
    remedy = "Give the predicted classes, with a row for each run."
    check_shape(name, runs, ["S", len(mask)], remedy)
    if not len(runs):
        raise ValueError(f"{name} holds no run.")
    return np.stack([hits_of(run, labels, mask) for run in runs])[:, mask]


def _checked_weights(weights: ArrayLike, shape: tuple[int, int]) -> np.ndarray:
    table = np.asarray(weights, float)
    check_shape("weights", table, shape)
    if not (np.isfinite(table) & (table >= 0)).all():
        raise ValueError("weights must be finite, and not negative.")
    return table


def paired_difference(
    predictions: ArrayLike,
    baseline_predictions: ArrayLike,
    labels: ArrayLike,
    attributes: ArrayLike | None = None,
    *,
    figure: str = "accuracy",
    weights: ArrayLike | None = None,
    sources: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Difference:
    """Tests whether a method differs from a baseline that was scored on the same examples.

    The interval allows for the sampling of the examples, which are paired, and for the spread
    between each method's runs. With one run of a method, its training noise is left out, and the
    result speaks of that model alone. It runs on the host and not under `jit`, and the same
    arguments always give the same result.

    Args:
        predictions: [N] predicted classes, or [S, N] for S runs with different seeds.
        baseline_predictions: the same for the baseline, which may have another number of runs.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value, if the figure needs groups.
        figure: "accuracy", "worst_class_accuracy", "balanced_accuracy", "worst_group_accuracy",
            or "shortcut_gap", which is the largest difference between two groups of one class.
        weights: [K, A], with which "balanced_accuracy" weights the groups in place of equally.
        sources: [N]. Examples that were made from one source, such as a photograph with and
            without a watermark, share a value and count as one draw.

    Returns:
        The `Difference`, method minus baseline; NaN if the data doesn't define the figure. After
        testing several methods, correct their p-values with `holm_correction`.

    Examples:
        >>> labels = np.arange(200) % 2
        >>> baseline = np.where(np.arange(200) < 20, 1 - labels, labels)
        >>> difference = paired_difference(labels, baseline, labels)
        >>> round(difference.value, 2), round(difference.low, 2), difference.p < 0.001
        (0.1, 0.06, True)
    """
    # It loads much of SciPy, which the other metrics do without.
    from rdbench_jax.metrics.paired import MOST_FORMS, Figure, Groups, compare

    if figure not in _FIGURES:
        raise ValueError(f"figure must be one of {', '.join(_FIGURES)}, got {figure!r}.")
    if attributes is None and figure in _NEED_ATTRIBUTES:
        raise ValueError(f"{figure} needs attributes.")
    if weights is not None and figure != "balanced_accuracy":
        raise ValueError('weights are only for figure="balanced_accuracy".')
    check_same_order(predictions, baseline_predictions, labels, attributes, sources, where)
    check_shape("labels", as_array(labels), ["N"])
    mask = np.asarray(as_mask(where, len(as_array(labels))))
    if attributes is None or figure not in _NEED_ATTRIBUTES:
        attributes = np.zeros(len(mask), np.int32)
    grouping, _ = group_examples(labels, attributes, None, None, mask, None)
    groups, shape = np.asarray(grouping.groups)[mask], grouping.shape
    if figure == "accuracy":
        groups, shape = np.zeros_like(groups), (1, 1)
    units = None
    if sources is not None:
        check_shape("sources", np.asarray(sources), mask.shape)
        units = np.asarray(sources)[mask]

    table = np.ones(shape) if weights is None else _checked_weights(weights, shape)
    summaries: dict[str, tuple[Callable[[Groups], Figure], int]] = {
        "worst_class_accuracy": (Groups.worst, table.size),
        "worst_group_accuracy": (Groups.worst, table.size),
        "shortcut_gap": (lambda tally: tally.largest_gap(shape[0]), table.size * (shape[1] - 1)),
    }
    summarize, forms = summaries.get(figure, (lambda tally: tally.weighted(table), 1))
    if forms > MOST_FORMS:
        raise ValueError(
            f"{figure} picks among {forms:,} groups or pairs here, and the limit is {MOST_FORMS:,}."
        )

    def measure(name: str, runs: ArrayLike) -> list[Figure]:
        rows, hits = np.arange(len(groups)), _hits_by_run(name, runs, labels, mask)
        return [summarize(Groups(run, rows, groups, table.size, units)) for run in hits]

    return compare(
        measure("predictions", predictions), measure("baseline_predictions", baseline_predictions)
    )


def holm_correction(p_values: ArrayLike) -> np.ndarray:
    """Corrects p-values for how many were tested, however they depend on each other.

    If those below 0.05 are then called significant, the chance of any false call is at most 5%.

    Args:
        p_values: [M]. A NaN stays one, and doesn't count as a test.

    Returns:
        [M] corrected p-values, in the same order.

    References:
        Holm, A simple sequentially rejective multiple test procedure, Scandinavian Journal of
        Statistics 6 (1979).

    Examples:
        >>> holm_correction([0.04, 0.01, 0.03]).round(2).tolist()
        [0.06, 0.03, 0.06]
    """
    values = np.array(p_values, float)
    check_shape("p_values", values, ["M"])
    if ((values < 0) | (values > 1)).any():
        raise ValueError("p_values must lie between 0 and 1.")
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    stepped = values[order] * np.arange(len(order), 0, -1)
    values[order] = np.minimum(np.maximum.accumulate(stepped), 1)
    return values
