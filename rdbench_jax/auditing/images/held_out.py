"""Predicts every photograph's class with a linear head that was fitted without it."""

import numpy as np
import scipy.special

from rdbench_jax.data.splitting import shuffled_ranks
from rdbench_jax.diagnostics.linear import Target, fit_linear_heads

FOLDS = 5
_INVERSE_L2 = 0.01  # as for the fresh heads of a frozen run


def held_out_probabilities(features: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """[N, K]. Classes weigh the same, or a rare one would fail everywhere and not in a slice."""
    spread = features.std(axis=0)
    scale = np.maximum(spread, 0.01 * np.median(spread)) + (spread == 0)
    features = ((features - features.mean(axis=0)) / scale).astype(np.float32)
    folds, logits = shuffled_ranks(labels) % FOLDS, np.empty((len(labels), classes), np.float32)
    for fold in np.unique(folds):
        held, known = folds == fold, labels[folds != fold]
        target = Target(known, 1 / np.bincount(known)[known], classes)
        (head,) = fit_linear_heads(features[~held], [target], _INVERSE_L2)
        logits[held] = features[held] @ head.kernel + head.bias
    return scipy.special.softmax(logits, axis=1)
