"""BiasFlow's stress test: the fresh heads and probes that it fits on frozen features.

It is our reconstruction. The class-balanced head, and the heads at other strengths, for other
targets and after a projection, are not in the paper.
"""

from collections.abc import Callable, Sequence

import numpy as np

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.diagnostics.linear import LinearHead, Target, fit_linear_heads
from rdbench_jax.diagnostics.mlp_probe import fit_mlp_probe

STRENGTHS = (0, 50, 200)  # in percent of the training bias
OTHER_INVERSE_L2 = (1.0, 0.01, 0.0001)

_PROBES = ("probe", "mlp_probe", "class_guess")
READ_THE_ATTRIBUTE = (*_PROBES, *(f"{name}_balanced" for name in _PROBES), "projected_probe")

_FITTING_ROUNDS = 500
_MOST_CURVATURE_ENTRIES = 2**27


def fits_the_solver(num_outputs: int, num_features: int) -> bool:
    """The linear solver keeps a [D, D] matrix for each class or attribute value."""
    return num_outputs * num_features**2 <= _MOST_CURVATURE_ENTRIES


def standardizer(features: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = features - mean
    spread = np.sqrt(np.einsum("nd,nd->d", centred, centred, dtype=np.float64) / len(features))
    # A unit that is constant in training, up to rounding, is switched off.
    varies = spread > 8 * np.finfo(np.float32).eps * np.abs(mean)
    scale = (varies / np.where(varies, spread, 1)).astype(np.float32)
    return lambda rows: (rows - mean) * scale


def tempered_joint(counts: np.ndarray, strength: float) -> np.ndarray:
    """The table with the marginals of `counts`, and `strength` times its log odds ratios."""
    table = np.where(counts > 0, (counts / counts.max()) ** strength, 0)
    for _ in range(_FITTING_ROUNDS):  # iterative proportional fitting
        for axis in (0, 1):
            sums = table.sum(axis=axis, keepdims=True)
            table *= counts.sum(axis=axis, keepdims=True) / np.where(sums > 0, sums, 1)
    return table / table.sum()


class FreshHeads:
    """Fits on the standardised features of the training split."""

    def __init__(
        self,
        features: np.ndarray,
        dataset: Dataset,
        inverse_l2: float,
        strengths: Sequence[int] = STRENGTHS,
        cross_targets: Sequence[str] = (),
        with_projection: bool = True,
        other_inverse_l2: Sequence[float] = (),
    ) -> None:
        self.standardize = standardizer(features)
        features, train, counts = self.standardize(features), dataset.train, dataset.train_counts
        groups, evenly = (train.labels, train.attributes), np.ones(len(train))
        self._likeliest_value = counts.argmax(axis=1)

        def fit(targets: dict[str, Target], at: float = inverse_l2) -> dict[str, LinearHead]:
            heads = fit_linear_heads(features, list(targets.values()), at)
            return dict(zip(targets, heads, strict=True))

        of_class = Target(train.labels, evenly, dataset.num_classes)
        of_value = Target(train.attributes, evenly, dataset.num_attributes)
        # Each probe is fitted for the score that it is given: plain, or group-balanced.
        probes = {
            "probe": of_value,
            "probe_balanced": of_value._replace(weights=1 / counts[groups]),
        }
        balanced = of_class._replace(weights=1 / counts[groups])
        # No class is rare for this head, and within each the attribute is as biased as it comes.
        class_balanced = of_class._replace(weights=1 / counts.sum(axis=1)[train.labels])
        compared = {"biased": of_class, "class_balanced": class_balanced}
        self.linear = fit({**compared, "balanced": balanced, **probes})
        self._by_inverse_l2 = {
            c: {name: self.linear[name] for name in compared}
            if c == inverse_l2
            else fit(compared, c)
            for c in sorted({inverse_l2, *other_inverse_l2}, reverse=True)
        }
        self._mlps = {f"mlp_{name}": fit_mlp_probe(features, *t) for name, t in probes.items()}

        further = {}
        for percent in strengths:
            weights = tempered_joint(counts, percent / 100) / np.maximum(counts, 1)
            further[f"strength_{percent}"] = of_class._replace(weights=weights[groups])
        for name in cross_targets:
            labels = train.other_labels[name]
            further[f"cross_{name}"] = Target(labels, evenly, int(labels.max()) + 1)
        self.linear |= fit(further)
        if not with_projection:
            return

        centroids = metrics.stream_centroids(features, *groups, **dataset.sizes)
        directions = np.asarray(metrics.attribute_directions(centroids))
        # Where no class has two values, there is no direction to remove.
        if np.isfinite(directions).all():
            features -= (features @ directions.T) @ directions
            for name, head in fit({"projected": of_class, "projected_probe": of_value}).items():
                kernel = head.kernel - directions.T @ (directions @ head.kernel)
                self.linear[name] = head._replace(kernel=kernel)

    def predict(self, features: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Every head's answers. Only the guesses from the class, a control, read `labels`."""
        features, guess = self.standardize(features), self._likeliest_value[labels]
        return {
            **{name: head.predict(features) for name, head in self.linear.items()},
            **{name: probe(features) for name, probe in self._mlps.items()},
            **dict.fromkeys(("class_guess", "class_guess_balanced"), guess),
        }

    def predict_by_inverse_l2(self, features: np.ndarray) -> dict[float, dict[str, np.ndarray]]:
        """The biased and the class-balanced head's answers at each C, from the highest down."""
        features = self.standardize(features)
        return {
            c: {name: head.predict(features) for name, head in heads.items()}
            for c, heads in self._by_inverse_l2.items()
        }
