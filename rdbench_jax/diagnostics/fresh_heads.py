"""Fresh heads beyond BiasFlow's own: other bias strengths, other targets, and a cheap control."""

from collections.abc import Mapping

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.diagnostics.linear import Target, fit_linear_heads

STRENGTHS = (0, 50, 200)  # in percent of the training bias

_FITTING_ROUNDS = 500


def tempered_joint(counts: np.ndarray, strength: float) -> np.ndarray:
    """The table with the marginals of `counts`, and `strength` times its log odds ratios."""
    table = np.where(counts > 0, (counts / counts.max()) ** strength, 0)
    for _ in range(_FITTING_ROUNDS):  # iterative proportional fitting
        for axis in (0, 1):
            sums = table.sum(axis=axis, keepdims=True)
            table *= counts.sum(axis=axis, keepdims=True) / np.where(sums > 0, sums, 1)
    return table / table.sum()


class StressVariants:
    """Fits on the training split's standardised features, which it overwrites."""

    def __init__(self, features: np.ndarray, dataset: Dataset, settings: ConfigDict) -> None:
        train, counts = dataset.train, dataset.train_counts
        evenly = np.ones(len(train))
        targets = {}
        for percent in settings.strengths:
            weights = tempered_joint(counts, percent / 100) / np.maximum(counts, 1)
            targets[f"strength_{percent}"] = Target(
                train.labels, weights[train.labels, train.attributes], dataset.num_classes
            )
        self._cross_targets = {f"cross_{name}": name for name in settings.cross_targets}
        for key, name in self._cross_targets.items():
            labels = train.other_labels[name]
            targets[key] = Target(labels, evenly, int(labels.max()) + 1)
        heads = fit_linear_heads(features, list(targets.values()), settings.inverse_l2)
        self._heads = dict(zip(targets, heads, strict=True))

        centroids = metrics.stream_centroids(
            features, train.labels, train.attributes, **dataset.sizes
        )
        directions = np.asarray(metrics.attribute_directions(centroids))
        # No class has two values, so there is no direction to remove.
        if np.isfinite(directions).all():
            features -= (features @ directions.T) @ directions
            controls = {
                "projected": Target(train.labels, evenly, dataset.num_classes),
                "projected_probe": Target(train.attributes, evenly, dataset.num_attributes),
            }
            heads = fit_linear_heads(features, list(controls.values()), settings.inverse_l2)
            for key, head in zip(controls, heads, strict=True):
                kernel = head.kernel - directions.T @ (directions @ head.kernel)
                self._heads[key] = head._replace(kernel=kernel)

    def predict(self, features: np.ndarray) -> dict[str, np.ndarray]:
        return {key: head.predict(features) for key, head in self._heads.items()}

    def answers(self, split: Split) -> Mapping[str, np.ndarray]:
        """The truth, for the heads that predict something other than the class."""
        others = {key: split.other_labels[name] for key, name in self._cross_targets.items()}
        return {"projected_probe": split.attributes, **others}
