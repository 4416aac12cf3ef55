"""How much less examples say when several are made from one source. It runs on the host.

The measure is the design effect: the variance of an accuracy with whole sources as the units of
sampling, over its variance if the examples were independent. It is 10 if ten copies are always
right or wrong together, and 1 if they err independently or the figure uses only one of them.
"""

import numpy as np

from rdbench_jax._core.checks import check_shape

# A few errors can't show how errors cluster, so the estimate leans towards the worst case: this
# many further sources whose copies all err together. Three is the 95% bound on an unseen event.
_UNSEEN_SOURCES = 3


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, 1)


def _design_effects(
    residuals: np.ndarray, weights: np.ndarray, sources: np.ndarray, figures: np.ndarray, size: int
) -> np.ndarray:
    """For `size` figures, each a sum of terms with these weights, residuals and sources."""
    clusters, cluster_of = np.unique(sources * size + figures, return_inverse=True)

    def over_terms(values: np.ndarray) -> np.ndarray:
        return np.bincount(figures, values, size)

    def over_sources(values: np.ndarray, power: int) -> np.ndarray:
        return np.bincount(clusters % size, np.bincount(cluster_of, values) ** power, size)

    together, apart = over_sources(residuals, 2), over_terms(residuals**2)
    worst_case = _ratio(over_sources(weights, 2), over_terms(weights**2))
    unseen = _UNSEEN_SOURCES * _ratio(over_sources(weights, 4), over_sources(weights, 2))
    cautious = _ratio(together + unseen, apart + _ratio(unseen, worst_case))
    return np.maximum(np.maximum(cautious, _ratio(together, apart)), 1)


class Copies:
    """The design effects of accuracies, given which examples [N] were predicted rightly.

    Without `sources`, nothing tells where the `copies` of an example lie, so every variance is
    taken to be that many times larger. No arrangement of them makes it larger still.
    """

    def __init__(self, hits: np.ndarray, sources: np.ndarray | None, copies: int) -> None:
        self._hits, self._copies, self._sources = hits.astype(float), float(copies), None
        if sources is not None:
            check_shape("sources", np.asarray(sources), hits.shape)
            self._sources = np.unique(sources, return_inverse=True)[1]

    def within_groups(self, rows: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
        """Of each group's accuracy: [size]. Example `rows[i]` is a member of `groups[i]`."""
        if self._sources is None:
            return np.full(size, self._copies)
        residuals = self._residuals(rows, groups, size)
        return _design_effects(residuals, np.ones(len(rows)), self._sources[rows], groups, size)

    def across_groups(self, groups: np.ndarray, weights: np.ndarray) -> float:
        """What sources shared between groups [N] add to that, in a weighted mean of them."""
        if self._sources is None or not weights.any():
            return 1.0
        size = len(weights)
        scales = _ratio(weights / weights.sum(), np.bincount(groups, minlength=size))[groups]
        residuals = scales * self._residuals(np.arange(len(groups)), groups, size)
        # A source's copies within one group are one term, since `within_groups` covers them.
        terms, term_of = np.unique(self._sources * size + groups, return_inverse=True)
        residuals, scales = (np.bincount(term_of, values) for values in (residuals, scales))
        return float(_design_effects(residuals, scales, terms // size, np.zeros_like(terms), 1)[0])

    def _residuals(self, rows: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
        hits = self._hits[rows]
        accuracies = _ratio(np.bincount(groups, hits, size), np.bincount(groups, minlength=size))
        return hits - accuracies[groups]
