"""Deep Feature Reweighting (Kirichenko et al.): ERM, then a new head from the validation split.

The head is an L1 logistic regression on standardised features of a group-balanced subset. Its C is
the one whose fit on one half has the best worst group on the other. The final head is the mean of
several fits on subsets of the whole split.
"""

import dataclasses
import logging

import numpy as np
import scipy.special
from ml_collections import ConfigDict
from threadpoolctl import threadpool_limits

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax.data.splitting import balanced_subset, ranks_within
from rdbench_jax.methods.erm import erm_stage
from rdbench_jax.methods.stage import Head, HeadData, Method, Refit, Stage, Task

_INVERSE_L1 = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)

_log = logging.getLogger(__name__)


def _lasso(inputs: np.ndarray, signs: np.ndarray, inverse_l1: float) -> np.ndarray:
    """The w that minimises |w|_1 + C sum log(1 + exp(-sign w . x)), as liblinear's does."""
    from scipy.optimize import Bounds, minimize

    signed = inputs * signs[:, None]

    # As the difference of two parts that are 0 or more, w has a smooth penalty.
    def objective(parts: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signed @ np.subtract(*np.split(parts, 2))
        slope = inverse_l1 * scipy.special.expit(-margins) @ signed
        value = parts.sum() + inverse_l1 * np.logaddexp(0, -margins).sum()
        return value, np.concatenate([1 - slope, 1 + slope])

    start = np.zeros(2 * inputs.shape[1])
    with threadpool_limits(1):  # NumPy's and SciPy's threads would hold each other up.
        found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=Bounds(0), tol=1e-6)
    return np.subtract(*np.split(found.x, 2))


def _fit(features: np.ndarray, labels: np.ndarray, num_classes: int, inverse_l1: float) -> Head:
    """Each class against the rest. Of two classes, the first has the logit 0."""
    inputs = np.column_stack([features, np.ones(len(features))])
    head = np.zeros((inputs.shape[1], num_classes))
    for label in range(1 if num_classes == 2 else 0, num_classes):
        head[:, label] = _lasso(inputs, np.where(labels == label, 1, -1), inverse_l1)
    return Head(head[:-1], head[-1])


def build(config: ConfigDict, task: Task) -> Stage:
    def refit(data: HeadData, rng: np.random.Generator) -> Head:
        assert data.attributes is not None
        labels, features = data.labels, data.features.astype(np.float64)
        mean, scale = features.mean(axis=0), features.std(axis=0) + (np.ptp(features, axis=0) == 0)
        features = (features - mean) / scale
        groups = labels * task.num_attributes + data.attributes

        def fit(rows: np.ndarray, inverse_l1: float) -> Head:
            return _fit(features[rows], labels[rows], task.num_classes, inverse_l1)

        # Every group is halved, so that the rarest is on both sides.
        scoring = ranks_within(groups, rng) % 2 == 1
        fitting = np.flatnonzero(~scoring)[balanced_subset(groups[~scoring], rng)]

        def worst_group(inverse_l1: float) -> float:
            head = fit(fitting, inverse_l1)
            hits = (features @ head.kernel + head.bias).argmax(axis=1) == labels
            by_group = (hits[scoring & (groups == g)].mean() for g in np.unique(groups[scoring]))
            return min(by_group, default=0.0)

        best = max(_INVERSE_L1, key=worst_group)
        subsets = [balanced_subset(groups, rng) for _ in range(config.dfr.fits)]
        _log.info(f"DFR refits the head on {subsets[0].sum():,} validation examples, C = {best}.")
        heads = [fit(rows, best) for rows in subsets]

        # The standardisation is folded in, so that the head reads the features as they are.
        kernel = np.mean([head.kernel for head in heads], axis=0) / scale[:, None]
        return Head(kernel, np.mean([head.bias for head in heads], axis=0) - mean @ kernel)

    return dataclasses.replace(erm_stage(config, task), refit=Refit(refit, reads_attributes=True))


_SETTINGS = {
    "fits": Field(20, "How many fits the new head is the mean of.", ranges.between(1, 1000))
}
METHODS = {"dfr": Method(build, settings=_SETTINGS, needs_attributes=True)}
