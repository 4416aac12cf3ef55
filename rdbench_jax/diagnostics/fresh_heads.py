"""BiasFlow's stress test: the fresh heads and probes that it fits on frozen features.

It is our reconstruction. The class-balanced head, and the heads at other strengths, for other
targets and after a projection, are not in the paper.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rdbench_jax import metrics
from rdbench_jax._platform.compilation import table_jit
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.diagnostics.linear import LinearHead, LinearSolver, Target
from rdbench_jax.diagnostics.mlp_probe import fit_mlp_probe

STRENGTHS = (0, 50, 200)  # in percent of the training bias
OTHER_INVERSE_L2 = (1.0, 0.01, 0.0001)

_PROBES = ("probe", "mlp_probe", "class_guess")
READ_THE_ATTRIBUTE = (*_PROBES, *(f"{name}_balanced" for name in _PROBES), "projected_probe")

_FITTING_ROUNDS = 500
_CHUNK_ROWS = 8192

_attribute_directions = table_jit(metrics.attribute_directions)


def _chunks(features: np.ndarray) -> list[np.ndarray]:
    """Views, so that no temporary array is as large as the features."""
    return np.split(features, range(_CHUNK_ROWS, len(features), _CHUNK_ROWS))


def standardizer(features: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = (chunk - mean for chunk in _chunks(features))
    squares = sum(np.einsum("nd,nd->d", chunk, chunk, dtype=np.float64) for chunk in centred)
    spread = np.sqrt(squares / len(features))
    # A unit that is constant in training, up to rounding, is switched off.
    varies = spread > 8 * np.finfo(np.float32).eps * np.abs(mean)
    scale = (varies / np.where(varies, spread, 1)).astype(np.float32)

    def standardize(rows: np.ndarray) -> np.ndarray:
        rows = rows - mean
        rows *= scale
        return rows

    return standardize


def tempered_joint(counts: np.ndarray, strength: float) -> np.ndarray:
    """The table with the marginals of `counts`, and `strength` times its log odds ratios."""
    table = np.where(counts > 0, (counts / counts.max()) ** strength, 0)
    for _ in range(_FITTING_ROUNDS):  # iterative proportional fitting
        before = table.copy()
        for axis in (0, 1):
            sums = table.sum(axis=axis, keepdims=True)
            table *= counts.sum(axis=axis, keepdims=True) / np.where(sums > 0, sums, 1)
        if (np.abs(table - before) <= 1e-14 * before).all():
            break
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
        with_probes: bool = True,
        overwrite: bool = False,
    ) -> None:
        """With `overwrite`, the features are used up, and no copy of them is made."""
        self.standardize = standardizer(features)
        given = features
        if not (overwrite and given.dtype == np.float32):
            features = np.empty(given.shape, np.float32)
        for chunk, raw in zip(_chunks(features), _chunks(given), strict=True):
            chunk[:] = self.standardize(raw)
        train, counts = dataset.train, dataset.train_counts
        groups, evenly = (train.labels, train.attributes), np.ones(len(train))
        guessers = ("class_guess", "class_guess_balanced") * with_probes
        self._guesses = dict.fromkeys(guessers, counts.argmax(axis=1))

        solver = LinearSolver(features)

        def fit(targets: dict[str, Target], at: float = inverse_l2) -> dict[str, LinearHead]:
            return dict(zip(targets, solver.fit(list(targets.values()), at), strict=True))

        of_class = Target(train.labels, evenly, dataset.num_classes)
        of_value = Target(train.attributes, evenly, dataset.num_attributes)
        # Each probe is fitted for the score that it is given: plain, or group-balanced.
        probes = {
            "probe": of_value,
            "probe_balanced": of_value._replace(weights=1 / counts[groups]),
        }
        probes = probes if with_probes else {}
        balanced = of_class._replace(weights=1 / counts[groups])
        # No class is rare for this head, and within each the attribute is as biased as it comes.
        class_balanced = of_class._replace(weights=1 / counts.sum(axis=1)[train.labels])
        compared = {"biased": of_class, "class_balanced": class_balanced}
        further = {}
        for percent in strengths:
            weights = tempered_joint(counts, percent / 100) / np.maximum(counts, 1)
            further[f"strength_{percent}"] = of_class._replace(weights=weights[groups])
        for name in cross_targets:
            labels = train.other_labels[name]
            further[f"cross_{name}"] = Target(labels, evenly, int(labels.max()) + 1)
        self.inverse_l2, other_c = inverse_l2, sorted({*other_inverse_l2} - {inverse_l2})[::-1]
        with ThreadPoolExecutor() as pool:  # No single fit keeps two cores busy.
            mlps = {name: pool.submit(fit_mlp_probe, features, *t) for name, t in probes.items()}
            self.linear = fit({**compared, "balanced": balanced, **probes, **further})
            self._at_other_inverse_l2 = {c: fit(compared, c) for c in other_c}
        self._mlps = {f"mlp_{name}": mlp.result() for name, mlp in mlps.items()}
        if not (with_projection and with_probes):
            return

        centroids = metrics.stream_centroids(features, *groups, **dataset.sizes)
        directions = np.asarray(_attribute_directions(centroids))
        # Where no class has two values, there is no direction to remove.
        if np.isfinite(directions).all():
            for chunk in _chunks(features):
                chunk -= (chunk @ directions.T) @ directions
            solver = LinearSolver(features)
            for name, head in fit({"projected": of_class, "projected_probe": of_value}).items():
                kernel = head.kernel - directions.T @ (directions @ head.kernel)
                self.linear[name] = head._replace(kernel=kernel)

    def predict(self, features: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Every head's answers. Only the guesses from the class, a control, read `labels`."""
        features = self.standardize(features)
        return {
            **{name: head.predict(features) for name, head in self.linear.items()},
            **{name: probe(features) for name, probe in self._mlps.items()},
            **{name: likeliest[labels] for name, likeliest in self._guesses.items()},
        }

    def predict_at_other_c(self, features: np.ndarray) -> dict[float, dict[str, np.ndarray]]:
        """The biased and the class-balanced head's answers at each C but the main one."""
        features = self.standardize(features)
        return {
            c: {name: head.predict(features) for name, head in heads.items()}
            for c, heads in self._at_other_inverse_l2.items()
        }
