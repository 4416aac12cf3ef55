"""Logistic regression with too many classes to keep a [D, D] matrix of curvature for each.

It minimises the objective of `linear` by L-BFGS. All classes share the features' principal axes,
and each keeps only the centre of its curvature and its size along every axis. The features are
read in chunks, from the host or a device, and the arithmetic runs on JAX's default device. So
beside the features, memory holds only a chunk and about thirty copies of the head.
"""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from rdbench_jax._core.arrays import EXACT

_CHUNK_ROWS = 2048
_HISTORY = 10
_MOST_STEPS = 1000
_MOST_RETREATS = 12  # of one step, each to a third of its length
_ROWS_PER_FEATURE = 8  # in the sample from which the axes are estimated
_STEPS_PER_CURVATURE = 8  # and more often at first, when it changes fastest
# Of the loss above its minimum, in nats. float32 sums allow little less.
_TOLERANCE = 1e-6

_Chunk = tuple[jax.Array | np.ndarray, np.ndarray, np.ndarray]  # features, labels and shares


class _Curvature(NamedTuple):
    """Of each class's logit, whose Hessian is a weighted second moment of the features."""

    totals: jax.Array  # [K]
    centres: jax.Array  # [K, D], along the axes
    spreads: jax.Array  # [K, D], around the centres and with the penalty's


class _Secant(NamedTuple):
    move: jax.Array  # of the head
    change: jax.Array  # of the gradient
    product: float  # of the two


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.matmul(left, right, precision=EXACT)


def principal_axes(features: np.ndarray | jax.Array) -> jax.Array:
    """Of a sample of centred features [N, D], as the columns of [D, D]."""
    size, width = features.shape
    rows = np.sort(np.random.RandomState(0).permutation(size)[: _ROWS_PER_FEATURE * width])
    moments = np.zeros((width, width), np.float32)
    for start in range(0, len(rows), _CHUNK_ROWS):
        chunk = np.asarray(features[rows[start : start + _CHUNK_ROWS]])
        moments += chunk.T @ chunk
    return jnp.asarray(scipy.linalg.eigh(moments, driver="evd")[1])


def _log_probabilities(head: jax.Array, features: jax.Array) -> jax.Array:
    return jax.nn.log_softmax(_product(features, head[:, :-1].T) + head[:, -1])


@jax.jit
def _add_gradient(
    gradient: jax.Array, head: jax.Array, features: jax.Array, labels: jax.Array, shares: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Also gives each row's loss, for the host to add up in float64."""
    logs = _log_probabilities(head, features)
    errors = shares[:, None] * (jnp.exp(logs) - jax.nn.one_hot(labels, len(head)))
    own = jnp.column_stack([_product(errors.T, features), errors.sum(axis=0)])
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
def _newton_step(
    axes: jax.Array, curvature: _Curvature, scale: float, gradient: jax.Array
) -> jax.Array:
    """The gradient over the curvature. Around its centre, a class's bias and kernel decouple."""
    totals, centres, spreads = curvature
    of_bias = gradient[:, -1]
    kernel = (_product(gradient[:, :-1], axes) - of_bias[:, None] * centres) / spreads
    bias = of_bias / totals - jnp.sum(kernel * centres, axis=1)
    step = jnp.column_stack([_product(kernel, axes.T), bias])
    # A change common to all logits alters no probability, and would only slow the search.
    return scale * (step - step.mean(axis=0))


@jax.jit
def _row_products(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.sum(left * right, axis=1)


def _dot(left: jax.Array, right: jax.Array) -> float:
    return float(np.sum(np.asarray(_row_products(left, right)), dtype=np.float64))


@jax.jit
def _moved(start: jax.Array, distance: float, direction: jax.Array) -> jax.Array:
    return start + distance * direction


class Problem(NamedTuple):
    """A head is [K, D + 1], bias last. Every class has an example, and the shares sum to 1."""

    features: np.ndarray | jax.Array
    axes: jax.Array
    labels: np.ndarray
    shares: np.ndarray
    l2: float

    def _chunks(self) -> Iterator[_Chunk]:
        for start in range(0, len(self.labels), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            yield self.features[rows], self.labels[rows], self.shares[rows].astype(np.float32)

    def loss_and_gradient(self, head: jax.Array) -> tuple[float, jax.Array]:
        gradient = self.l2 * head.at[:, -1].set(0)
        loss = _dot(gradient, head) / 2
        for features, labels, shares in self._chunks():
            gradient, losses = _add_gradient(gradient, head, features, labels, shares)
            loss += float(shares @ np.asarray(losses, np.float64))
        return loss, gradient

    def curvature(self, head: jax.Array) -> _Curvature:
        sums = (0, 0, 0)
        for features, _, shares in self._chunks():
            own = _moments(head, self.axes, features, shares)
            sums = jax.block_until_ready(jax.tree.map(jnp.add, sums, own))
        totals, firsts, seconds = map(jnp.asarray, sums)
        # A class whose probabilities are all rounded to 0 or 1 has no curvature to divide by.
        totals += 1e-3 * min(self.l2, self.shares.mean())
        centres = firsts / totals[:, None]
        return _Curvature(totals, centres, jnp.maximum(seconds - firsts * centres, 0) + self.l2)


def _quasi_newton_step(
    gradient: jax.Array, history: Sequence[_Secant], precondition: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """L-BFGS's two loops. Libraries' take no preconditioner that changes along the way."""
    step, weights = gradient, []
    for move, change, product in reversed(history):
        weights.append(_dot(move, step) / product)
        step = _moved(step, -weights[-1], change)
    step = precondition(step)
    for (move, change, product), weight in zip(history, reversed(weights), strict=True):
        step = _moved(step, weight - _dot(change, step) / product, move)
    return step


def minimize(problem: Problem, start: np.ndarray) -> tuple[np.ndarray, float]:
    """The best head, and an estimate of how far its loss is above the minimum."""
    head, scale = jnp.asarray(start, jnp.float32), 1.0
    loss, gradient = problem.loss_and_gradient(head)
    history: collections.deque[_Secant] = collections.deque(maxlen=_HISTORY)
    for count in range(_MOST_STEPS):
        if count in (1, 2, 4) or not count % _STEPS_PER_CURVATURE:
            curvature = problem.curvature(head)
        precondition = functools.partial(_newton_step, problem.axes, curvature, scale)
        step = _quasi_newton_step(gradient, history, precondition)
        slope = _dot(gradient, step)
        if (gap := slope / (2 * scale)) < _TOLERANCE:
            break
        distance = min(1.0, 2 * loss / slope)  # No parabola may dip below a loss of 0.
        for _ in range(_MOST_RETREATS):
            moved = _moved(head, -distance, step)
            new_loss, new_gradient = problem.loss_and_gradient(moved)
            if new_loss < loss:
                break
            distance /= 3
        else:
            break
        move, change = moved - head, new_gradient - gradient
        # The first step goes too far to say anything of the curvature where it ends.
        if count and (product := _dot(move, change)) > 0:
            history.append(_Secant(move, change, product))
            # Halfway to the scale at which this step would have had the best length.
            scale = min(1.0, scale * (slope * distance**2 / product) ** 0.5)
        head, loss, gradient = moved, new_loss, new_gradient
    return np.asarray(head), gap
