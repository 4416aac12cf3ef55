"""The sampling noise between centroids whose groups hold versions of the same examples."""

import numpy as np
import scipy.sparse

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Split


def _sources(split: Split) -> np.ndarray | None:
    """None if `copies` says that examples repeat, but nothing says which."""
    if split.sources is not None:
        return split.sources
    rows = np.arange(len(split))
    # The generated sets list each example's versions together, in the order of the values.
    is_in_order = np.array_equal(split.attributes, rows % split.copies)
    return rows // split.copies if split.copies == 1 or is_in_order else None


def shared_noise(
    features: np.ndarray, split: Split, centroids: metrics.GroupCentroids
) -> np.ndarray | None:
    """The `noise` [K, A, A] for the corrected W-IBMI, or None if the examples are independent.

    Noise that two groups share cancels in the difference of their centroids, and repeats within a
    group don't average out. A group with a single source shows no noise, and is given none.
    """
    num_classes, num_values = centroids.counts.shape
    covariances = np.zeros((num_classes, num_values, num_values))
    if (sources := _sources(split)) is None:
        return np.full_like(covariances, np.nan)
    if len(np.unique(sources)) == len(split):
        return None
    means = np.asarray(centroids.means)
    for label in np.unique(split.labels):
        (rows,) = np.nonzero(split.labels == label)
        values, (_, source) = split.attributes[rows], np.unique(sources[rows], return_inverse=True)
        residuals = features[rows] - means[label, values]
        sizes = np.bincount(values, minlength=num_values)
        for value in np.flatnonzero(sizes):
            is_own = (values == value).astype(np.float32)
            by_source = scipy.sparse.csr_array((is_own, (source, np.arange(len(rows)))))
            products = np.vecdot((by_source @ residuals)[source], residuals)
            related = np.bincount(values, np.bincount(source, is_own)[source], num_values)
            # Over the pairs of rows from different sources, as n (n - 1) is without repeats.
            unrelated = sizes[value] * sizes - related
            totals = np.bincount(values, products, num_values)
            np.divide(totals, unrelated, out=covariances[label, value], where=unrelated > 0)
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    return variances[:, :, None] + variances[:, None] - 2 * covariances
