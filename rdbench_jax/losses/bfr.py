"""BiasFlow regularisation (BFR). Reconstructed from the paper."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import AxisName, divide_or_zero, nan_unless
from rdbench_jax._core.checks import is_concrete, require
from rdbench_jax._core.precision import near_origin
from rdbench_jax.metrics.bias import as_counts
from rdbench_jax.metrics.centroids import (
    GroupCentroids,
    align_centroids,
    all_finite,
    float_counts,
    group_centroids,
    merge_centroids,
    within_class_offsets,
)
from rdbench_jax.metrics.geometry import (
    class_attribute_cosines,
    feature_spread,
    mean_over_classes,
    within_class_distances,
)
from rdbench_jax.metrics.noise import centroid_noise


def _may_be_nonzero(weight: float) -> bool:
    return not is_concrete(weight) or weight != 0


def bfr_loss_from_centroids(
    centroids: GroupCentroids,
    *,
    normalize: bool = False,
    pull_weight: float = 1.0,
    alignment_weight: float = 0.0,
    separation_weight: float = 0.0,
    pairing_counts: ArrayLike | None = None,
    corrected: bool = False,
) -> jax.Array:
    """Computes `bfr_loss` from centroids.

    Args:
        centroids: from `metrics.group_centroids` or `running_centroids`.
        normalize: as in `bfr_loss`.
        pull_weight: as in `bfr_loss`.
        alignment_weight: as in `bfr_loss`.
        separation_weight: as in `bfr_loss`.
        pairing_counts: as in `bfr_loss`.
        corrected: as in `bfr_loss`.

    Returns:
        A scalar, as from `bfr_loss`.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The definition is our reconstruction.
    """
    num_present = jnp.sum(centroids.counts > 0, axis=1)
    # Over m points, the mean squared distance of a pair is 2 / (m - 1) times their scatter.
    scatter = jnp.sum(within_class_offsets(centroids) ** 2, axis=(1, 2))
    squares = 2 * scatter / jnp.maximum(num_present - 1, 1)
    if corrected:
        noise = jnp.sum(centroid_noise(centroids), axis=1, where=centroids.counts > 0)
        squares -= 2 * noise / jnp.maximum(num_present, 1)
    pull = mean_over_classes(squares, num_present >= 2)
    if normalize:
        pull = divide_or_zero(pull, feature_spread(centroids) ** 2)
    loss = pull_weight * pull
    valid = all_finite(centroids)

    if _may_be_nonzero(alignment_weight):
        cosines, defined = class_attribute_cosines(centroids, False, pairing_counts)
        loss += alignment_weight * mean_over_classes(cosines**2, defined)
        if pairing_counts is not None:
            valid &= jnp.isfinite(as_counts(pairing_counts)).all()
    if _may_be_nonzero(separation_weight):
        distance = mean_over_classes(*within_class_distances(centroids))
        loss -= separation_weight * divide_or_zero(distance, feature_spread(centroids))
    return nan_unless(valid, loss)


def bfr_loss(
    features: ArrayLike,
    labels: ArrayLike,
    attributes: ArrayLike,
    *,
    num_classes: int | None = None,
    num_attributes: int | None = None,
    normalize: bool = False,
    pull_weight: float = 1.0,
    alignment_weight: float = 0.0,
    separation_weight: float = 0.0,
    pairing_counts: ArrayLike | None = None,
    corrected: bool = False,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """Computes BiasFlow regularisation, which pulls the centroids of a class's groups together.

    BFR = mean_y mean_{a, a'} |mu(y, a) - mu(y, a')|^2, where mu is a group's centroid. Add it to
    any loss. It needs both groups of a pair in the batch, so sample groups evenly.

    Args:
        features: [N, D], the backbone's output.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value.
        normalize: divide by the total variance, so that shrinking the features doesn't meet it.
        pull_weight: the weight of the term above.
        alignment_weight: the weight of the mean of cos^2(d_y, d_a); see `metrics.ibmi`.
        separation_weight: the weight of minus the normalised `metrics.w_ibmi`.
        pairing_counts: for the alignment term, as in `metrics.ibmi`.
        corrected: subtract what sampling noise adds to each squared distance. Otherwise small
            groups are also pulled together by shrinking all that varies within them. The result
            may be negative. This is our addition.

    Returns:
        A scalar. A term that the batch doesn't define is 0, with a zero gradient.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The definition is our reconstruction.

    Examples:
        >>> float(bfr_loss([[0.0, 0.0], [3.0, 4.0]], [0, 0], [0, 1]))
        25.0
    """
    centroids = group_centroids(
        near_origin(features, where),
        labels,
        attributes,
        num_classes=num_classes,
        num_attributes=num_attributes,
        where=where,
        axis_name=axis_name,
    )
    return bfr_loss_from_centroids(
        centroids,
        normalize=normalize,
        pull_weight=pull_weight,
        alignment_weight=alignment_weight,
        separation_weight=separation_weight,
        pairing_counts=pairing_counts,
        corrected=corrected,
    )


def running_centroids(
    history: GroupCentroids, batch: GroupCentroids, decay: float = 0.9
) -> GroupCentroids:
    """Updates a moving average of centroids, for groups too many or too rare for one batch.

    An example seen t steps ago counts `decay ** t`. Groups of words are matched by name.

    Args:
        history: the previous result. Start with `means`, `counts` and `variances` of float zeros.
        batch: this step's `metrics.group_centroids`.
        decay: in [0, 1), the share of its weight that an example keeps at each step.

    Returns:
        A `GroupCentroids` with the running values and the batch centroids' gradient, so that the
        weight of BFR needn't change with the decay. Its counts are the faded sums. Under
        `corrected`, those take the noise out of the gradient, and 1 + decay times it out of the
        value, so use the result to train and not to measure.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. This is part of our reconstruction of BFR.

    Examples:
        >>> first, second = group_centroids([[0.0]], [0], [0]), group_centroids([[3.0]], [0], [0])
        >>> running_centroids(first, second, decay=0.5).means.item()
        2.0
    """
    valid = require((decay >= 0) & (decay < 1), f"decay must lie in [0, 1), got {decay}.")
    history, batch = align_centroids(history, batch)
    faded = history._replace(counts=float_counts(history) * decay)
    merged = jax.lax.stop_gradient(merge_centroids(faded, batch))

    def with_gradient(value: jax.Array, source: jax.Array) -> jax.Array:
        return nan_unless(valid, value + (source - jax.lax.stop_gradient(source)))

    return merged._replace(
        means=with_gradient(merged.means, batch.means),
        variances=with_gradient(merged.variances, batch.variances),
    )
