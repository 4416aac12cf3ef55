"""Without attribute labels: the examples that a simple head gets most wrong when held out."""

from typing import Any

import numpy as np
import scipy.special

from rdbench_jax.data.features.file import FeatureFile, as_word
from rdbench_jax.data.features.repeats import first_rows
from rdbench_jax.data.splitting import shuffled_ranks
from rdbench_jax.diagnostics.fresh_heads import standardizer
from rdbench_jax.diagnostics.linear import Target, fit_linear_heads
from rdbench_jax.errors import UserError

FOLDS, LISTED = 3, 10
_INVERSE_L2 = 0.01  # strong, so that the head takes the easy way


def _held_out_answers(data: FeatureFile) -> tuple[np.ndarray, np.ndarray]:
    """Each example's predicted class, and the probability of its own."""
    labels, names = data.labels
    originals = labels[first_rows(data.sources)]
    sizes, distinct = np.bincount(labels), np.bincount(originals, minlength=len(names))
    if distinct.min() < FOLDS:
        raise UserError(
            f"The class {names[distinct.argmin()]!r} has {distinct.min()} different example(s), "
            f"and every class needs {FOLDS}. Add examples, or leave it out."
        )
    folds = shuffled_ranks(originals)[data.sources] % FOLDS
    guesses, own = np.empty_like(labels), np.empty(len(labels), np.float32)
    for fold in range(FOLDS):
        seen = folds != fold
        standardize = standardizer(data.features[seen])
        # Classes weigh the same, or a rare class would be all errors.
        target = Target(labels[seen], 1 / sizes[labels[seen]], len(names))
        (head,) = fit_linear_heads(standardize(data.features[seen]), [target], _INVERSE_L2)
        waiting = np.flatnonzero(~seen)
        for logits in head.logits(standardize(data.features[waiting])):
            rows, waiting = np.split(waiting, [len(logits)])
            guesses[rows] = logits.argmax(axis=1)
            own[rows] = scipy.special.softmax(logits, axis=1)[np.arange(len(rows)), labels[rows]]
    return guesses, own


def find_suspects(data: FeatureFile) -> dict[str, Any]:
    """For each class its size, its held-out errors, and the most confident of those."""
    labels, names = data.labels
    guesses, own = _held_out_answers(data)
    suspects = {}
    for label, name in enumerate(names):
        errors = np.flatnonzero((labels == label) & (guesses != label))
        listed = errors[first_rows(data.sources[errors])]
        suspects[name] = {
            "count": int(np.sum(labels == label)),
            "errors": len(errors),
            "examples": [
                {
                    "row": int(row),
                    "name": None if data.names is None else as_word(data.names[row]),
                    "taken_for": names[guesses[row]],
                    "probability": float(own[row]),
                }
                for row in listed[np.argsort(own[listed], kind="stable")[:LISTED]]
            ],
        }
    return suspects
