"""The geometry of a file of features, with intervals and a control."""

import functools
from typing import Any

import jax
import numpy as np
import scipy.stats

from rdbench_jax import metrics
from rdbench_jax.auditing.features_file import shuffled_ranks
from rdbench_jax.diagnostics.monitor import layer_geometry
from rdbench_jax.training.scores import figure

_BLOCKS = 20

_measure = jax.jit(layer_geometry)
_merge = jax.jit(metrics.merge_centroids)


def _shuffled_within(labels: np.ndarray, attributes: np.ndarray) -> np.ndarray:
    shuffled = np.empty_like(attributes)
    shuffled[np.lexsort((shuffled_ranks(labels), labels))] = attributes[
        np.argsort(labels, kind="stable")
    ]
    return shuffled


def measure_geometry(
    features: np.ndarray, labels: np.ndarray, attributes: np.ndarray, sizes: dict[str, Any]
) -> dict[str, Any]:
    """Over all rows. The intervals are the jackknife's, leaving out one of 20 blocks at a time."""
    block_of = shuffled_ranks(np.zeros(len(labels), int)) % _BLOCKS
    blocks = [
        metrics.stream_centroids(features[rows], labels[rows], attributes[rows], **sizes)
        for rows in (np.flatnonzero(block_of == block) for block in np.unique(block_of))
    ]
    whole = functools.reduce(_merge, blocks)
    values = _measure(whole, whole.counts)
    replicates = [
        _measure(functools.reduce(_merge, blocks[:left_out] + blocks[left_out + 1 :]), whole.counts)
        for left_out in range(len(blocks))
    ]
    reach = scipy.stats.t.ppf(0.975, len(blocks) - 1) * np.sqrt(len(blocks) - 1)
    intervals = {}
    for name, value in values.items():
        half_width = reach * np.std([replicate[name] for replicate in replicates])
        bounds = (0, np.inf) if "w_ibmi" in name else (-1, 1)
        ends = np.clip([value - half_width, value + half_width], *bounds)
        intervals[name] = ends.tolist() if np.isfinite(ends).all() else None
    # With the same group sizes, this keeps the class confound and the noise of small groups.
    blind = metrics.stream_centroids(
        features, labels, _shuffled_within(labels, attributes), **sizes
    )
    return {
        "values": {name: figure(value) for name, value in values.items()},
        "intervals": intervals,
        "control": {name: figure(value) for name, value in _measure(blind, whole.counts).items()},
    }
