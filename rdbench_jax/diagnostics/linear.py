"""Logistic regression on cached features, solved to its optimum.

Neural features are nearly collinear and often nearly separable, and plain L-BFGS then needs
thousands of passes. Here it is preconditioned by the current curvature, which `few_classes` holds
in matrices and `many_classes` approximates. Each head starts from the most similar one before it.
"""

import functools
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from threadpoolctl import ThreadpoolController

from rdbench_jax._platform.prefetch import usable_cores
from rdbench_jax.diagnostics import few_classes, many_classes
from rdbench_jax.diagnostics.quasi_newton import minimize
from rdbench_jax.errors import NotConverged

_MOST_FEATURES = 8192
_MOST_WEIGHTS = 2**23  # of one head
SIZE_LIMITS = f"at most {_MOST_FEATURES:,} features, and {_MOST_WEIGHTS:,} classes x features"

_MOST_CURVATURE_ENTRIES = 2**27
_CHUNK_ROWS = 2048
_LOOSEST_TOLERANCE = 1e-5  # nats above the minimum

_log = logging.getLogger(__name__)


class Target(NamedTuple):
    labels: np.ndarray  # [N], with at least two classes
    weights: np.ndarray  # [N]
    num_classes: int

    def has_labels_of(self, other: "Target") -> bool:
        return np.array_equal(self.labels, other.labels)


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


class _Fit(NamedTuple):
    target: Target
    inverse_l2: float
    classes: np.ndarray  # those with examples
    head: np.ndarray  # the free logits, which are those of the last classes

    def solved(self) -> LinearHead:
        kernel = np.zeros((self.head.shape[1] - 1, self.target.num_classes), np.float32)
        bias = np.full(self.target.num_classes, -np.inf, np.float32)
        bias[self.classes], free = 0, self.classes[-len(self.head) :]
        kernel[:, free], bias[free] = self.head[:, :-1].T, self.head[:, -1]
        return LinearHead(kernel, bias)

    def distance(self, target: Target, inverse_l2: float) -> float:
        ours, theirs = (t.weights / t.weights.sum() for t in (self.target, target))
        return abs(np.log(inverse_l2 / self.inverse_l2)) + np.abs(ours - theirs).sum()


class LinearSolver:
    """Fits heads on one set of standardised float32 features [N, D]."""

    def __init__(self, features: np.ndarray) -> None:
        self._features = features
        self._fits: list[_Fit] = []

    def fit(self, targets: Sequence[Target], inverse_l2: float) -> list[LinearHead]:
        """For each target, scikit-learn's `LogisticRegression(C=inverse_l2)` at its optimum.

        Weights are scaled to a mean of 1. A head that stops short of it raises `NotConverged`.
        """
        heads: dict[int, LinearHead] = {}
        for wave in self._waves(targets):
            # A chunk is too small to share among cores, so the heads get a core each instead.
            cores = min(len(wave), usable_cores())
            with _blas().limit(limits=1 if cores > 1 else None), ThreadPoolExecutor(cores) as pool:
                fits = list(pool.map(lambda index: self._fit(targets[index], inverse_l2), wave))
            self._fits += fits
            heads |= {index: fit.solved() for index, fit in zip(wave, fits, strict=True)}
        return [heads[index] for index in range(len(targets))]

    def _waves(self, targets: Sequence[Target]) -> list[list[int]]:
        """Those that are fitted at once. The first head for some labels gives the rest a start."""
        leading: list[int] = []
        following: list[int] = []
        on_device = []
        seen = [fit.target for fit in self._fits]
        for index, target in enumerate(targets):
            if self._has_many_classes(target):
                on_device.append([index])
            else:
                (following if any(map(target.has_labels_of, seen)) else leading).append(index)
            seen.append(target)
        return [wave for wave in (leading, following, *on_device) if wave]

    def _has_many_classes(self, target: Target) -> bool:
        num_classes = np.count_nonzero(np.bincount(target.labels))
        return num_classes * self._features.shape[1] ** 2 > _MOST_CURVATURE_ENTRIES

    @functools.cached_property
    def _on_device(self) -> many_classes.Features:
        return many_classes.Features(self._features)

    def _fit(self, target: Target, inverse_l2: float) -> _Fit:
        size, width = self._features.shape
        classes, labels = np.unique(target.labels, return_inverse=True)
        shares, l2 = target.weights / target.weights.sum(), 1 / (inverse_l2 * size)
        start = np.zeros((1 if len(classes) == 2 else len(classes), width + 1))
        if alike := [fit for fit in self._fits if target.has_labels_of(fit.target)]:
            start = min(alike, key=lambda fit: fit.distance(target, inverse_l2)).head
        if self._has_many_classes(target):
            _log.info(
                f"Fitting a head for {len(classes):,} classes on {size:,} x {width:,} features."
            )
            problem = many_classes.Problem(self._on_device, labels, shares, l2)
            head, gap = minimize(problem, jnp.asarray(start, jnp.float32))
        else:
            head, gap = minimize(few_classes.Problem(self._features, labels, shares, l2), start)
        if not gap < _LOOSEST_TOLERANCE:
            raise NotConverged(
                f"A linear head didn't converge at C = {inverse_l2:g}. Use a lower inverse_l2."
            )
        return _Fit(target, inverse_l2, classes, np.asarray(head))


@functools.cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes longer than a small head."""
    return ThreadpoolController().select(user_api="blas")


def fit_linear_heads(
    features: np.ndarray, targets: Sequence[Target], inverse_l2: float
) -> list[LinearHead]:
    """`LinearSolver.fit`, for features that are used once."""
    return LinearSolver(features).fit(targets, inverse_l2)
