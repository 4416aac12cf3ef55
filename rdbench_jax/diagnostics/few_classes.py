"""The loss of a linear head whose curvature fits in matrices, on the host.

A head is [free logits, D + 1], bias last. Of two classes, the first has a fixed logit of 0.
"""

import numpy as np
import scipy.linalg

from rdbench_jax.diagnostics.quasi_newton import Preconditioner

_CHUNK_ROWS = 2048  # few enough to stay in the processor's cache for the backward pass
_ROWS_PER_FEATURE = 8  # in the sample from which a class's curvature is estimated


class Problem:
    """Every class has an example, and the examples' shares sum to 1."""

    tolerance = 1e-7  # nats

    def __init__(
        self, features: np.ndarray, labels: np.ndarray, shares: np.ndarray, l2: float
    ) -> None:
        self._features, self._labels, self._shares = features, labels, shares
        (size, width), num_classes = features.shape, int(labels.max()) + 1
        self._free = slice(1 if num_classes == 2 else 0, None)
        self._penalty = np.append(np.full(width, l2), 0)
        self._probabilities = np.empty((num_classes, size), np.float32)
        self._squared_lengths = 1 + np.vecdot(features, features)
        self._draws = _ROWS_PER_FEATURE * width + 1024
        self.renewal_steps = 5.0 + 12 * min(1, self._draws / size)

    def dot(self, left: np.ndarray, right: np.ndarray) -> float:
        return float(np.vdot(left, right))

    def loss_and_gradient(self, head: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = np.sum(self._penalty * head**2) / 2, self._penalty * head
        kernel, bias = head[:, :-1].astype(np.float32), head[:, -1:].astype(np.float32)
        for start in range(0, len(self._labels), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            x, shares = self._features[rows], self._shares[rows]
            own = self._labels[rows] * len(x) + np.arange(len(x))
            logits = np.zeros((len(self._probabilities), len(x)), np.float32)
            logits[self._free] = kernel @ x.T + bias
            logits -= logits.max(axis=0)
            # The floor avoids denormal numbers, which are a hundred times slower.
            errors = np.exp(np.maximum(logits, -40))
            sums = errors.sum(axis=0)
            loss += shares @ (np.log(sums) - logits.ravel()[own])
            errors /= sums
            self._probabilities[:, rows] = errors
            errors.ravel()[own] -= 1
            errors = errors[self._free] * shares.astype(np.float32)
            gradient[:, :-1] += errors @ x
            gradient[:, -1] += errors.sum(axis=1)
        return float(loss), gradient

    def preconditioner(self, head: np.ndarray, damping: float) -> Preconditioner:
        """Each free logit's own block of the Hessian, inverted."""
        # A bias whose probabilities are all rounded to 0 or 1 has no curvature to divide by.
        ridge = self._penalty + damping + 1e-3 * min(self._penalty[0], self._shares.mean())
        factors = np.empty((len(head), len(ridge), len(ridge)))
        for factor, p in zip(factors, self._probabilities[self._free], strict=True):
            hessian = self._moments(self._shares * p * (1 - p))
            # The second term covers the rounding of the float32 product.
            hessian[np.diag_indices_from(hessian)] += ridge + 1e-6 * np.trace(hessian)
            factor[:], _ = scipy.linalg.lapack.dtrtri(np.linalg.cholesky(hessian), lower=True)

        def precondition(gradient: np.ndarray) -> np.ndarray:
            step = ((factors @ gradient[..., None]).mT @ factors)[:, 0]
            # A change common to all logits alters no probability, and would only slow the search.
            return step - step.mean(axis=0) if len(step) > 1 else step

        return precondition

    def _moments(self, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of the outer products of [x, 1], from a sample of the rows."""
        # Evenly spaced draws. Long rows get more, since they alone hold the rare units.
        cumulative = np.cumsum(weights * self._squared_lengths)
        marks = (np.arange(self._draws) + 0.5) / self._draws * cumulative[-1]
        rows, repeats = np.unique(np.searchsorted(cumulative, marks), return_counts=True)
        sample = np.ones((len(rows), len(self._penalty)), np.float32)
        sample[:, :-1] = self._features[rows]
        sample *= np.sqrt(repeats / self._squared_lengths[rows], dtype=np.float32)[:, None]
        return (sample.T @ sample).astype(np.float64) * (cumulative[-1] / self._draws)
