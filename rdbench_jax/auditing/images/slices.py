"""Finds the words that describe where a model fails, and tests them on other photographs.

This follows B2T (https://arxiv.org/abs/2301.11104) and Domino (https://arxiv.org/abs/2203.14960) in
comparing failures with words. The ranking, the slices and the test are ours.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.stats

from rdbench_jax.auditing.images.cluster import failure_cluster
from rdbench_jax.auditing.images.embeddings import unit_length
from rdbench_jax.auditing.images.vocabulary import Vocabulary
from rdbench_jax.auditing.significance import LEVEL
from rdbench_jax.data.splitting import random_share

FEWEST = 10  # wrong predictions in a class, and right ones

_WORDS = 10  # chosen for each class
_CLUSTER_WORDS = 3  # of those
_CLEARLY_BETTER = 1.6  # a cluster's correlation with the doubt, over that of the best word
_SHARES = (0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8)  # of a class, that a slice may take
_SMALLEST_SLICE = 5
_CLEAR_LEANING = 15  # standard errors, below which no difference between classes counts in full
_SHUFFLES = 199
_SYNONYMS = 0.7  # the cosine above which a second word adds nothing


class Outcomes(NamedTuple):
    labels: np.ndarray  # [N]
    predicted: np.ndarray  # [N]
    probabilities: np.ndarray  # [N, K], which are 0 or 1 if only the predictions are known

    @property
    def wrong(self) -> np.ndarray:
        return self.predicted != self.labels


class Tally(NamedTuple):
    correct: int
    size: int


class Slice(NamedTuple):
    """The photographs of one class whose score for a word, times `sign`, is above `threshold`."""

    label: int
    word: int
    sign: int  # 1 if the model fails with the word, and -1 if it fails without it
    threshold: float
    strength: float
    inside: Tally  # in the half that had no part in choosing the word, its sign or its threshold
    outside: Tally
    p_value: float  # corrected for all the slices of the audit

    @property
    def significant(self) -> bool:
        return self.p_value <= LEVEL


def auditable_classes(outcomes: Outcomes) -> list[int]:
    classes = outcomes.probabilities.shape[1]
    wrong, right = (
        np.bincount(outcomes.labels[rows], minlength=classes)
        for rows in (outcomes.wrong, ~outcomes.wrong)
    )
    return np.flatnonzero(np.minimum(wrong, right) >= FEWEST).tolist()


def _unexplained(
    values: np.ndarray, images: np.ndarray, labels: np.ndarray, vocabulary: Vocabulary
) -> np.ndarray:
    """`values` [N, ...] without what the class, and the score of its name, explain of them.

    Any model doubts a dog that is hard to see, which would bring up every word for an animal.
    """
    values = values.astype(np.float32)
    for label in np.unique(labels):
        rows = labels == label
        values[rows] -= values[rows].mean(axis=0)
        clarity = images[rows] @ vocabulary.classes[label]
        clarity = unit_length(clarity - clarity.mean())
        values[rows] -= np.outer(clarity, clarity @ values[rows])
    return values


def _both_ways(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A word counts up to double if it cuts both ways, as a shortcut does and mere difficulty
    doesn't: black dogs are doubted, and cats that aren't black are taken for dogs."""
    return own + np.sign(own) * np.clip(np.sign(own) * others, 0, np.abs(own))


def _word_strengths(
    images: np.ndarray, outcomes: Outcomes, vocabulary: Vocabulary, classes: Sequence[int]
) -> np.ndarray:
    """[classes, W]: positive if a class is doubted with the word, and negative if without it."""
    beliefs = _unexplained(outcomes.probabilities, images, outcomes.labels, vocabulary)
    strengths = []
    for label in classes:
        is_own = outcomes.labels == label
        # At unit length, doubts make the covariances of any number of photographs comparable.
        doubts = unit_length(-beliefs[:, label] * np.stack([is_own, ~is_own]))
        strengths.append(_both_ways(*(doubts @ images @ vocabulary.directions.T)))
    return np.array(strengths)


def _shuffle_p_values(
    images: np.ndarray,
    outcomes: Outcomes,
    vocabulary: Vocabulary,
    weights: np.ndarray,
    rng: np.random.RandomState,
) -> np.ndarray:
    """[2, classes, W]: how often shuffled errors go as well with any word as the errors with this.

    It is Westfall and Young's test. It reads all the photographs, and words that say the same cost
    no more than one, so it sees evidence that is spread over many words or over two classes.
    """
    labels, classes = outcomes.labels, auditable_classes(outcomes)
    images = _unexplained(images, images, labels, vocabulary)
    directions = vocabulary.directions * ~vocabulary.names_a_class[:, None]

    def evidence(predicted: np.ndarray) -> np.ndarray:
        wrong = np.flatnonzero(predicted != labels)
        sums = []
        for of_error in (labels[wrong], predicted[wrong]):
            members = np.equal.outer(classes, of_error)
            sizes = members.sum(axis=1, keepdims=True).clip(1)
            total = scipy.sparse.csr_array(members) @ images[wrong]
            sums.append(total @ directions.T / np.sqrt(sizes))
        return weights * np.multiply.outer([1, -1], _both_ways(sums[0], -sums[1]))

    best, shuffled, order = [], outcomes.predicted.copy(), np.argsort(labels, kind="stable")
    for _ in range(_SHUFFLES):
        shuffled[order] = outcomes.predicted[np.lexsort((rng.rand(len(labels)), labels))]
        best.append(evidence(shuffled).max())
    below = np.searchsorted(np.sort(best), evidence(outcomes.predicted))
    return 1 - below / (_SHUFFLES + 1)


def _spreads(centred: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """[W]: the root of the sum of each word's squared scores."""
    return np.sqrt(np.sum(directions @ (centred.T @ centred) * directions, axis=1).clip(1e-12))


def _word_weights(
    images: np.ndarray, labels: np.ndarray, vocabulary: Vocabulary, classes: Sequence[int]
) -> np.ndarray:
    """[2, classes, W]: factors for the strength of failing with each word, and without it.

    A side counts up to triple if it is typical of the other classes, as a shortcut's rare side is.
    This reads no prediction, so it may use all the photographs without biasing a test.
    """
    directions, centred, leanings = vocabulary.directions, images.copy(), []
    for label in np.unique(labels):
        centred[labels == label] -= images[labels == label].mean(axis=0)
    spreads = _spreads(centred, directions)
    for label in classes:
        is_own, name = labels == label, vocabulary.classes[label]
        gap = ~is_own @ images / max(np.sum(~is_own), 1) - images[is_own].mean(axis=0)
        # Less what the classes' own names explain.
        names = np.stack([name, vocabulary.classes.sum(axis=0) - name], axis=1)
        leaning = directions @ (gap - names @ np.linalg.lstsq(names, gap, rcond=1e-3)[0])
        sizes = np.maximum([is_own.sum(), (~is_own).sum()], 1)
        error = np.median(spreads) * np.sqrt(np.sum(1 / sizes) / len(labels))
        leanings.append(leaning / max(np.abs(leaning).max(), _CLEAR_LEANING * error))
    towards = np.maximum(np.multiply.outer([1, -1], leanings), 0)
    # Covariance favours broad words, and correlation any word that happens to follow the real one.
    return (1 + 2 * towards) / np.sqrt(spreads / spreads.max())


def _distinct(words: np.ndarray, vocabulary: Vocabulary, count: int) -> list[int]:
    """The first few, without names of classes or near-synonyms of earlier words."""
    chosen: list[int] = []
    left = words[~vocabulary.names_a_class[words]]
    while len(left) and len(chosen) < count:
        word, left = left[0], left[1:]
        chosen.append(int(word))
        likeness = vocabulary.directions[left] @ vocabulary.directions[word]
        left = left[(likeness < _SYNONYMS) & (left != word)]
    return chosen


def _strongest_first(strengths: np.ndarray) -> np.ndarray:
    return np.argsort(-np.abs(strengths), kind="stable")


def _cluster_words(
    images: np.ndarray,
    known: np.ndarray,
    doubt: np.ndarray,
    label: int,
    rival: int,
    vocabulary: Vocabulary,
) -> dict[int, int]:
    """The words that correlate most with the failing cluster of one class, and their signs.

    There are none if the word `rival` follows the doubt nearly as well, or is the first of them.
    """
    chances, directions = failure_cluster(images, known, doubt), vocabulary.directions
    scores = images[known] @ np.stack([directions[rival], vocabulary.classes[label]], axis=1)
    rows = np.vstack([chances[known], scores.T])
    cluster, word, clarity = unit_length(rows - rows.mean(axis=1, keepdims=True))
    unexplained = doubt - clarity * (clarity @ doubt)
    if cluster @ unexplained <= _CLEARLY_BETTER * abs(word @ unexplained):
        return {}
    centred = images - images.mean(axis=0)
    fits = directions @ (chances @ centred) / _spreads(centred, directions)
    words = _distinct(_strongest_first(fits), vocabulary, _CLUSTER_WORDS)
    return {} if words[0] == rival else {w: 1 if fits[w] >= 0 else -1 for w in words}


def _threshold(scores: np.ndarray, doubt: np.ndarray) -> float:
    """The cut, among a few, above which the model's doubt stands out most."""

    def contrast(threshold: float) -> float:
        size = np.count_nonzero(inside := scores > threshold)
        if min(size, len(scores) - size) < _SMALLEST_SLICE:
            return -np.inf
        return float(np.sum(doubt[inside] - doubt.mean()) / np.sqrt(size * (len(scores) - size)))

    return float(max(np.quantile(scores, 1 - np.array(_SHARES)), key=contrast))


def _measure(scores: np.ndarray, wrong: np.ndarray, threshold: float) -> tuple[Tally, Tally, float]:
    """The tallies inside and outside a slice, and a p-value against errors that ignore the score.

    Fisher's test sees a small slice that fails badly, and the rank-sum test a gradual decline.
    """
    inside, outside = (
        Tally(int(np.count_nonzero(rows & ~wrong)), int(np.count_nonzero(rows)))
        for rows in (scores > threshold, scores <= threshold)
    )
    fisher = scipy.stats.hypergeom.cdf(inside.correct, len(wrong), np.sum(~wrong), inside.size)
    ranks = scipy.stats.mannwhitneyu(
        scores[wrong], scores[~wrong], alternative="greater", method="asymptotic"
    )
    return inside, outside, 2 * float(min(fisher, ranks.pvalue))


def find_slices(
    images: np.ndarray, outcomes: Outcomes, vocabulary: Vocabulary, seed: int = 0
) -> list[Slice]:
    """The slices of every auditable class: the significant ones first, and then by strength.

    Of those, a word comes first if another class fails on its other side, as under a shortcut.

    Half of each class's right and wrong predictions choose the words, and the other half measure
    them. However large the vocabulary, only the chosen few are tested there, with Bonferroni's
    correction. That test and `_shuffle_p_values` get half of the level each, so the chance of any
    false finding in the audit is at most `LEVEL`.
    """
    labels, wrong, classes = outcomes.labels, outcomes.wrong, auditable_classes(outcomes)
    chooses = random_share(2 * labels + wrong, 0.5, rng := np.random.RandomState(seed))
    half = Outcomes(*(array[chooses] for array in outcomes))
    plain = _word_strengths(images[chooses], half, vocabulary, classes)
    # The order decides nothing about a test, so it may use all the photographs.
    overall = _word_strengths(images, outcomes, vocabulary, classes)
    having, lacking = weights = _word_weights(images, labels, vocabulary, classes)
    p_values = _shuffle_p_values(images, outcomes, vocabulary, weights, rng)
    first, overall = (each * np.where(each >= 0, having, lacking) for each in (plain, overall))
    slices = []
    for label, strengths, unweighted, final in zip(classes, first, plain, overall, strict=True):
        is_own = labels == label
        choosing, measuring = is_own & chooses, is_own & ~chooses
        doubt = 1 - outcomes.probabilities[choosing, label]
        best, *rest = _distinct(_strongest_first(strengths), vocabulary, _WORDS)
        # It sees the measuring half's photographs but not their predictions, so the tests hold.
        signs = _cluster_words(images[is_own], chooses[is_own], doubt, label, best, vocabulary)
        # The best word before weighting comes early, lest a merely hard slice be crowded out.
        (hardest,) = _distinct(_strongest_first(unweighted), vocabulary, 1)
        words = _distinct(np.array([*signs, best, hardest, *rest]), vocabulary, _WORDS)
        # Each class has an equal part of the level, of which its likelier words get more.
        shares = 1 / np.arange(1, len(words) + 1)
        for word, share in zip(words, shares / shares.sum() / len(classes), strict=True):
            sign = signs.get(word, 1 if strengths[word] >= 0 else -1)
            direction = sign * vocabulary.directions[word]
            threshold = _threshold(images[choosing] @ direction, doubt)
            inside, outside, p = _measure(
                images[measuring] @ direction, wrong[measuring], threshold
            )
            if not (inside.size and outside.size):
                continue
            # The cluster's words tie with the class's strongest, and so stay before it.
            strength = float(np.abs(final[words]).max() if word in signs else sign * final[word])
            shuffled = p_values[int(sign < 0), classes.index(label), word]
            does_worse = inside.correct * outside.size < outside.correct * inside.size
            p_value = float(min(1.0, 2 * p / share, 2 * shuffled)) if does_worse else 1.0
            slices.append(Slice(label, word, sign, threshold, strength, inside, outside, p_value))
    found = {(s.word, s.sign) for s in slices if s.significant}
    return sorted(
        slices, key=lambda s: (not s.significant, (s.word, -s.sign) not in found, -s.strength)
    )
