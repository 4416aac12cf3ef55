"""An attribute's figures, from its group counts [K, A]. The definitions are those of `metrics`."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from rdbench_jax import metrics
from rdbench_jax.auditing.table.prevalence import credibly_biased, prevalence_interval
from rdbench_jax.errors import UserError

CURVE = tuple(
    float(f"{step}e{power}") for power in range(-3, 1) for step in (1, 1.5, 2, 3, 4, 5, 7)
)

_SOME_SMOOTHING = 0.5
# Each lies midway between RDBench's designs: `lmlp` pulls by 0.44 and the others by 0.98, which
# in `hmlp` affects 10% of the examples and in `hmhp` all.
_STRONG_PULL = 0.7
_HIGH_SHARE = 0.55

Figures = dict[str, Any]


def check_setting(name: str, value: float) -> None:
    if not 0 <= value < math.inf:
        raise UserError(f"--{name} must be a number from 0 up, not {value}.")


@contextlib.contextmanager
def _in_float64() -> Iterator[None]:
    """float32 stops counting exactly at 16.7 million, and blurs small magnitudes long before."""
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield


def _padded(table: np.ndarray) -> np.ndarray:
    """Adds values that never occur, so that most columns share one compiled program."""
    width = table.shape[1]
    if table.size < 20_000:
        width = next(size for power in range(2, 6) if (size := 8**power) >= width)
    return np.pad(table, [(0, 0), (0, width - table.shape[1])])


@jax.jit
def _bias(counts: jax.Array, threshold: float, smoothing: float) -> tuple[jax.Array, ...]:
    return (
        metrics.bias_magnitude(counts, smoothing),
        metrics.bias_targets(counts, threshold, smoothing),
        metrics.bias_prevalence(counts, threshold, smoothing),
        metrics.bias_prevalence(counts, np.array(CURVE), smoothing),
    )


def _strongly_biased_rows(counts: np.ndarray, targets: np.ndarray) -> float:
    """How many rows have a value that nearly settles the class.

    Magnitudes grow with the number of classes, so they can't be held against RDBench's. A value's
    pull can: how far it moves its class from the usual share towards all of its rows.
    """
    (biased,) = np.nonzero(targets >= 0)
    sizes, usual = counts.sum(axis=0)[biased], (counts.sum(axis=1) / counts.sum())[targets[biased]]
    pull = (counts[targets[biased], biased] / sizes - usual) / (1 - usual)
    return float(sizes[pull > _STRONG_PULL].sum())


def nearest_bias(counts: np.ndarray, targets: np.ndarray) -> str:
    """The RDBench bias that the table most resembles, given the class that each value points to."""
    if not (biased := counts[:, targets >= 0].sum()):
        return "unbiased"
    strong = _strongly_biased_rows(counts, targets)
    if strong < min(counts.sum() / 100, biased / 2):
        return "lmlp"
    return "hmhp" if strong > _HIGH_SHARE * counts.sum() else "hmlp"


def measure_bias(
    counts: np.ndarray, threshold: float, smoothing: float = 0.0
) -> tuple[np.ndarray, np.ndarray, float, list[float]]:
    """Magnitudes [A], the classes pointed to [A], prevalence, and prevalence along `CURVE`."""
    with _in_float64():
        figures = _bias(_padded(counts).astype(float), float(threshold), float(smoothing))
    magnitudes, targets, prevalence, curve = map(np.asarray, figures)
    size = counts.shape[1]
    return magnitudes[:size], targets[:size], float(prevalence), curve.tolist()


def describe_bias(
    counts: np.ndarray,
    classes: Sequence[str],
    values: Sequence[str],
    threshold: float,
    smoothing: float = 0.0,
) -> Figures:
    magnitudes, targets, prevalence, curve = measure_bias(counts, threshold, smoothing)
    real, biased = credibly_biased(counts, threshold), np.flatnonzero(targets >= 0).tolist()
    smoothed = measure_bias(counts, threshold, _SOME_SMOOTHING)[1]
    fragile = np.isinf(magnitudes) & (smoothed < 0) & ~real
    credible = np.where(real, targets, -1)
    return {
        "prevalence": prevalence,
        "prevalence_interval": prevalence_interval(counts, prevalence, threshold),
        "nearest_bias": nearest_bias(counts, credible),
        "strong_share": _strongly_biased_rows(counts, credible) / float(counts.sum()),
        "magnitudes": {
            value: "inf" if math.isinf(magnitude) else magnitude
            for value, magnitude in zip(values, magnitudes.tolist(), strict=True)
        },
        "points_to": {values[a]: classes[targets[a]] for a in biased},
        "within_chance": [values[a] for a in biased if not real[a]],
        "biased_by_empty_cell": [values[a] for a in np.flatnonzero(fragile).tolist()],
        "counts": {
            value: dict(zip(classes, column, strict=True))
            for value, column in zip(values, counts.T.tolist(), strict=True)
        },
        "curve": {"thresholds": list(CURVE), "prevalence": curve},
    }


@jax.jit
def _accuracies(tally: metrics.GroupAccuracy, targets: jax.Array) -> dict[str, metrics.Estimate]:
    kinds = metrics.group_kinds(targets, len(tally.counts))
    return {
        "groups": tally.by_group(),
        "accuracy": tally.mean(),
        "balanced_accuracy": tally.balanced(),
        "aligned_accuracy": tally.mean(kinds == metrics.ALIGNED),
        "conflicting_accuracy": tally.mean(kinds == metrics.CONFLICTING),
        "neutral_accuracy": tally.mean(kinds == metrics.NEUTRAL),
        "worst_class_accuracy": tally.worst_class(),
        "worst_group_accuracy": tally.worst_group(),
    }


def describe_accuracy(
    correct: np.ndarray, counts: np.ndarray, classes: Sequence[str], bias: Figures
) -> Figures:
    """From the correct and all predictions [K, A], and the attribute's `describe_bias`."""
    values, codes = list(bias["counts"]), {name: code for code, name in enumerate(classes)}
    targets = np.array([codes.get(bias["points_to"].get(value), -1) for value in values])
    with _in_float64():
        tally = metrics.GroupAccuracy(
            jax.numpy.asarray(_padded(correct), float), jax.numpy.asarray(_padded(counts))
        )
        estimates = _accuracies(tally, np.pad(targets, (0, tally.counts.shape[1] - len(values))))
    groups = np.stack(jax.device_get(estimates.pop("groups")), axis=-1)
    ends = {name: [float(end) for end in estimate] for name, estimate in estimates.items()}
    return {
        **{name: None if math.isnan(value) else value for name, (value, *_) in ends.items()},
        "intervals": {name: None if math.isnan(e[0]) else e[1:] for name, e in ends.items()},
        "groups": [
            {
                "class": classes[y],
                "attribute": values[a],
                "count": int(counts[y, a]),
                "accuracy": float(groups[y, a, 0]),
                "interval": groups[y, a, 1:].tolist(),
            }
            for y, a in np.argwhere(counts)
        ],
        "empty_groups": [
            {"class": classes[y], "attribute": values[a]} for y, a in np.argwhere(counts == 0)
        ],
    }


def clearest_first(audit: Figures) -> list[str]:
    """The audited columns: the biased ones first, and each kind by how much it explains."""
    columns = audit["attributes"]
    return sorted(
        columns, key=lambda n: (columns[n]["nearest_bias"] == "unbiased", -columns[n]["explained"])
    )
