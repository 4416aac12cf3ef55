"""Logistic regression on cached features, solved to its optimum.

Neural features are nearly collinear and often nearly separable, and plain L-BFGS then needs
thousands of passes. Here it runs in short rounds, each in the coordinates that whiten the current
curvature of every class's logit. Where those matrices would be too large, `many_classes` solves the
same problem.
"""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg
import scipy.optimize
from threadpoolctl import threadpool_limits

from rdbench_jax._platform.workers import usable_cores
from rdbench_jax.diagnostics import many_classes

_MOST_FEATURES = 8192
_MOST_WEIGHTS = 2**23  # of one head
SIZE_LIMITS = f"at most {_MOST_FEATURES:,} features, and {_MOST_WEIGHTS:,} classes x features"

_MOST_CURVATURE_ENTRIES = 2**27
# Few enough to stay in the processor's cache from the forward to the backward pass.
_CHUNK_ROWS = 2048
_ROUNDS = (4, 6, 8, 10, *[20] * 40)  # iterations of L-BFGS
_ROWS_PER_FEATURE = 8  # in the sample from which curvature is estimated
# Half the squared whitened gradient estimates how far the loss is above its minimum, in nats.
_TOLERANCE = 1e-7
_LOOSEST_TOLERANCE = 1e-5

_log = logging.getLogger(__name__)


class Target(NamedTuple):
    labels: np.ndarray  # [N], with at least two classes
    weights: np.ndarray  # [N]
    num_classes: int


class LinearHead(NamedTuple):
    kernel: np.ndarray  # [D, K]
    bias: np.ndarray  # [K]; minus infinity for a class without examples

    def predict(self, features: np.ndarray) -> np.ndarray:
        return np.concatenate([logits.argmax(axis=1) for logits in self.logits(features)])

    def logits(self, features: np.ndarray) -> Iterator[np.ndarray]:
        """In chunks of rows, since those of a thousand classes can outweigh the features."""
        for start in range(0, max(len(features), 1), _CHUNK_ROWS):
            yield features[start : start + _CHUNK_ROWS] @ self.kernel + self.bias


def fits_the_solver(num_outputs: int, num_features: int) -> bool:
    return num_features <= _MOST_FEATURES and num_outputs * num_features <= _MOST_WEIGHTS


@dataclasses.dataclass
class _Problem:
    """A head is [free logits, D + 1], bias last. Of two classes, the first has a fixed logit 0."""

    features: np.ndarray
    labels: np.ndarray
    shares: np.ndarray
    num_classes: int
    l2: float

    def __post_init__(self) -> None:
        self.free = slice(1 if self.num_classes == 2 else 0, None)
        self.penalty = np.append(np.full(self.features.shape[1], self.l2), 0)
        # Of the head that was evaluated last: [K, N].
        self.probabilities = np.empty((self.num_classes, len(self.labels)), np.float32)

    def loss_and_gradient(self, head: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = np.sum(self.penalty * head**2) / 2, self.penalty * head
        kernel, bias = head[:, :-1].astype(np.float32), head[:, -1:].astype(np.float32)
        for start in range(0, len(self.labels), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            x, shares = self.features[rows], self.shares[rows]
            own = (self.labels[rows], np.arange(len(x)))
            logits = np.zeros((self.num_classes, len(x)), np.float32)
            logits[self.free] = kernel @ x.T + bias
            logits -= logits.max(axis=0)
            # The floor avoids denormal numbers, which are a hundred times slower.
            errors = np.exp(np.maximum(logits, -40))
            sums = errors.sum(axis=0)
            loss += shares @ (np.log(sums) - logits[own])
            errors /= sums
            self.probabilities[:, rows] = errors
            errors[own] -= 1
            errors = errors[self.free] * shares.astype(np.float32)
            gradient[:, :-1] += errors @ x
            gradient[:, -1] += errors.sum(axis=1)
        return float(loss), gradient

    def whitening(self) -> np.ndarray:
        """For each free logit, the inverse Cholesky factor of its block of the Hessian."""
        factors = []
        for probabilities in self.probabilities[self.free]:
            curvature = np.cumsum(self.shares * probabilities * (1 - probabilities))
            # Evenly spaced draws, in proportion to the curvature that each row contributes.
            draws = _ROWS_PER_FEATURE * len(self.penalty) + 1024
            marks = (np.arange(draws) + 0.5) / draws * curvature[-1]
            rows, repeats = np.unique(np.searchsorted(curvature, marks), return_counts=True)
            sample = np.ones((len(rows), len(self.penalty)), np.float32)
            sample[:, :-1] = self.features[rows]
            sample *= np.sqrt(repeats, dtype=np.float32)[:, None]
            hessian = (sample.T @ sample).astype(np.float64) * (curvature[-1] / draws)
            # The second term covers the rounding of the float32 product.
            hessian[np.diag_indices_from(hessian)] += self.l2 + 1e-6 * np.trace(hessian)
            factor, _ = scipy.linalg.lapack.dtrtri(np.linalg.cholesky(hessian), lower=True)
            factors.append(factor)
        return np.stack(factors)


def _descend(
    problem: _Problem, start: np.ndarray, whitening: np.ndarray, iterations: int
) -> np.ndarray:
    """The head after one round of L-BFGS."""

    def head(step: np.ndarray) -> np.ndarray:
        change = (step.reshape(len(start), 1, -1) @ whitening)[:, 0]
        # A change common to all logits alters no probability, and would only slow the search.
        return start + change - (change.mean(axis=0) if len(start) > 1 else 0)

    def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = problem.loss_and_gradient(head(step))
        return loss, (whitening @ gradient[..., None]).ravel()

    options = {"maxiter": iterations, "maxcor": iterations, "gtol": 0, "ftol": 1e-9}
    solution = scipy.optimize.minimize(
        objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options
    )
    return head(solution.x)


def _solved(head: np.ndarray, gap: float, classes: np.ndarray, num_classes: int) -> LinearHead:
    """From the free logits, which are those of the last of the `classes` that have examples."""
    if not gap < _LOOSEST_TOLERANCE:
        _log.warning("Note: a linear head didn't converge. In a run, lower stress.inverse_l2.")
    kernel = np.zeros((head.shape[1] - 1, num_classes), np.float32)
    bias = np.full(num_classes, -np.inf, np.float32)
    bias[classes], free = 0, classes[-len(head) :]
    kernel[:, free], bias[free] = head[:, :-1].T, head[:, -1]
    return LinearHead(kernel, bias)


def _fit(features: np.ndarray, target: Target, inverse_l2: float) -> LinearHead:
    labels, weights, num_classes = target
    classes, labels = np.unique(labels, return_inverse=True)
    l2 = 1 / (inverse_l2 * len(labels))
    problem = _Problem(features, labels, weights / weights.sum(), len(classes), l2)
    head = np.zeros((len(classes[problem.free]), features.shape[1] + 1))
    previous_loss = np.inf
    for iterations in _ROUNDS:
        loss, gradient = problem.loss_and_gradient(head)
        whitening = problem.whitening()
        gap = np.sum((whitening @ gradient[..., None]) ** 2) / 2
        if gap < _TOLERANCE or previous_loss - loss < _TOLERANCE:
            break
        head, previous_loss = _descend(problem, head, whitening, iterations), loss
    return _solved(head, gap, classes, num_classes)


class LinearSolver:
    """Fits heads on one set of standardised float32 features [N, D]."""

    def __init__(self, features: np.ndarray) -> None:
        self._features = features
        self._last: tuple[tuple[float, bytes], np.ndarray] | None = None

    def fit(self, targets: Sequence[Target], inverse_l2: float) -> list[LinearHead]:
        """For each target, scikit-learn's `LogisticRegression(C=inverse_l2)` at its optimum.

        Weights are scaled to a mean of 1.
        """
        # A chunk is too small to share among cores, so the heads get a core each instead.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(usable_cores()) as pool:
            few = [target for target in targets if not self._has_many_classes(target)]
            heads = list(pool.map(lambda target: _fit(self._features, target, inverse_l2), few))
        return [
            self._fit_many(target, inverse_l2) if self._has_many_classes(target) else heads.pop(0)
            for target in targets
        ]

    def _has_many_classes(self, target: Target) -> bool:
        return target.num_classes * self._features.shape[1] ** 2 > _MOST_CURVATURE_ENTRIES

    @functools.cached_property
    def _axes(self) -> jax.Array:
        return many_classes.principal_axes(self._features)

    def _fit_many(self, target: Target, inverse_l2: float) -> LinearHead:
        size, width = self._features.shape
        classes, labels = np.unique(target.labels, return_inverse=True)
        _log.info(f"Fitting a head for {len(classes):,} classes on {size:,} x {width:,} features.")
        shares, l2 = target.weights / target.weights.sum(), 1 / (inverse_l2 * size)
        # A head that differs from the last one only in its weights lies near it.
        kind, start = (inverse_l2, labels.tobytes()), np.zeros((len(classes), width + 1))
        if self._last and self._last[0] == kind:
            start = self._last[1]
        problem = many_classes.Problem(self._features, self._axes, labels, shares, l2)
        head, gap = many_classes.minimize(problem, start)
        self._last = kind, head
        return _solved(head, gap, classes, target.num_classes)


def fit_linear_heads(
    features: np.ndarray, targets: Sequence[Target], inverse_l2: float
) -> list[LinearHead]:
    """`LinearSolver.fit`, for features that are used once."""
    return LinearSolver(features).fit(targets, inverse_l2)
