"""Confidence intervals for one accuracy, a weighted mean of several, and the worst of several."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from rdbench_jax._arrays import nan_unless, require
from rdbench_jax.metrics._display import table_of_arrays

_ALPHA = 0.05


class Estimate(NamedTuple):
    """A figure and the ends of its 95% confidence interval."""

    value: jax.Array
    low: jax.Array
    high: jax.Array

    def _repr_html_(self) -> str:
        return table_of_arrays({"Value": self.value, "95% from": self.low, "to": self.high})


@jax.jit
def _wilson(successes: ArrayLike, trials: ArrayLike, alpha: ArrayLike) -> Estimate:
    k, n = jnp.asarray(successes, float), jnp.asarray(trials, float)
    z = -ndtri(alpha / 2)
    share = jnp.where((k >= 0) & (k <= n), k / n, jnp.nan)
    centre = (k + z**2 / 2) / (n + z**2)
    half_width = z * jnp.sqrt(k * (1 - share) + z**2 / 4) / (n + z**2)
    return Estimate(
        share, jnp.clip(centre - half_width, 0, share), jnp.clip(centre + half_width, share, 1)
    )


def wilson_interval(successes: ArrayLike, trials: ArrayLike) -> Estimate:
    """successes / trials with Wilson's 95% interval, elementwise. NaN where there are no trials.

    >>> [round(float(x), 3) for x in wilson_interval(8, 10)]
    [0.8, 0.49, 0.943]
    """
    k, n = jnp.asarray(successes), jnp.asarray(trials)
    require((k >= 0) & (k <= n), "successes must lie between 0 and trials.")
    return _wilson(k, n, _ALPHA)


def pooled_estimate(correct: jax.Array, counts: jax.Array) -> Estimate:
    return _wilson(correct, counts, _ALPHA)


@jax.jit
def weighted_estimate(correct: jax.Array, counts: jax.Array, weights: jax.Array) -> Estimate:
    """A weighted mean of the accuracies of the groups that aren't empty.

    The interval is Price and Bonett's: a normal one, after four pseudo-observations are spread
    over the groups. Without them a small group with no errors would count as certain.
    """
    weights = jnp.where(counts > 0, weights, 0)
    weights = weights / weights.sum()
    value = jnp.sum(weights * correct / jnp.where(counts > 0, counts, 1))
    pseudo = 2 / jnp.sum(weights > 0)
    adjusted = (correct + pseudo) / (counts + 2 * pseudo)
    centre = jnp.sum(weights * adjusted)
    variance = jnp.sum(weights**2 * adjusted * (1 - adjusted) / (counts + 2 * pseudo))
    half_width = -ndtri(_ALPHA / 2) * jnp.sqrt(variance)
    return Estimate(
        value, jnp.clip(centre - half_width, 0, value), jnp.clip(centre + half_width, value, 1)
    )


@jax.jit
def worst_estimate(correct: jax.Array, counts: jax.Array) -> Estimate:
    """The lowest accuracy among the groups that aren't empty.

    The group that looks worst was picked for its bad luck too, so its own interval would be too
    low. The upper end therefore holds for all groups at once (Bonferroni).
    """
    present = counts > 0
    each = _wilson(correct, counts, _ALPHA)
    jointly = _wilson(correct, counts, _ALPHA / jnp.maximum(present.sum(), 1))
    ends = (each.value, each.low, jointly.high)
    lowest = (jnp.min(end, where=present, initial=1.0) for end in ends)
    valid = present.any() & ~jnp.any(present & jnp.isnan(each.value))
    return Estimate(*(nan_unless(valid, end) for end in lowest))
