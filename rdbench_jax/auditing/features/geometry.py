"""The geometry of a file of features, with a control, a test and intervals for the true values."""

from typing import Any, NamedTuple

import jax
import numpy as np

from rdbench_jax import metrics
from rdbench_jax.auditing.features.cosine_interval import cosine_interval
from rdbench_jax.auditing.features.distance_interval import distance_interval
from rdbench_jax.auditing.features.group_noise import GroupNoise, t_quantile
from rdbench_jax.auditing.significance import LEVEL, SHUFFLES, shuffle_p_value
from rdbench_jax.data.splitting import shuffled_ranks
from rdbench_jax.diagnostics.monitor import layer_geometry
from rdbench_jax.evaluation.scores import Figures, figure

_CLEARLY_SHORTER = 0.9

_measure = jax.jit(layer_geometry)


class _Test(NamedTuple):
    p_value: float | None = None
    significant: bool = False
    looks_paired: bool = False  # the groups lie closer than independent examples would
    shuffles: int = SHUFFLES


def shuffled_within(labels: np.ndarray, attributes: np.ndarray) -> np.ndarray:
    """With the same group sizes, this keeps the class confound and the noise of small groups."""
    shuffled = np.empty_like(attributes)
    shuffled[np.lexsort((shuffled_ranks(labels), labels))] = attributes[
        np.argsort(labels, kind="stable")
    ]
    return shuffled


def _normalized(ends: list[float], distance: float, centred: np.ndarray) -> list[float]:
    """Divides an interval by the features' spread, and adds the spread's own uncertainty."""
    squares, size = np.einsum("nd,nd->n", centred, centred, dtype=np.float64), len(centred)
    error = squares.std(ddof=1) / (2 * squares.mean() * np.sqrt(size))
    reach = t_quantile(np.ones(1), np.array([size - 1])) * error + 1 / (2 * size)
    below, above = np.hypot(np.subtract(ends, distance), distance * np.expm1([-reach, reach]))
    return (np.array([max(distance - below, 0), distance + above]) / squares.mean() ** 0.5).tolist()


def _intervals(
    centred: np.ndarray, noise: GroupNoise, counts: np.ndarray, values: Figures, test: _Test
) -> dict[str, list[float] | None]:
    intervals: dict[str, list[float] | None] = {}
    partners = np.argmax(counts / np.maximum(counts.sum(axis=0), 1), axis=1)
    for name, balanced in (("ibmi", False), ("balanced_ibmi", True)):
        if values[name] is not None:
            intervals[name] = cosine_interval(noise, partners, balanced)
    if (distance := values["corrected_w_ibmi"]) is not None:
        low, high = distance_interval(noise)
        if test.looks_paired:  # Less noise than was subtracted may be in the measured distance.
            high = max(high, values["w_ibmi"] or 0)
        # The exact test has the last word on whether the distance may be 0.
        ends = [min(low, distance) if test.significant else 0.0, max(high, distance)]
        intervals["w_ibmi"] = intervals["corrected_w_ibmi"] = ends
        if values["normalized_w_ibmi"] is not None:
            ends = _normalized(ends, distance, centred)
            intervals["normalized_w_ibmi"] = intervals["normalized_corrected_w_ibmi"] = ends
    return intervals


def measure_geometry(
    features: np.ndarray, labels: np.ndarray, attributes: np.ndarray, sizes: dict[str, Any]
) -> dict[str, Any]:
    """Of independent rows. An interval is for the true value, so it needn't hold a plain figure."""
    # No figure depends on the origin, and far from it float32 blurs the centroids.
    centred = features - features.mean(axis=0, dtype=np.float64).astype(np.float32)
    whole, blind = (
        metrics.stream_centroids(centred, labels, values, **sizes)
        for values in (attributes, shuffled_within(labels, attributes))
    )
    values, control = (
        {name: figure(value) for name, value in _measure(centroids, whole.counts).items()}
        for centroids in (whole, blind)
    )
    test = _Test()
    if (measured := values["w_ibmi"]) is not None:
        p_value = shuffle_p_value(centred, labels, attributes)
        is_short = measured < _CLEARLY_SHORTER * (control["w_ibmi"] or 0)
        test = _Test(p_value, p_value <= LEVEL, p_value == 1 and is_short)
    intervals, counts = dict.fromkeys(values), np.asarray(whole.counts)
    if counts.max() > 1:
        noise = GroupNoise(centred, labels, attributes)
        intervals |= _intervals(centred, noise, counts, values, test)
    return {
        "values": values,
        "intervals": intervals,
        "control": control,
        "test": test._asdict(),
    }
