"""Confidence intervals for one accuracy, a weighted mean of several, and the worst of several.

An `inflation` is a design effect: how many times larger a variance is than it would be if all
examples were independent. It widens an interval and leaves the value alone.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import divide_or_zero, nan_unless
from rdbench_jax._core.checks import as_array, require, unwrappable
from rdbench_jax._core.names import Names
from rdbench_jax.metrics import plots
from rdbench_jax.metrics.display import Rows, Tabular, rows_by_group

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Z = 1.959963984540054  # leaves 2.5% of a normal distribution above it
# The most that either end of one accuracy's interval may miss, so that it covers 93% at worst.
_LARGEST_TAIL, _LARGEST_TAIL_Z = 0.035, 1.8119106729525978
# For all groups' upper ends together. They miss this often only if the groups tie, and then the
# lowest of the lower ends hardly ever does.
_JOINT_TAIL = 0.04
_BISECTIONS = 24
_LOG_MULTIPLIERS = 40.0  # e**40 exceeds the size of any data set


class _Estimate(NamedTuple):
    value: jax.Array
    low: jax.Array
    high: jax.Array


class Estimate(Tabular, _Estimate):
    """A figure with its 95% confidence interval.

    Attributes:
        value: the figure.
        low: the interval's lower end.
        high: its upper end.
    """

    # Of the groups, for display alone. Outside the type, so that all estimates stay one pytree.
    _names: Names = ()
    _counts: ArrayLike | None = None

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws each value with its interval, on `ax` or else in a new figure."""
        return plots.estimates(ax, self._rows(), "value", "Value")

    def _rows(self) -> Rows:
        return rows_by_group(self._asdict(), self._names, self._counts)


class _Difference(NamedTuple):
    value: float
    low: float
    high: float
    p: float


class Difference(Tabular, _Difference):
    """A method's figure minus a baseline's.

    Attributes:
        value: the difference between their means over runs.
        low: the lower end of its 95% interval.
        high: the upper end.
        p: the two-sided p-value for no difference. Unless it has been corrected, it is below 0.05
            just when the interval excludes 0.
    """

    __slots__ = ()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws the difference with its interval, on `ax` or else in a new figure."""
        ax = plots.estimates(ax, self._rows(), "value", "Difference from the baseline")
        ax.axvline(0, color="black", linewidth=1)
        return ax

    def _rows(self) -> Rows:
        return rows_by_group(self._asdict())


def _share(successes: ArrayLike, trials: ArrayLike) -> jax.Array:
    k, n = jnp.asarray(successes, float), jnp.asarray(trials, float)
    return jnp.where((k >= 0) & (k <= n), k / n, jnp.nan)


def _around(value: jax.Array, low: jax.Array, high: jax.Array) -> Estimate:
    return Estimate(value, jnp.clip(low, 0, value), jnp.clip(high, value, 1))


def _wilson_ends(share: jax.Array, n: jax.Array) -> tuple[jax.Array, jax.Array]:
    centre = (share * n + _Z**2 / 2) / (n + _Z**2)
    half_width = _Z * jnp.sqrt(share * (1 - share) * n + _Z**2 / 4) / (n + _Z**2)
    return centre - half_width, centre + half_width


def _binomial_high(share: jax.Array, n: jax.Array, tail: ArrayLike, z: ArrayLike) -> jax.Array:
    """Clopper and Pearson's upper end, which misses with a probability of at most `tail`.

    It is a quantile of Beta(k + 1, n - k), here in Pratt's (1968) closed form: inverting
    `betainc` would be slow to compile, and imprecise in float32. `z` is the normal quantile.
    """
    a, b = share * n + 1, (1 - share) * n
    # The cube root of a gamma variable over its shape is nearly normal, with these variances.
    var_a, var_b = 1 / (9 * a), 1 / (9 * jnp.maximum(b, 1 / 9))
    mean_a, mean_b = 1 - var_a, 1 - var_b
    room = jnp.maximum(mean_b**2 - z**2 * var_b, 0)
    ratio = room / (
        mean_a * mean_b + z * jnp.sqrt(mean_b**2 * var_a + mean_a**2 * var_b - z**2 * var_a * var_b)
    )
    high = jnp.where(room > 0, a / (a + b * ratio**3), 1)
    return jnp.where(share == 0, -jnp.expm1(jnp.log(tail) / n), high)


@jax.jit
def _wilson(successes: ArrayLike, trials: ArrayLike) -> Estimate:
    share = _share(successes, trials)
    return _around(share, *_wilson_ends(share, jnp.asarray(trials, float)))


def wilson_interval(successes: ArrayLike, trials: ArrayLike) -> Estimate:
    """Estimates a proportion with Wilson's 95% interval, elementwise.

    It covers as little as 84% where one or two errors are expected. The intervals of
    `GroupAccuracy` are wider there.

    Args:
        successes: counts between 0 and `trials`.
        trials: counts that broadcast against `successes`.

    Returns:
        An `Estimate` of successes / trials; NaN where there are no trials.

    Examples:
        >>> [round(float(x), 3) for x in wilson_interval(8, 10)]
        [0.8, 0.49, 0.943]
    """
    k, n = (unwrappable(as_array(count)) for count in (successes, trials))
    require((k >= 0) & (k <= n), "successes must lie between 0 and trials.")
    return _wilson(k, n)


@jax.jit
def pooled_estimate(correct: ArrayLike, counts: ArrayLike, inflation: ArrayLike = 1.0) -> Estimate:
    """Wilson's interval, with an end moved out wherever it would miss over 3.5% of the time."""
    share, n = _share(correct, counts), jnp.asarray(counts, float) / inflation
    low, high = _wilson_ends(share, n)
    most_wrong, most_right = (
        _binomial_high(part, n, _LARGEST_TAIL, _LARGEST_TAIL_Z) for part in (1 - share, share)
    )
    return _around(share, jnp.minimum(low, 1 - most_wrong), jnp.maximum(high, most_right))


def _overlooked_variance(shares: jax.Array, n: jax.Array, scales: jax.Array) -> jax.Array:
    """How far sum(scales * p (1 - p)) falls short when each p is a share of only n examples."""
    spreads = shares * (1 - shares)
    # A group of one shows no variance of its own, so such groups are taken together.
    lone = scales * (n < 2)
    together = divide_or_zero(jnp.sum(lone * shares), lone.sum())
    of_lone = jnp.sum(lone * (shares - together) ** 2)
    return of_lone + jnp.sum((scales - lone) * spreads / jnp.maximum(n - 1, 1))


@jax.jit
def weighted_estimate(
    correct: ArrayLike,
    counts: ArrayLike,
    weights: ArrayLike,
    inflation: ArrayLike = 1.0,
    joint_inflation: ArrayLike = 1.0,
) -> Estimate:
    """A weighted mean of the accuracies of the groups that aren't empty.

    The interval inverts the score test, as Wilson's does for one group: a mean is tested with the
    variance of the likeliest accuracies that would give it. A small group without errors
    therefore doesn't count as certain. `inflation` is each group's own, and `joint_inflation`
    allows for what different groups share.
    """
    counts = jnp.asarray(counts, float)
    present = counts != 0
    shares = jnp.where(present, _share(correct, counts), 0).ravel()
    n = jnp.where(present, counts / inflation, 1).ravel()
    weights = jnp.where(present, weights, 0).ravel()
    weights = weights / weights.sum()
    value, steps = jnp.sum(weights * shares), weights / n
    overlooked = _overlooked_variance(shares, n, weights * steps)
    # The upper end of the accuracy is the lower end of the error rate.
    sides = jnp.stack([shares, 1 - shares])

    def test(log_multipliers: jax.Array) -> tuple[jax.Array, jax.Array]:
        """How far a Lagrange multiplier lowers each side's mean, and whether that is too far."""
        pull = jnp.exp(log_multipliers)[:, None] * steps
        likeliest = 2 * sides / (1 + pull + jnp.sqrt((1 - pull) ** 2 + 4 * pull * (1 - sides)))
        variances = weights * steps * likeliest * jnp.maximum(1 - likeliest, 0)
        variance = variances.sum(axis=1)
        drop = jnp.exp(log_multipliers) * variance
        # The mean moves in steps, which a normal distribution doesn't: a continuity correction.
        half_step = divide_or_zero(jnp.sum(steps * variances, axis=1), variance) / 2
        reach = _Z * jnp.sqrt(joint_inflation * (variance + overlooked))
        return drop, drop > reach + joint_inflation * half_step

    def halve(step: jax.Array, middle: jax.Array) -> jax.Array:
        return middle + jnp.where(test(middle)[1], -1, 1) * _LOG_MULTIPLIERS / 2.0 ** (step + 1)

    # From `value`, so that under `shard_map` the loop starts out varying as its result does.
    start = jnp.stack([value, value]) * 0
    down, up = test(jax.lax.fori_loop(0, _BISECTIONS, halve, start))[0]
    return _around(value, value - down, value + up)


@jax.jit
def worst_estimate(correct: ArrayLike, counts: ArrayLike, inflation: ArrayLike = 1.0) -> Estimate:
    """The lowest accuracy among the groups that aren't empty. They may overlap.

    The group that looks worst was picked for its bad luck too, so its own interval would be too
    low. The upper end therefore holds for all groups at once (Bonferroni). That reaches far into
    the binomial's tail, where Wilson's end would be too low again.
    """
    counts = jnp.asarray(counts, float)
    present = counts != 0
    each = pooled_estimate(correct, counts, inflation)
    tail = _JOINT_TAIL / jnp.maximum(present.sum(), 1)
    jointly = _binomial_high(each.value, counts / inflation, tail, -ndtri(tail))
    ends = (each.value, each.low, jnp.maximum(each.high, jointly))
    lowest = (jnp.min(end, where=present, initial=1.0) for end in ends)
    valid = present.any() & ~jnp.any(present & jnp.isnan(each.value))
    return Estimate(*(nan_unless(valid, end) for end in lowest))
