"""The modifier `+erase`: BFR's minimum in closed form, and then a new head.

After training, the features lose every direction in which two centroids of one class differ, so BFR
is exactly 0 on the training split. It is LEACE (https://arxiv.org/abs/2306.03819) within each
class, without its whitening. This is in neither paper.
"""

import dataclasses

import numpy as np
import scipy.special
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax._core import ranges, search
from rdbench_jax._core.fields import Field
from rdbench_jax.errors import UserError
from rdbench_jax.methods.stage import Erasure, Head, HeadData, Modifier, Refit, Stage, Task


def _balanced_head(data: HeadData, task: Task, inverse_l2: float) -> Head:
    """Logistic regression on standardised features, in which every group weighs the same."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils.class_weight import compute_sample_weight

    assert data.attributes is not None
    weights = compute_sample_weight("balanced", data.labels * task.num_attributes + data.attributes)
    weights *= inverse_l2  # The same as passing C, which scikit-learn 1.10 renames.
    scaler, solver = StandardScaler(), LogisticRegression(solver="lbfgs", max_iter=1000)
    solver.fit(scaler.fit_transform(data.features.astype(np.float64)), data.labels, weights)
    # Of two classes the first has the logit 0. A class without examples is never predicted.
    head = Head(np.zeros_like(data.head.kernel, float), np.full(task.num_classes, -1e4))
    head.bias[solver.classes_] = 0
    fitted = solver.classes_[-len(solver.coef_) :]
    head.kernel[:, fitted] = (solver.coef_ / scaler.scale_).T
    head.bias[fitted] = solver.intercept_ - scaler.mean_ @ head.kernel[:, fitted]
    return head


def _sharpening(data: HeadData) -> float:
    """The inverse temperature with the best Brier score. The head's penalty shrinks its logits."""
    from scipy.optimize import minimize_scalar

    logits = data.features @ data.head.kernel + data.head.bias
    size, num_classes = logits.shape
    # Laplace's rule, so that a few examples without an error don't make the head certain.
    targets = (size * np.eye(num_classes)[data.labels] + 1) / (size + num_classes)

    def brier_score(exponent: float) -> float:
        return np.sum((scipy.special.softmax(10**exponent * logits, axis=1) - targets) ** 2)

    return 10 ** minimize_scalar(brier_score, bounds=(-1, 3)).x


def _covariance_directions(data: HeadData, task: Task, count: int) -> np.ndarray:
    """The rows [count, D] along which the attribute changes a class's covariance most."""
    assert data.attributes is not None
    gaps = np.zeros((task.num_attributes, *data.features.shape[1:] * 2))
    for label in np.unique(data.labels):
        features, values = (
            data.features[data.labels == label],
            data.attributes[data.labels == label],
        )
        covariances = {
            value: np.cov(features[values == value], rowvar=False)
            for value in np.flatnonzero(np.bincount(values) > 1)
        }
        for value, covariance in covariances.items():
            gaps[value] += covariance - sum(covariances.values()) / len(covariances)
    sizes, vectors = np.linalg.eigh(np.sum(gaps @ gaps, axis=0))
    return (vectors * (sizes > 0)).T[::-1][:count]


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Orthonormal or zero rows that span both."""
    _, sizes, rows = np.linalg.svd(np.concatenate([first, second]), full_matrices=False)
    return rows * (sizes > 1e-4)[:, None]


def modify(stage: Stage, config: ConfigDict, task: Task) -> Stage:
    """A method that refits its own head, such as DFR, does so on the erased features."""
    width = task.num_features * (2 if stage.linked else 1)
    extra = config.erase.covariance_directions
    rank = task.num_classes * (task.num_attributes - 1) + extra
    if rank >= width and not config.erase.noise_floor:
        raise UserError(
            f"+erase would remove up to {rank} directions, and the features have only {width}. "
            "Set --config.erase.noise_floor to keep those that are only noise, or use +bfr."
        )

    def directions(data: HeadData) -> np.ndarray:
        assert data.attributes is not None
        centroids = metrics.group_centroids(
            data.features,
            data.labels,
            data.attributes,
            num_classes=task.num_classes,
            num_attributes=task.num_attributes,
        )
        basis = np.asarray(metrics.erasure_basis(centroids, noise_floor=config.erase.noise_floor))
        return _joined(basis, _covariance_directions(data, task, extra)) if extra else basis

    def fit(data: HeadData, rng: np.random.Generator) -> Head:
        return _balanced_head(data, task, config.erase.inverse_l2)

    return dataclasses.replace(
        stage,
        erasure=Erasure(directions, min(rank, width)),
        refit=stage.refit or Refit(fit, "train", reads_attributes=True, calibrate=_sharpening),
    )


_SETTINGS = {
    "noise_floor": Field(False, "Erases only directions that stand above the sampling noise."),
    "covariance_directions": Field(
        0,
        "Also erases this many directions in which a class's groups differ most in spread.",
        ranges.between(0, 256),
    ),
    "inverse_l2": Field(
        0.001,
        "C, the inverse of the new head's L2 penalty.",
        ranges.POSITIVE,
        search=search.Around(10),
    ),
}
MODIFIERS = {"erase": Modifier(modify, _SETTINGS, order=100, needs_attributes=True)}
