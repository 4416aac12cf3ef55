"""The loss of a linear head with too many classes for a [D, D] matrix of curvature each.

All classes share the features' principal axes, and each keeps only the centre of its curvature and
its size along every axis. The arithmetic runs on JAX's default device, a chunk of rows at a time.
Beside the features, memory holds a few chunks and about thirty copies of the head.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from rdbench_jax._core.arrays import EXACT, materialize
from rdbench_jax._platform import devices
from rdbench_jax.diagnostics.quasi_newton import Preconditioner

_CHUNK_ROWS = 2048
_ROWS_PER_FEATURE = 8  # in the sample from which the axes are estimated
_KEPT_SHARE = 0.8  # of an accelerator's free memory


class _Curvature(NamedTuple):
    """Of each class's logit, whose Hessian is a weighted second moment of the features."""

    totals: jax.Array  # [K]
    centres: jax.Array  # [K, D], along the axes
    spreads: jax.Array  # [K, D], around the centres and with the penalty's


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.matmul(left, right, precision=EXACT)


def _principal_axes(features: np.ndarray) -> jax.Array:
    """Of a sample of centred features [N, D], as the columns of [D, D]."""
    size, width = features.shape
    rows = np.sort(np.random.RandomState(0).permutation(size)[: _ROWS_PER_FEATURE * width])
    moments = np.zeros((width, width), np.float32)
    for start in range(0, len(rows), _CHUNK_ROWS):
        chunk = features[rows[start : start + _CHUNK_ROWS]]
        moments += chunk.T @ chunk
    return jnp.asarray(scipy.linalg.eigh(moments, driver="evd")[1])


class Features:
    """An accelerator keeps the chunks that it has room for. The rest are sent for every pass."""

    def __init__(self, features: np.ndarray) -> None:
        self.axes, starts = (
            _principal_axes(features),
            range(_CHUNK_ROWS, len(features), _CHUNK_ROWS),
        )
        chunks = np.split(features, starts)
        kept = int(_KEPT_SHARE * devices.free_bytes()) // chunks[0].nbytes
        self.chunks: list[jax.Array | np.ndarray] = [*map(jnp.array, chunks[:kept]), *chunks[kept:]]


def _log_probabilities(head: jax.Array, features: jax.Array) -> jax.Array:
    return jax.nn.log_softmax(_product(features, head[:, :-1].T) + head[:, -1])


@jax.jit
def _add_gradient(
    gradient: jax.Array, head: jax.Array, features: jax.Array, labels: jax.Array, shares: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Also gives each row's loss, for the host to add up in float64."""
    logs = _log_probabilities(head, features)
    errors = shares[:, None] * (jnp.exp(logs) - jax.nn.one_hot(labels, len(head)))
    own = jnp.column_stack([_product(materialize(errors.T), features), errors.sum(axis=0)])
    return gradient + own, -jnp.take_along_axis(logs, labels[:, None], axis=1)[:, 0]


@jax.jit
def _moments(
    head: jax.Array, axes: jax.Array, features: jax.Array, shares: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    probabilities = jnp.exp(_log_probabilities(head, features))
    weights = (shares[:, None] * probabilities * (1 - probabilities)).T
    along = _product(features, axes)
    return weights.sum(axis=1), _product(weights, along), _product(weights, along**2)


@jax.jit
def _newton_step(axes: jax.Array, curvature: _Curvature, gradient: jax.Array) -> jax.Array:
    """The gradient over the curvature. Around its centre, a class's bias and kernel decouple."""
    totals, centres, spreads = curvature
    of_bias = gradient[:, -1]
    kernel = (_product(gradient[:, :-1], axes) - of_bias[:, None] * centres) / spreads
    bias = of_bias / totals - jnp.sum(kernel * centres, axis=1)
    step = jnp.column_stack([_product(kernel, axes.T), bias])
    # A change common to all logits alters no probability, and would only slow the search.
    return step - step.mean(axis=0)


@jax.jit
def _row_products(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.sum(left * right, axis=1)


class Problem:
    """A head is [K, D + 1], bias last. Every class has an example, and the shares sum to 1."""

    tolerance = 1e-6  # nats; float32 sums allow little less
    renewal_steps = 8.0

    def __init__(
        self, features: Features, labels: np.ndarray, shares: np.ndarray, l2: float
    ) -> None:
        self._features, self._labels, self._shares, self._l2 = features, labels, shares, l2

    def dot(self, left: jax.Array, right: jax.Array) -> float:
        return float(np.sum(np.asarray(_row_products(left, right)), dtype=np.float64))

    def _chunks(self) -> Iterator[tuple[jax.Array | np.ndarray, np.ndarray, np.ndarray]]:
        for index, features in enumerate(self._features.chunks):
            rows = slice(index * _CHUNK_ROWS, (index + 1) * _CHUNK_ROWS)
            yield features, self._labels[rows], self._shares[rows].astype(np.float32)

    def loss_and_gradient(self, head: jax.Array) -> tuple[float, jax.Array]:
        gradient, losses = self._l2 * head.at[:, -1].set(0), []
        penalty = self.dot(gradient, head) / 2
        for chunk in self._chunks():
            gradient, own = _add_gradient(gradient, head, *chunk)
            losses.append(own)
            # One chunk behind, so that the device neither waits nor piles up copies.
            jax.block_until_ready(losses[-2:-1])
        return penalty + float(self._shares @ np.concatenate(losses)), gradient

    def preconditioner(self, head: jax.Array, damping: float) -> Preconditioner:
        axes, sums = self._features.axes, (0, 0, 0)
        for features, _, shares in self._chunks():
            own = _moments(head, axes, features, shares)
            sums = jax.block_until_ready(jax.tree.map(jnp.add, sums, own))
        totals, firsts, seconds = map(jnp.asarray, sums)
        # A class whose probabilities are all rounded to 0 or 1 has no curvature to divide by.
        totals += 1e-3 * min(self._l2, self._shares.mean())
        centres = firsts / totals[:, None]
        spreads = jnp.maximum(seconds - firsts * centres, 0) + self._l2 + damping
        return functools.partial(_newton_step, axes, _Curvature(totals, centres, spreads))
