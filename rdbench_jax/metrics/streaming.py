"""Centroids of an array on the host that is too large to hand to a device."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax.numpy as jnp
import numpy as np

from rdbench_jax._core.checks import (
    as_integers,
    as_mask,
    as_numbers,
    check_table_size,
    index_bound,
    number_groups,
    unwrappable,
)
from rdbench_jax._core.names import check_same_order
from rdbench_jax._core.precision import check_fits_float32
from rdbench_jax.metrics.centroids import GroupCentroids
from rdbench_jax.metrics.group_tables import with_names

_CHUNK_ROWS = 1024  # A chunk stays in the processor's cache, so memory is read once.
_PARTS = 4  # BLAS multiplies a quarter of a chunk without first copying it.
_THREADS = 2
_FEW_GROUPS = 8  # cheaper to sum all of, than to find those in a chunk
# Squares in float32 lose as many digits of a variance as the squared mean has more than it.
_FAR = 100
_MOST_FURTHER_PASSES = 2

_Chunk = tuple[np.ndarray, np.ndarray]  # rows [n, D], and their groups [n]


def _moments(
    read: Callable[[int], _Chunk], size: int, num_groups: int, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's count, mean and variance, over the chunks that `read(start)` gives."""

    def add_up(starts: range) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        counts, squares = np.zeros(num_groups, int), np.zeros(num_groups)
        sums = np.zeros((num_groups, width))
        for start in starts:
            rows, groups = read(start)
            rows = rows.astype(np.float32, copy=False)
            # First, because it reads in order, which fills the cache fastest.
            squares += np.bincount(groups, np.vecdot(rows, rows), num_groups)
            present = np.arange(num_groups) if num_groups <= _FEW_GROUPS else np.unique(groups)
            parts = 1 if len(rows) % _PARTS else _PARTS
            length = len(rows) // parts
            members = (present[:, None] == groups.reshape(parts, 1, length)).astype(np.float32)
            sums[present] += (members @ rows.reshape(parts, length, width)).sum(axis=0)
            counts += np.bincount(groups, minlength=num_groups)
        return counts, sums, squares

    starts = range(0, size, _CHUNK_ROWS)
    with ThreadPoolExecutor(_THREADS) as pool:
        shares = pool.map(add_up, [starts[index::_THREADS] for index in range(_THREADS)])
        counts, sums, squares = (np.sum(part, axis=0) for part in zip(*shares, strict=True))
    sizes = np.maximum(counts, 1)
    means = sums / sizes[:, None]
    return counts, means, np.maximum(squares / sizes - np.vecdot(means, means), 0)


def stream_centroids(
    features: Any,
    labels: Any,
    attributes: Any,
    *,
    num_classes: int | None = None,
    num_attributes: int | None = None,
    where: Any = None,
) -> GroupCentroids:
    """Computes `group_centroids` of a large array on the host, without copying it.

    It takes one pass, and one or two more over groups that lie ten times their spread from zero.
    Two more check that float64 features fit in float32, as in `group_centroids`. It runs on the
    host, so not under `jit`; there, use `merge_centroids`.

    Args:
        features: [N, D], a NumPy array or memory map.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.

    Returns:
        A `GroupCentroids` in float32.

    Examples:
        >>> stream_centroids(np.array([[1.0], [3.0], [5.0]]), [0, 0, 1], [0, 0, 0]).means.tolist()
        [[[2.0]], [[5.0]]]
    """
    check_same_order(features, labels, attributes)
    features = np.asarray(as_numbers("features", features, ["N", "D"], where))
    check_fits_float32(features, where)
    size, width = features.shape
    labels, attributes, names = number_groups(
        labels, attributes, num_classes, num_attributes, where
    )
    labels = np.asarray(as_integers("labels", labels, size))
    attributes = np.asarray(as_integers("attributes", attributes, size))
    mask = True if where is None else np.asarray(as_mask(where, size))
    shape = (
        index_bound("labels", labels, mask, num_classes, "num_classes"),
        index_bound("attributes", attributes, mask, num_attributes, "num_attributes"),
    )
    check_table_size(*shape)

    def read(start: int) -> _Chunk:
        rows: Any = slice(start, start + _CHUNK_ROWS)
        if where is not None:
            rows = start + np.flatnonzero(np.asarray(mask)[rows])
        return features[rows], np.ravel_multi_index((labels[rows], attributes[rows]), shape)

    counts, means, variances = _moments(read, size, shape[0] * shape[1], width)
    anchors = np.zeros(means.shape, np.float32)
    far = np.vecdot(means, means) > _FAR * variances

    def read_offsets(start: int) -> _Chunk:
        rows, groups = read(start)
        kept = far[groups]
        return rows[kept] - anchors[groups[kept]], groups[kept]

    for _ in range(_MOST_FURTHER_PASSES):
        if not far.any():
            break
        anchors[:] = means
        _, shifts, exact = _moments(read_offsets, size, len(counts), width)
        means[far], variances[far] = anchors[far] + shifts[far], exact[far]
        # The anchor of a huge constant feature can itself be off by more than the spread.
        far &= np.vecdot(shifts, shifts) > _FAR * exact
    centroids = GroupCentroids(
        jnp.asarray(means.reshape(*shape, width), jnp.float32),
        jnp.asarray(unwrappable(counts.reshape(shape))),
        jnp.asarray(variances.reshape(shape), jnp.float32),
    )
    return with_names(centroids, names)
