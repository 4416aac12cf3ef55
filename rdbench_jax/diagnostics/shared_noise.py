"""The sampling noise between centroids whose groups hold versions of the same examples."""

import numpy as np
import scipy.sparse

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Split

_SOURCES_AT_ONCE = 64


def _sources(split: Split) -> np.ndarray | None:
    """None if `copies` says that examples repeat, but nothing says which."""
    if split.sources is not None:
        return split.sources
    rows = np.arange(len(split))
    # The generated sets list each example's versions together, in the order of the values.
    is_in_order = np.array_equal(split.attributes, rows % split.copies)
    return rows // split.copies if split.copies == 1 or is_in_order else None


def _products(residuals: np.ndarray, cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """[A, A]: the summed products of rows with one source. `cells` index [sources, A]."""
    (num_sources, num_values), (size, width) = shape, residuals.shape
    entries = np.ones(size, np.float32), (cells, np.arange(size))
    members = scipy.sparse.csr_array(entries, shape=(num_sources * num_values, size))
    totals, step = np.zeros((num_values, num_values)), _SOURCES_AT_ONCE * num_values
    for start in range(0, members.shape[0], step):
        sums = (members[start : start + step] @ residuals).reshape(-1, num_values, width)
        totals += np.tensordot(sums, sums, axes=([0, 2], [0, 2]))
    return totals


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
        cells = source * num_values + values
        repeats = np.bincount(cells, minlength=(source.max() + 1) * num_values)
        repeats, sizes = repeats.reshape(-1, num_values), np.bincount(values, minlength=num_values)
        # Over the pairs of rows from different sources, as n (n - 1) is without repeats.
        unrelated = np.outer(sizes, sizes) - repeats.T @ repeats
        totals = _products(features[rows] - means[label, values], cells, repeats.shape)
        np.divide(totals, unrelated, out=covariances[label], where=unrelated > 0)
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    return variances[:, :, None] + variances[:, None] - 2 * covariances
