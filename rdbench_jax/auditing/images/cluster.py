"""Finds the photographs that look like a model's failures, without the help of any word.

A model's doubt mixes a shortcut with all that makes a photograph hard. A mixture that starts from
the doubt, and is then fitted to the photographs alone, sheds the hard ones. Domino
(https://arxiv.org/abs/2203.14960) also clusters before it names.
"""

import numpy as np
import scipy.special
import scipy.stats

from rdbench_jax.auditing.images.embeddings import unit_length

_MOST_COMPONENTS = 128
_PHOTOGRAPHS_PER_COMPONENT = 8  # With fewer, a mixture can memorise where it started.
_FIRST_SHARE = 0.15
_ITERATIONS = 30
_TINY = 1e-6


def _whiten(points: np.ndarray, most: int) -> np.ndarray:
    """[N, at most `most`]: the main principal components, each with a variance of 1."""
    components, sizes, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return components[:, sizes > _TINY * np.linalg.norm(points)][:, :most] * np.sqrt(len(points))


def refit_mixture(white: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """A step of EM for two normal distributions of one covariance, on whitened points [N, C].

    All the points' covariance is the identity, so that within the two needs no inverse.
    """
    share = np.clip(chances.mean(), _TINY, 1 - _TINY)
    gap = chances @ white / (len(white) * share * (1 - share))
    variance = max(1 - share * (1 - share) * (gap @ gap), _TINY)
    past_the_middle = (white - (0.5 - share) * gap) @ gap
    return scipy.special.expit(past_the_middle / variance + scipy.special.logit(share))


def failure_cluster(images: np.ndarray, known: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    """[N]: the chance that each of a class's photographs is of the kind that the model doubts.

    Args:
        images: [N, D], the class's embeddings.
        known: bool [N], the photographs whose doubt may be read.
        doubt: for those photographs alone.
    """
    most = min(_MOST_COMPONENTS, len(images) // _PHOTOGRAPHS_PER_COMPONENT)
    # At unit length, a few odd photographs don't make a cluster of their own.
    white = _whiten(unit_length(_whiten(images.astype(float), most)), most)
    # Ranks don't depend on how confident the model is, and their squares stress the worst.
    weights = scipy.stats.rankdata(doubt) ** 2
    scores = white @ ((weights - weights.mean()) @ white[known])
    chances = (scores > np.quantile(scores, 1 - _FIRST_SHARE)).astype(float)
    for _ in range(_ITERATIONS):
        chances = refit_mixture(white, chances)
    return chances
