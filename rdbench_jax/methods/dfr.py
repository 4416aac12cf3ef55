"""Deep Feature Reweighting (Kirichenko et al.): ERM, then a new head from the validation split.

The head is an L1 logistic regression on standardised features of a group-balanced subset. Its C is
the one whose fit on one half has the best worst group on the other. The final head is the mean of
several fits on subsets of the whole split.
"""

import dataclasses
import logging

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax.data.splitting import balanced_subset, ranks_within
from rdbench_jax.methods.erm import erm_stage
from rdbench_jax.methods.stage import Head, HeadData, Method, Refit, Stage, Task

_INVERSE_L1 = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)

_log = logging.getLogger(__name__)


def _fit(features: np.ndarray, labels: np.ndarray, num_classes: int, inverse_l1: float) -> Head:
    """Each class against the rest. Of two classes, the first has the logit 0."""
    from sklearn.linear_model import LogisticRegression

    head = Head(np.zeros((features.shape[1], num_classes)), np.zeros(num_classes))
    for label in range(1 if num_classes == 2 else 0, num_classes):
        solver = LogisticRegression(C=inverse_l1, l1_ratio=1, solver="liblinear", random_state=0)
        solver.fit(features, labels == label)
        head.kernel[:, label], head.bias[label] = solver.coef_[0], solver.intercept_[0]
    return head


def build(config: ConfigDict, task: Task) -> Stage:
    def refit(data: HeadData, rng: np.random.Generator) -> Head:
        from sklearn.preprocessing import StandardScaler

        assert data.attributes is not None
        scaler, labels = StandardScaler(), data.labels
        features = scaler.fit_transform(data.features.astype(np.float64))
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
        kernel = np.mean([head.kernel for head in heads], axis=0) / scaler.scale_[:, None]
        return Head(kernel, np.mean([head.bias for head in heads], axis=0) - scaler.mean_ @ kernel)

    return dataclasses.replace(erm_stage(config, task), refit=Refit(refit, reads_attributes=True))


_SETTINGS = {
    "fits": Field(20, "How many fits the new head is the mean of.", ranges.between(1, 1000))
}
METHODS = {"dfr": Method(build, settings=_SETTINGS, needs_attributes=True)}
