"""The test behind a paired difference between two methods. It runs on the host.

Each figure is the lowest of some linear forms in the groups' accuracies: one form for a mean, one
for each group for the worst group, and one for each pair for a gap. To first order, resampling the
examples within their groups, with the same draw for every run, moves all these accuracies as a
multivariate normal does. The test draws from that normal.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special
from scipy.sparse import csgraph

from rdbench_jax.metrics.intervals import Difference

MOST_FORMS = 2**14

_MISSES = 0.05
_MOST_DRAWS, _FEWEST_DRAWS, _DRAWN_NUMBERS = 8192, 1024, 2**22
# Few disagreements can't show their own variance, so each method is given this many more in each
# group. Agresti and Min's interval for paired proportions does the same.
_UNSEEN_DISAGREEMENTS = 0.5
# In standard errors of a lead; see `_errors`. Less gave too many false alarms in simulations.
_CAUTION = 0.5
_SMALLEST_P = 1e-16


class Figure(NamedTuple):
    """One run's figure, `sign * min(forms @ accuracies)`, with what makes it uncertain."""

    accuracies: np.ndarray  # [G]
    influence: sparse.csr_array  # [sources, G]: what each source adds to each accuracy's error
    unseen: np.ndarray  # [G]: the same for the unseen disagreements
    forms: sparse.csr_array  # [J, G]
    sign: int = 1

    @property
    def value(self) -> float:
        forms = self.forms @ self.accuracies
        return self.sign * float(forms.min()) if len(forms) else math.nan

    @property
    def span(self) -> float:
        """The width of its range. Only a difference of two means can be negative."""
        return 2.0 if self.sign > 0 and self.forms.min() < 0 else 1.0


class Groups:
    """Whether one run was right on each example [N], tallied in groups that may overlap.

    Example `rows[i]` is a member of `groups[i]`, one of `size`. Examples with one number in
    `sources` are resampled together. Without those, variances are multiplied by `copies`.
    """

    def __init__(
        self,
        hits: np.ndarray,
        rows: np.ndarray,
        groups: np.ndarray,
        size: int,
        sources: np.ndarray | None = None,
        copies: int = 1,
    ) -> None:
        if sources is None:
            units, scale = rows, math.sqrt(copies)
        else:
            units, scale = np.unique(sources, return_inverse=True)[1][rows], 1.0
        shape, hits = (len(hits), size), hits[rows].astype(float)
        counts = np.bincount(groups, minlength=size)
        self._sizes = counts
        self._present, counts = counts > 0, np.maximum(counts, 1)
        self._accuracies = np.bincount(groups, hits, size) / counts
        residuals = scale * (hits - self._accuracies[groups]) / counts[groups]
        self._influence = sparse.csr_array((residuals, (units, groups)), shape)
        members = sparse.csr_array((np.ones(len(rows)), (units, groups)), shape)
        per_source = scale**2 * members.power(2).sum(axis=0) / counts
        self._unseen = math.sqrt(_UNSEEN_DISAGREEMENTS) * per_source / counts

    def weighted(self, weights: np.ndarray, minus: np.ndarray | None = None) -> Figure:
        """A weighted mean of the groups that aren't empty, or the difference of two."""
        kept = [np.ravel(w) * self._present for w in (weights, minus) if w is not None]
        if not all(w.any() for w in kept):
            return self._lowest(sparse.csr_array((0, len(self._present))))
        first, *others = (w / w.sum() for w in kept)
        return self._lowest(sparse.csr_array([first - sum(others)]))

    def worst(self, fewest: int = 1) -> Figure:
        """Of the groups with at least so many examples."""
        return self._lowest(self._each()[np.flatnonzero(self._sizes >= fewest)])

    def largest_gap(self, num_classes: int) -> Figure:
        """Between two groups of one class. The groups are numbered class by class."""
        present = self._present.reshape(num_classes, -1)
        width = present.shape[1]
        y, a, b = np.nonzero(present[:, :, None] & present[:, None] & ~np.eye(width, dtype=bool))
        return self._lowest(self._each()[y * width + a] - self._each()[y * width + b], -1)

    def _each(self) -> sparse.csr_array:
        return sparse.eye_array(len(self._present), format="csr")

    def _lowest(self, forms: sparse.csr_array, sign: int = 1) -> Figure:
        return Figure(self._accuracies, self._influence, self._unseen, forms, sign)


def _joint_influence(sides: Sequence[Sequence[Figure]]) -> sparse.csc_array:
    """A column for each group of each run, and a row for each source or unseen disagreement."""
    runs = [(side, run) for side, figures in enumerate(sides) for run in figures]
    sources, groups = np.max([run.influence.shape for _, run in runs], axis=0)
    blocks = []
    for side, run in runs:
        seen, size = run.influence.copy(), len(run.unseen)
        seen.resize((sources, size))
        unseen = sparse.diags_array(run.unseen, offsets=-side * groups, shape=(2 * groups, size))
        blocks.append(sparse.vstack([seen, unseen]))
    return sparse.hstack(blocks, format="csc")


def _draw(influence: sparse.csc_array, count: int) -> np.ndarray:
    """Errors [columns, count] of the accuracies. Groups that share no source are drawn apart."""
    covariance = (influence.T @ influence).tocsr()
    rng = np.random.default_rng(0)
    errors = rng.standard_normal((covariance.shape[0], count), np.float32)
    errors -= errors.mean(axis=1, keepdims=True)
    number, parts = csgraph.connected_components(covariance, directed=False)
    for rows in (np.flatnonzero(parts == part) for part in range(number)):
        variances, axes = np.linalg.eigh(covariance[rows][:, rows].toarray())
        # The symmetric root is unique, so the result doesn't depend on LAPACK's choice of axes.
        errors[rows] = (axes * np.sqrt(variances.clip(0))) @ axes.T @ errors[rows]
    return errors


def _errors(run: Figure, draws: np.ndarray) -> np.ndarray:
    """The figure's errors [2, draws], if it is as far too high as is likely, and as far too low.

    The lowest of several noisy forms is too low, and the more so the closer they truly are. The
    data can't tell how close, which is why a plain bootstrap fails here. So the forms' leads over
    the lowest are taken once a little wider than they look, and once as narrow as chance allows.
    """
    forms, errors = run.forms @ run.accuracies, run.forms @ draws
    leads, noise = forms - forms.min(), np.std(errors - errors[forms.argmin()], axis=1)
    wide = leads + _CAUTION * noise
    narrow = np.maximum(leads - math.sqrt(2 * math.log(len(forms))) * noise, 0)
    both = np.stack([np.min(lead[:, None] + errors, axis=0) for lead in (wide, narrow)])
    return both if run.sign > 0 else -both[::-1]


def _example_noise(sides: Sequence[Sequence[Figure]]) -> tuple[np.ndarray, np.ndarray]:
    """Each run's bias [runs, 2] and error terms [runs, 2, T], for the two cases of `_errors`.

    The products of two runs' terms add up to the covariance of their figures.
    """
    runs, influence = [run for side in sides for run in side], _joint_influence(sides)
    most_forms = max(run.forms.shape[0] for run in runs)
    if most_forms == 1:  # A mean has no bias, and its variance needs no draws.
        terms = (sparse.block_diag([run.sign * run.forms for run in runs]) @ influence.T).toarray()
        return np.zeros((len(runs), 2)), np.stack([terms, terms], axis=1)

    count = _DRAWN_NUMBERS // max(most_forms, influence.shape[1])
    count = min(max(count, _FEWEST_DRAWS), _MOST_DRAWS)
    by_run = np.split(_draw(influence, count), np.cumsum([len(r.accuracies) for r in runs])[:-1])
    errors = np.stack(list(map(_errors, runs, by_run)))
    bias = errors.mean(axis=2)
    return bias, (errors - bias[..., None]) / math.sqrt(count)


def _spread_of_means(samples: Sequence[np.ndarray]) -> tuple[float, float]:
    """The variance of a sum of the samples' means, and Welch's degrees of freedom for it."""
    sizes = np.array([len(sample) for sample in samples])
    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes
    if not (total := variances.sum()):
        return 0.0, 1.0
    # The formula trusts a tiny sample too much when that happens to lie close together.
    return total, min(total**2 / np.sum(variances**2 / (sizes - 1)), 2 * (sizes.min() - 1))


def _p_value(margin: Callable[[float], float], distance: float) -> float:
    """The share of misses at which an interval just reaches 0."""
    if margin(1) >= distance:
        return 1.0
    if margin(_SMALLEST_P) <= distance:
        return _SMALLEST_P
    lowest = math.log(_SMALLEST_P)
    return math.exp(optimize.brentq(lambda x: margin(math.exp(x)) - distance, lowest, 0))


def compare(
    runs: Sequence[Figure], baseline: Sequence[Figure], in_pairs: bool = False
) -> Difference:
    """Tests the difference of two methods' mean figures. Undefined parts are NaN.

    All runs were scored on the same examples. With `in_pairs`, that holds only for the two at each
    position, whose examples may be other versions of the other pairs' sources.
    """
    own, theirs = (np.array([run.value for run in side]) for side in (runs, baseline))
    value = float(own.mean() - theirs.mean())
    if math.isnan(value) or any(run.forms.shape[0] > MOST_FORMS for run in (*runs, *baseline)):
        return Difference(value, math.nan, math.nan, math.nan)

    def samples(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        """Those in which the spread between runs shows. A sample of one shows none."""
        return [
            part for part in ([first - second] if in_pairs else [first, second]) if len(part) > 1
        ]

    between_runs, freedom = _spread_of_means(samples(own, theirs))
    biases, terms = _example_noise([runs, baseline])
    size = len(runs)

    def margin(case: int) -> Callable[[float], float]:
        """How far the difference may be too high (case 0) or too low, for a share of misses."""
        bias = biases[:size, case].mean() - biases[size:, 1 - case].mean()
        # A bias only ever widens the interval, which so contains the observed difference.
        bias = max(-bias if case else bias, 0)
        first, second = terms[:size, case], terms[size:, 1 - case]
        examples = np.sum((first.mean(axis=0) - second.mean(axis=0)) ** 2)
        # Runs also differ through their luck with these examples, which mustn't count twice.
        twice = sum(part.var(axis=0, ddof=1).sum() / len(part) for part in samples(first, second))

        def at(misses: float) -> float:
            # Each variance has its own quantile, since a few seeds estimate theirs poorly.
            z, t = special.ndtri(misses / 2), special.stdtrit(freedom, misses / 2)
            both = z**2 * max(examples - twice, 0) + t**2 * between_runs
            return float(bias + math.sqrt(max(both, z**2 * examples)))

        return at

    below, above = margin(0), margin(1)
    p = _p_value(below if value > 0 else above, abs(value))
    limit = max(run.span for run in (*runs, *baseline))
    low, high = max(value - below(_MISSES), -limit), min(value + above(_MISSES), limit)
    return Difference(value, low, high, p)
