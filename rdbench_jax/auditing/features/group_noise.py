"""How far sampling moves the centroid of each group of features, and in which directions."""

import numpy as np
from scipy import special

# Normal approximations lose up to a point of coverage in small groups, so they aim at 96%.
_ALPHA = 0.04
_MOST_ROWS = 2000  # of a group, for the shape of its covariance
_POOLED_ROWS = 500
_SMALL_GROUP = 20
_BLOCK_ROWS = 2048
# What the pooled covariance is worth to a small group, in degrees of freedom.
_BORROWED_FREEDOM = 4


def t_quantile(variances: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """For a 95% interval on a sum over the first axis, with Satterthwaite's degrees of freedom."""
    totals = variances.sum(axis=0)
    shares = np.divide(variances, totals, out=np.zeros_like(variances), where=totals > 0)
    pooled_freedom = 1 / np.maximum(np.sum(shares**2 / freedom, axis=0), 1e-9)
    return special.stdtrit(pooled_freedom, 1 - _ALPHA / 2)


def _frobenius_norm(residuals: np.ndarray) -> float:
    """The root of tr(covariance^2), whose estimate is unbiased for any distribution.

    Himeno and Yamada (2014). The sample covariance's own norm is far too large when D exceeds n.
    """
    n, rows = len(residuals), residuals - residuals.mean(axis=0, dtype=np.float64)
    if n < 4:
        return 0.0
    gram = rows @ rows.T if n < rows.shape[1] else rows.T @ rows
    lengths = np.vecdot(rows, rows)
    total = np.sum(gram**2) + (lengths.sum() ** 2 / (n - 1) - n * lengths @ lengths) / (n - 2)
    return float(np.sqrt(max(total, 0) / (n * (n - 3))))


class GroupNoise:
    """Of the G groups that have rows, in row-major order. Some group must have two.

    A few rows can hide how noisy their group is, so a small group counts as at least as noisy as
    all groups pooled.

    Attributes:
        labels, attributes, counts: [G].
        means: [G, D].
        traces, norms: [G], the trace and Frobenius norm of the covariance of each mean.
        freedom: [G], the degrees of freedom of these estimates.
    """

    def __init__(self, features: np.ndarray, labels: np.ndarray, attributes: np.ndarray) -> None:
        width, rng = attributes.max() + 1, np.random.default_rng(0)
        codes, groups, self.counts = np.unique(
            labels * width + attributes, return_inverse=True, return_counts=True
        )
        self.labels, self.attributes = np.divmod(codes, width)
        self.means = np.empty((len(codes), features.shape[1]))
        self._residuals, squares = [], np.empty(len(codes))
        for group, count in enumerate(self.counts):
            rows = features[rng.permutation(np.flatnonzero(groups == group))]
            self.means[group] = rows.mean(axis=0, dtype=np.float64)
            rows -= self.means[group].astype(rows.dtype)
            squares[group] = np.einsum("nd,nd->", rows, rows, dtype=np.float64)
            # Scaled so that their mean square is unbiased.
            self._residuals.append(rows[:_MOST_ROWS] * float(np.sqrt(count / max(count - 1, 1))))

        own, self._is_small = self.counts - 1, self.counts < _SMALL_GROUP
        self.freedom = np.minimum(own + _BORROWED_FREEDOM, own.sum())
        pooled_trace = squares.sum() / own.sum()
        self.traces = np.where(own > 0, squares / np.maximum(own, 1), pooled_trace) / self.counts
        self._pool, pooled_norm = self._pooled(features, groups, rng)
        norms = np.array([_frobenius_norm(rows) for rows in self._residuals])
        # The pooled shape at the group's own size, which even two rows show in many dimensions.
        size = np.maximum(self.traces * self.counts / (pooled_trace or 1), 1)
        self.norms = np.maximum(norms, self._is_small * size * pooled_norm) / self.counts

    def _pooled(
        self, features: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """A sample of all groups' residuals, and the Frobenius norm of their covariance."""
        rows = rng.permutation(np.flatnonzero(self.counts[groups] > 1))[:_POOLED_ROWS]
        groups, counts = groups[rows], self.counts[groups[rows], None]
        pool = (features[rows] - self.means[groups]) * np.sqrt(counts / (counts - 1))
        # Residuals of one small group sum to 0, so their products say little.
        independent = (groups[:, None] != groups) | (counts >= _SMALL_GROUP)
        np.fill_diagonal(independent, False)
        products = (pool @ pool.T) ** 2
        return pool, np.sqrt(np.mean(products[independent] if independent.any() else products))

    def variance_along(self, group: int, vectors: np.ndarray) -> np.ndarray:
        """The variance of the products of the group's mean with `vectors` [..., D]."""
        samples = [self._residuals[group], *[self._pool] * bool(self._is_small[group])]
        variances = [np.mean((vectors @ rows.T) ** 2, axis=-1) for rows in samples]
        return np.max(variances, axis=0) / self.counts[group]

    def variances_along(self, vectors: np.ndarray) -> np.ndarray:
        """`variance_along` [V, D] for every group: [V, G]. Small groups share one product."""
        sizes = np.array([len(rows) for rows in self._residuals])
        blocks = np.cumsum(sizes) // _BLOCK_ROWS
        variances = np.empty((len(vectors), len(sizes)))
        for block in np.unique(blocks):
            (groups,) = np.nonzero(blocks == block)
            squares = (vectors @ np.concatenate([self._residuals[g] for g in groups]).T) ** 2
            starts = np.cumsum(sizes[groups]) - sizes[groups]
            variances[:, groups] = np.add.reduceat(squares, starts, axis=1) / sizes[groups]
        pooled = np.mean((vectors @ self._pool.T) ** 2, axis=1, keepdims=True)
        return np.maximum(variances, self._is_small * pooled) / self.counts
