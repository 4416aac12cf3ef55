"""Tests of whether, within a class, the attribute has anything to do with features or errors."""

from typing import Any

import numpy as np
import scipy.sparse
import scipy.stats

from rdbench_jax.data.splitting import shuffled_ranks

LEVEL = 0.05
SHUFFLES = 399
_MOST_ROWS = 50_000
_MARGIN = 1e-3
_NEGLIGIBLE = 1e-30


def _at_most_rows(groups: np.ndarray) -> np.ndarray:
    """Trims the largest groups, whose centroids are the least noisy."""
    return np.sort(np.argsort(shuffled_ranks(groups), kind="stable")[:_MOST_ROWS])


def shuffle_p_value(features: np.ndarray, labels: np.ndarray, attributes: np.ndarray) -> float:
    """How often shuffling the attribute within each class parts the centroids as far.

    The statistic is the sum of squares between a class's groups, added over classes. It is taken
    on the features as they are and standardised, lest one large column hide the rest, and the more
    unusual of the two counts. The test is exact for any group sizes and any distribution.
    """
    rng, statistics = np.random.default_rng(0), np.zeros((2, 1 + SHUFFLES))
    kept = _at_most_rows(labels * (attributes.max() + 1) + attributes)
    for label in np.unique(labels[kept]):
        rows = kept[labels[kept] == label]
        rows = rows[np.argsort(attributes[rows], kind="stable")]
        sizes = np.unique(attributes[rows], return_counts=True)[1]
        if len(sizes) < 2:
            continue
        centred = features[rows] - features[rows].mean(axis=0, dtype=np.float64).astype(np.float32)
        orders = np.tile(np.arange(len(rows), dtype=np.int32), (1 + SHUFFLES, 1))
        rng.permuted(orders[1:], axis=1, out=orders[1:])
        # A row of this matrix adds up one group under one shuffle.
        starts = np.append(0, np.cumsum(np.tile(sizes, 1 + SHUFFLES)))
        members = scipy.sparse.csr_array((np.ones(orders.size, np.float32), orders.ravel(), starts))
        variances = np.einsum("nd,nd->d", centred, centred, dtype=np.float64) / len(rows)
        scales = np.stack([variances > 0, 1 / np.where(variances > 0, variances, np.inf)])
        squares = scales @ np.square(members @ centred, dtype=np.float64).T
        statistics += squares.reshape(2, -1, len(sizes)) @ (1 / sizes)
    # The margins make ties count against the finding, whichever way they were rounded.
    centres = statistics.mean(axis=1, keepdims=True)
    spreads = statistics.std(axis=1, keepdims=True) + _MARGIN * centres
    scores = np.max((statistics - centres) / np.where(spreads > 0, spreads, 1), axis=0)
    return float(np.mean(scores >= scores[0] - _MARGIN))


def clearest_gap(correct: np.ndarray, counts: np.ndarray) -> dict[str, Any] | None:
    """The group that most clearly trails the rest of its class, from hits and sizes [K, A].

    Fisher's exact test, with Bonferroni's correction. However rare a class is, its groups fare
    alike unless the features differ between them. None if no class has two groups.
    """
    sizes, hits = counts.sum(axis=1, keepdims=True), correct.sum(axis=1, keepdims=True)
    labels, values = np.nonzero((counts > 0) & (counts < sizes))
    if not len(labels):
        return None
    own, size = correct[labels, values], counts[labels, values]
    chances = scipy.stats.hypergeom.cdf(own, sizes[labels, 0], hits[labels, 0], size)
    gaps = (hits[labels, 0] - own) / (sizes[labels, 0] - size) - own / size
    clearest = np.lexsort((-gaps, chances))[0]
    return {
        "class": int(labels[clearest]),
        "attribute": int(values[clearest]),
        "p_value": min(1.0, float(chances[clearest] * len(labels))),
    }


def _chance_of_at_most(own: int, sizes: np.ndarray, hits: np.ndarray, drawn: np.ndarray) -> float:
    """That a sum of hypergeometric counts is `own` or less, by convolving their distributions."""
    chances, least = np.ones(1), 0
    for size, right, draws in zip(sizes, hits, drawn, strict=True):
        each = np.exp(scipy.stats.hypergeom.logpmf(np.arange(draws + 1), size, right, draws))
        (kept,) = np.nonzero(each > _NEGLIGIBLE)
        chances = np.convolve(chances, each[kept[0] : kept[-1] + 1])
        (likely,) = np.nonzero(chances > _NEGLIGIBLE)
        chances, least = chances[likely[0] : likely[-1] + 1], least + kept[0] + likely[0]
    return min(1.0, float(chances[: max(own - least + 1, 0)].sum()))


def pooled_gap(
    correct: np.ndarray, counts: np.ndarray, train_counts: np.ndarray
) -> dict[str, Any] | None:
    """Whether values that are unusual for their class trail the usual ones, over all classes.

    A value is unusual if the class has less than its overall share of it in training. With many
    classes each group is too small to show a gap, but this exact Mantel-Haenszel test adds them up.
    Both accuracies weight the classes alike. None if no class has rows of both kinds.
    """
    expected = np.outer(train_counts.sum(axis=1), train_counts.sum(axis=0)) / train_counts.sum()
    is_unusual = train_counts < expected
    tallies = np.stack([counts, correct, counts * is_unusual, correct * is_unusual]).sum(axis=2)
    sizes, hits, drawn, own = tallies[:, (tallies[2] > 0) & (tallies[2] < tallies[0])]
    if not len(sizes):
        return None
    weights = drawn * (sizes - drawn) / sizes
    return {
        "accuracy": float(np.average(own / drawn, weights=weights)),
        "usual_accuracy": float(np.average((hits - own) / (sizes - drawn), weights=weights)),
        "p_value": _chance_of_at_most(own.sum(), sizes, hits, drawn),
    }
