"""A 95% interval for the true IBMI. Noise lengthens both directions, and can turn them too."""

from typing import NamedTuple

import numpy as np

from rdbench_jax.auditing.features.group_noise import GroupNoise, t_quantile

# A direction is known once its squared length is this many of its standard errors above 0.
_KNOWN = 3
_ROUNDING = 1e-6  # of float32 features, relative to their length


class _Directions(NamedTuple):
    """For each class, the centroid of some groups minus that of the others."""

    contrasts: np.ndarray  # [K, G], the weight of each group's mean
    vectors: np.ndarray  # [K, D]
    squares: np.ndarray  # [K], the squared lengths without the noise
    errors: np.ndarray  # [K], their standard errors


def _directions(noise: GroupNoise, members: np.ndarray, weights: np.ndarray) -> _Directions:
    own, rest = members * weights, ~members * weights
    contrasts = own / own.sum(axis=1, keepdims=True) - rest / rest.sum(axis=1, keepdims=True)
    vectors = contrasts @ noise.means
    along = noise.variances_along(vectors)
    linear, null = np.sum(contrasts**2 * along, axis=1), (contrasts**2 @ noise.norms) ** 2
    squares = np.vecdot(vectors, vectors) - contrasts**2 @ noise.traces
    # The measured vector's own noise adds `null` to `linear`.
    return _Directions(
        contrasts, vectors, squares, np.sqrt(2 * null + 4 * np.maximum(linear - null, 0))
    )


def _effect_of_sizes(noise: GroupNoise, contrasts: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The derivative by each group's log size [G], given those by the directions [K, D]."""
    products, effect = slopes @ noise.means.T, np.zeros(len(noise.counts))
    for side in (np.maximum(contrasts, 0), np.minimum(contrasts, 0)):
        centres = np.sum(np.abs(side) * products, axis=1, keepdims=True)
        effect += np.sum(side * (products - centres), axis=0)
    return effect


def cosine_interval(noise: GroupNoise, partners: np.ndarray, balanced: bool) -> list[float]:
    """The delta method, around cosines whose products and lengths have the noise subtracted.

    A class whose direction, or whose value's, is lost in the noise may have any cosine. IBMI
    itself must be defined.

    Args:
        noise: of the groups.
        partners: [K], the attribute value that each class is paired with.
        balanced: as in `metrics.ibmi`.
    """
    classes = np.unique(noise.labels)
    classes = classes[np.isin(partners[classes], noise.attributes)]
    weights = np.ones(len(noise.counts)) if balanced else noise.counts
    both = (
        _directions(noise, noise.labels == classes[:, None], weights),
        _directions(noise, noise.attributes == partners[classes, None], weights),
    )
    rounding = _ROUNDING**2 * np.vecdot(noise.means, noise.means).max()
    known = np.all([each.squares > _KNOWN * each.errors + rounding for each in both], axis=0)
    first, second = (_Directions(*(part[known] for part in each)) for each in both)
    lengths = np.sqrt(first.squares * second.squares)
    shared_noise = (first.contrasts * second.contrasts) @ noise.traces
    cosines = (np.vecdot(first.vectors, second.vectors) - shared_noise) / lengths

    gradient, by_size, bias = np.zeros_like(noise.means), np.zeros(len(weights)), 0.0
    for own, other in ((first, second), (second, first)):
        slopes = other.vectors / lengths[:, None] - own.vectors * (cosines / own.squares)[:, None]
        gradient += own.contrasts.T @ slopes
        by_size += _effect_of_sizes(noise, own.contrasts, slopes) * (not balanced)
        # Dividing by a noisy length errs outwards, and that doesn't average out over classes.
        bias += np.sum(np.abs(cosines) * (own.errors / own.squares) ** 2) * 3 / 8
    variances = np.array([noise.variance_along(*entry) for entry in enumerate(gradient)])
    variances += by_size**2 / noise.counts
    reach = t_quantile(variances, noise.freedom) * np.sqrt(variances.sum()) + bias
    ends = np.clip(cosines.sum() + np.array([-reach, reach]), -known.sum(), known.sum())
    low, high = (ends + np.array([-1, 1]) * np.sum(~known)) / len(classes)
    return [float(low), float(high)]
