"""Centroids of an array on the host that is too large to hand to a device."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from rdbench_jax._arrays import as_integers, as_mask, check_table_size, index_bound
from rdbench_jax.metrics._centroids import GroupCentroids

_CHUNK_ROWS = 256  # A chunk stays in the processor's cache, so memory is read once.


class _Sums:
    """Sums of each group's offsets from its first member, which stay accurate far from zero."""

    def __init__(self, num_groups: int, width: int) -> None:
        self._anchors = np.zeros((num_groups, width), np.float32)
        self._offsets = np.zeros((num_groups, width))
        self._squares, self._counts = np.zeros(num_groups), np.zeros(num_groups, np.int32)
        self._buffer = np.empty((_CHUNK_ROWS, width), np.float32)

    def add(self, rows: np.ndarray, groups: np.ndarray) -> None:
        present, first, sizes = np.unique(groups, return_index=True, return_counts=True)
        new = self._counts[present] == 0
        if new.any():
            self._anchors[present[new]] = rows[first[new]]
        offsets = np.take(self._anchors, groups, 0, self._buffer[: len(rows)], mode="clip")
        np.subtract(rows, offsets, out=offsets)
        members = (present[:, None] == groups).astype(np.float32)
        self._offsets[present] += members @ offsets
        self._squares[present] += members @ np.vecdot(offsets, offsets)
        self._counts[present] += sizes

    def centroids(self, shape: tuple[int, int]) -> GroupCentroids:
        sizes = np.maximum(self._counts, 1)
        shifts = self._offsets / sizes[:, None]
        variances = np.maximum(self._squares / sizes - np.vecdot(shifts, shifts), 0)
        return GroupCentroids(
            jnp.asarray((self._anchors + shifts).reshape(*shape, -1), jnp.float32),
            jnp.asarray(self._counts.reshape(shape)),
            jnp.asarray(variances.reshape(shape), jnp.float32),
        )


def stream_centroids(
    features: Any,
    labels: Any,
    attributes: Any,
    *,
    num_classes: int | None = None,
    num_attributes: int | None = None,
    where: Any = None,
) -> GroupCentroids:
    """`group_centroids` of a NumPy array or memory map [N, D], in one pass and with no copy of it.

    It runs on the host, so not under `jit`; there, use `merge_centroids`.

    >>> stream_centroids(np.array([[1.0], [3.0], [5.0]]), [0, 0, 1], [0, 0, 0]).means.tolist()
    [[[2.0]], [[5.0]]]
    """
    features = np.asarray(features)
    if features.ndim != 2:
        raise ValueError(f"features must have shape [N, D], got {features.shape}.")
    size, width = features.shape
    labels = np.asarray(as_integers("labels", labels, size))
    attributes = np.asarray(as_integers("attributes", attributes, size))
    mask = True if where is None else np.asarray(as_mask(where, size))
    shape = (
        index_bound("labels", labels, mask, num_classes, "num_classes"),
        index_bound("attributes", attributes, mask, num_attributes, "num_attributes"),
    )
    check_table_size(*shape)

    sums = _Sums(shape[0] * shape[1], width)
    for start in range(0, size, _CHUNK_ROWS):
        rows: Any = slice(start, start + _CHUNK_ROWS)
        if where is not None:
            rows = start + np.flatnonzero(np.asarray(mask)[rows])
        sums.add(features[rows], np.ravel_multi_index((labels[rows], attributes[rows]), shape))
    return sums.centroids(shape)
