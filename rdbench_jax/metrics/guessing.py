"""Guesses, from features and classes alone, which examples contradict a shortcut."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import divide_or_zero, nan_unless
from rdbench_jax._core.checks import as_indices, number_labels, require
from rdbench_jax._core.precision import as_features

_COMPONENTS, _EXAMPLES_PER_COMPONENT = 64, 10
_EM_STEPS = 5  # Many more drift off to whatever else divides a class.
# Merely hard examples give the classes' own direction a tail too, so it must be far heavier.
_EXPERTS_TAIL, _OWN_TAIL = 0.1, 0.42
_STANDARD_ERRORS, _FARTHEST = 3, 4.0


class GroupGuess(NamedTuple):
    """What `guess_groups` found. `is_rare` applies it to these examples or to others.

    Attributes:
        kernel, offsets: [D, K] and [K, K]. `features @ kernel + offsets[label]` are the logits of
            the class that an example's attribute points to.
        cuts: [K], the log-odds against an example's own class above which it is rare.
        tails: [1 + views], the evidence along the classes' own direction, and along each expert's.
        is_strong: whether that evidence shows a strong shortcut.
    """

    kernel: jax.Array
    offsets: jax.Array
    cuts: jax.Array
    tails: jax.Array
    is_strong: jax.Array

    def is_rare(self, features: ArrayLike, labels: ArrayLike) -> jax.Array:
        """Tells which examples are in their class's rare group.

        Args:
            features: [N, D], from the same network as those that the guess was made on.
            labels: [N], the classes.

        Returns:
            bool [N].
        """
        features = as_features(features, "N")
        codes, _ = _read_labels(labels, len(features), len(self.cuts))
        return _odds_against(features, codes, self.kernel, self.offsets) > self.cuts[codes]


class _Space(NamedTuple):
    """The first principal components, scaled so that a class's covariance is the identity."""

    points: jax.Array  # [N, C]
    means: jax.Array  # [K, C], of the classes, around 0
    members: jax.Array  # [N, K], one-hot
    weights: jax.Array  # [N], with which every class has the same total
    basis: jax.Array  # [D, C]: points = (features - origin) @ basis
    origin: jax.Array

    @property
    def residuals(self) -> jax.Array:
        return self.points - self.members @ self.means

    def class_means(self, values: jax.Array) -> jax.Array:
        return divide_or_zero(values @ self.members, self.members.sum(axis=0))


def _read_labels(labels: ArrayLike, length: int, size: int | None) -> tuple[jax.Array, int]:
    codes = number_labels(labels, None, size).codes
    indices = as_indices("labels", codes, length, size, "num_classes", None)
    return jnp.where(indices.in_range, indices.values, -1), indices.size


def _whitened(features: jax.Array, members: jax.Array) -> _Space:
    counts = members.sum(axis=0)
    weights = members @ divide_or_zero(1 / jnp.sum(counts > 0), counts)
    origin, scale = weights @ features, divide_or_zero(1.0, features.std(axis=0))
    standard = (features - origin) * scale
    size = min(_COMPONENTS, max(len(features) // _EXAMPLES_PER_COMPONENT, 1))
    axes = jnp.linalg.eigh(standard.T @ standard)[1][:, -size:]
    points = standard @ axes
    means = divide_or_zero(members.T @ points, counts[:, None])
    residuals = points - members @ means
    variances, turn = jnp.linalg.eigh((residuals.T * weights) @ residuals)
    turn *= jnp.where(variances > 1e-4 * variances.max(), jax.lax.rsqrt(variances), 0)
    basis = scale[:, None] * axes @ turn
    return _Space(points @ turn, means @ turn, members, weights, basis, origin)


def _along(directions: jax.Array, means: jax.Array) -> jax.Array:
    """The classes' means [K, C], as far as they differ within the span of `directions` [K, C]."""
    return means @ jnp.linalg.pinv(directions, rtol=1e-3) @ directions


def _experts_means(space: _Space, destroyed: jax.Array) -> jax.Array:
    """Within a class, the features that vary with the expert's doubt are the attribute's."""
    size = len(destroyed)
    expert = _whitened(destroyed, space.members[:size])
    doubts = expert.residuals @ expert.means.T
    return _along((doubts.T * expert.weights) @ space.residuals[:size], space.means)


def _tail(space: _Space, means: jax.Array) -> jax.Array:
    """The classes' mean skewness towards the others, which a small far group makes positive."""
    away = -jnp.sum(space.residuals * (space.members @ means), axis=1)
    spread = space.members @ jnp.sqrt(space.class_means(away**2))
    return space.weights @ jnp.clip(divide_or_zero(away, spread), -_FARTHEST, _FARTHEST) ** 3


def _discriminant(space: _Space, means: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The kernel [C, K] and offsets [K, K] of the linear head for classes with these means."""
    bias = jnp.where(space.members.any(axis=0), -0.5 * jnp.sum(means**2, axis=1), -1e4)
    return means.T, jnp.tile(bias, (len(means), 1))


def _em_step(space: _Space, kernel: jax.Array, offsets: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For z | y, a ~ N(mu_y + nu_a, Sigma) with P(a | y) free, and one value a for each class."""
    points, members = space.points, space.members
    posterior = jax.nn.softmax(points @ kernel + members @ offsets)
    joint = (members.T * space.weights) @ posterior
    design = jnp.block([[jnp.diag(joint.sum(1)), joint], [joint.T, jnp.diag(joint.sum(0))]])
    moments = (jnp.hstack([members, posterior]).T * space.weights) @ points
    effects = jnp.linalg.pinv(design, rtol=1e-5) @ moments
    mu, nu = jnp.split(effects, 2)
    covariance = (points.T * space.weights) @ points - moments.T @ effects
    kernel = jnp.linalg.solve(covariance + 1e-3 * jnp.eye(len(covariance)), nu.T)
    return kernel, jnp.log(joint + 1e-12) - mu @ kernel - 0.5 * jnp.sum(nu * kernel.T, axis=1)


@jax.jit
def _odds_against(
    features: jax.Array, labels: jax.Array, kernel: jax.Array, offsets: jax.Array
) -> jax.Array:
    logits = jnp.matmul(features, kernel, precision="highest") + offsets[labels]
    own = jax.nn.one_hot(labels, len(offsets), dtype=bool)
    return jax.nn.logsumexp(logits, axis=1, where=~own) - logits.sum(axis=1, where=own)


def _cuts(odds: jax.Array, labels: jax.Array, counts: jax.Array, share: ArrayLike) -> jax.Array:
    """[K]: the value that `share` of each class exceeds, midway between two examples."""
    ranked, ends = odds[jnp.lexsort((odds, labels))], jnp.cumsum(counts).astype(int)
    rare = jnp.round(share * counts).astype(int)
    between = (ranked[ends - rare - 1] + ranked[ends - rare]) / 2
    return jnp.where((rare > 0) & (rare < counts), between, jnp.inf)


@functools.partial(jax.jit, static_argnames="num_classes")
@jax.default_matmul_precision("highest")
def _guess(
    features: jax.Array,
    labels: jax.Array,
    destroyed: Sequence[jax.Array],
    share: ArrayLike,
    num_classes: int,
) -> GroupGuess:
    space = _whitened(features, jax.nn.one_hot(labels, num_classes))
    counts = space.members.sum(axis=0)
    candidates = jnp.stack([space.means, *(_experts_means(space, view) for view in destroyed)])
    tails = jax.vmap(functools.partial(_tail, space))(candidates)
    noise = jnp.sqrt(divide_or_zero(6.0, counts).sum()) / jnp.sum(counts > 0)
    bars = jnp.array([_OWN_TAIL, *[_EXPERTS_TAIL] * len(destroyed)])
    is_strong = jnp.any(tails > jnp.maximum(bars, _STANDARD_ERRORS * noise))
    best = candidates[1 + tails[1:].argmax()] if destroyed else space.means

    both = sum(divide_or_zero(means, jnp.linalg.norm(means)) for means in (best, space.means))
    first = _discriminant(space, _along(jnp.asarray(both), space.means))
    kernel, offsets = jax.lax.fori_loop(0, _EM_STEPS, lambda _, h: _em_step(space, *h), first)

    kernel = space.basis @ kernel
    offsets -= space.origin @ kernel
    cuts = _cuts(
        _odds_against(features, labels, kernel, offsets), labels, counts, share * is_strong
    )
    valid = jnp.all(labels >= 0) & jnp.isfinite(tails).all()
    return GroupGuess(kernel, offsets, nan_unless(valid, cuts), nan_unless(valid, tails), is_strong)


def guess_groups(
    features: ArrayLike,
    labels: ArrayLike,
    destroyed: Sequence[ArrayLike] = (),
    *,
    share: float = 0.07,
    num_classes: int | None = None,
) -> GroupGuess:
    """Divides each class into a usual and a rare group, without any attribute label.

    A strong shortcut leaves a few examples of each class far out towards the other classes. The
    evidence for one is that tail's skewness: along the direction that separates the classes, and
    along the direction of each *expert*, a linear head that sees only destroyed inputs.

    With such evidence, a mixture is fitted in which the attribute moves all classes alike, and the
    `share` of each class whose attribute most likely points elsewhere is rare. Without it, no
    example is rare.

    Args:
        features: [N, D], best those of a pretrained network that wasn't tuned on these examples.
        labels: [N], the classes.
        destroyed: for each way of destroying the class, as in `rdbench_jax.destroy`, the features
            [M, D'] of the first M examples. A few thousand suffice, if they hold every class.
        share: the rare part of each class under a strong shortcut.
        num_classes: K.

    Returns:
        The guess. Traced, its `cuts` and `tails` are NaN if a label or a feature is bad.

    References:
        Ours. The experts are DiD's, https://arxiv.org/abs/2405.15240.

    Examples:
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> labels, rare = rng.integers(2, size=2000), rng.random(2000) < 0.05
        >>> features = np.stack([2 * labels, 6 * (labels ^ rare)], 1) + rng.normal(size=(2000, 2))
        >>> guess = guess_groups(features, labels)
        >>> bool(guess.is_strong), bool(guess.is_rare(features, labels)[rare].mean() > 0.95)
        (True, True)
    """
    features = as_features(features, "N")
    codes, num_classes = _read_labels(labels, len(features), num_classes)
    views = tuple(as_features(view, "M") for view in destroyed)
    if any(len(view) > len(features) for view in views):
        raise ValueError("destroyed has more rows than features. It holds the first examples.")
    require(0 < share < 0.5, f"share must lie between 0 and 0.5, got {share}.")
    for array in (features, *views):
        require(jnp.isfinite(array).all(), "features and destroyed must be finite.")
    return _guess(features, codes, views, share, num_classes)
