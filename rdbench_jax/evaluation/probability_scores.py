"""The figures that need the own head's probabilities: AUROC and calibration error."""

import functools

import numpy as np
import scipy.special

from rdbench_jax import metrics
from rdbench_jax._platform.compilation import quick_jit
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.evaluation.scores import Figures, figure

PROBABILITY_FIGURES = {
    "auroc": "AUROC",
    "worst_attribute_auroc": "AUROC within the worst attribute value",
    "calibration_error": "calibration error",
    "worst_group_calibration_error": "calibration error of the worst group",
}

_auroc, _calibration_error = quick_jit(metrics.auroc), quick_jit(metrics.calibration_error)
_group_calibration_error = quick_jit(metrics.group_calibration_error, ("num_attributes",))


def _errors_by_group(probabilities: np.ndarray, split: Split, dataset: Dataset) -> np.ndarray:
    """[K, A], with identities in the values' place if the data has them."""
    errors = functools.partial(_group_calibration_error, probabilities, split.labels)
    if split.identities is None or not dataset.identity_names:
        return np.asarray(errors(split.attributes, num_attributes=dataset.num_attributes))
    return np.stack([errors(each, num_attributes=2) for each in split.identities.T], axis=1)[..., 1]


def _members(split: Split, dataset: Dataset) -> np.ndarray:
    """[A, N]: which examples have each value, or each identity."""
    if split.identities is None or not dataset.identity_names:
        return split.attributes == np.arange(dataset.num_attributes)[:, None]
    return split.identities.T


def score_probabilities(logits: np.ndarray, dataset: Dataset) -> tuple[Figures, list[Figures]]:
    """The test split's `PROBABILITY_FIGURES`, and those of each group that `score` lists."""
    # In float32, confident probabilities would tie at 1. Their logarithms don't.
    logs = scipy.special.log_softmax(logits.astype(np.float64), axis=1).astype(np.float32)
    test, probabilities = dataset.test, np.exp(logs)
    figures = dict.fromkeys(PROBABILITY_FIGURES) | {
        "auroc": figure(_auroc(logs, test.labels, where=np.ones(len(test), bool))),
        "calibration_error": figure(_calibration_error(probabilities, test.labels)),
    }
    # With masks, all of these share the program that was compiled above.
    areas = np.array([_auroc(logs, test.labels, where=m) for m in _members(test, dataset)])
    errors = _errors_by_group(probabilities, test, dataset)
    if dataset.has_attributes:
        figures["worst_attribute_auroc"] = figure(np.fmin.reduce(areas))
        figures["worst_group_calibration_error"] = figure(np.fmax.reduce(errors, axis=None))
    return figures, [
        {"attribute_auroc": figure(areas[a]), "calibration_error": figure(error)}
        for (_, a), error in np.ndenumerate(errors)
    ]
