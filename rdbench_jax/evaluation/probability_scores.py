"""The figures that need the own head's probabilities: AUROC and calibration error."""

import numpy as np
import scipy.special

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.evaluation.scores import Figures, figure

PROBABILITY_FIGURES = {
    "auroc": "AUROC",
    "worst_attribute_auroc": "AUROC within the worst attribute value",
    "calibration_error": "calibration error",
    "worst_group_calibration_error": "calibration error of the worst group",
}


def _by_group(logs: np.ndarray, split: Split, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each value's AUROC [A] and each group's error [K, A], with identities as values if any."""

    def measure(values: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        examples = split.labels, values
        return (
            np.asarray(metrics.auroc_by_attribute(logs, *examples, num_attributes=size)),
            np.asarray(
                metrics.group_calibration_error(np.exp(logs), *examples, num_attributes=size)
            ),
        )

    if split.identities is None or not dataset.identity_names:
        return measure(split.attributes, dataset.num_attributes)
    areas, errors = zip(*(measure(members, 2) for members in split.identities.T), strict=True)
    return np.stack(areas)[:, 1], np.stack(errors, axis=1)[..., 1]


def score_probabilities(logits: np.ndarray, dataset: Dataset) -> tuple[Figures, list[Figures]]:
    """The test split's `PROBABILITY_FIGURES`, and those of each group that `score` lists."""
    # In float32, confident probabilities would tie at 1. Their logarithms don't.
    logs = scipy.special.log_softmax(logits.astype(np.float64), axis=1).astype(np.float32)
    figures = dict.fromkeys(PROBABILITY_FIGURES) | {
        "auroc": figure(metrics.auroc(logs, dataset.test.labels)),
        "calibration_error": figure(metrics.calibration_error(np.exp(logs), dataset.test.labels)),
    }
    areas, errors = _by_group(logs, dataset.test, dataset)
    if dataset.has_attributes:
        figures["worst_attribute_auroc"] = figure(np.fmin.reduce(areas))
        figures["worst_group_calibration_error"] = figure(np.fmax.reduce(errors, axis=None))
    return figures, [
        {"attribute_auroc": figure(areas[a]), "calibration_error": figure(error)}
        for (_, a), error in np.ndenumerate(errors)
    ]
