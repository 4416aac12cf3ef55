"""RDBench's joint distributions of class and attribute. Reconstructed from the paper."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import divide_or_zero, nan_unless
from rdbench_jax._core.checks import as_float, is_concrete, require

_ROUNDING = 1e-6


class BiasDesign(NamedTuple):
    num_biased: int | None  # None stands for every value
    correlation: float


RDBENCH_BIASES: Mapping[str, BiasDesign] = MappingProxyType(
    {
        "lmlp": BiasDesign(None, 0.5),
        "hmlp": BiasDesign(1, 0.98),
        "hmhp": BiasDesign(None, 0.98),
        "unbiased": BiasDesign(0, 0.0),
    }
)


def _marginal(name: str, shares: ArrayLike | None, size: int) -> jax.Array:
    if shares is None:
        return jnp.full(size, 1 / size)
    marginal = as_float(name, shares, [size])
    valid = require(
        jnp.all(marginal >= 0) & (jnp.abs(marginal.sum() - 1) < 10 * _ROUNDING),
        f"{name} must be non-negative and sum to 1.",
    )
    return nan_unless(valid, marginal)


def biased_joint(
    num_classes: int,
    num_attributes: int,
    num_biased: int,
    correlation: ArrayLike,
    *,
    class_marginal: ArrayLike | None = None,
    attribute_marginal: ArrayLike | None = None,
) -> jax.Array:
    """Builds a joint distribution of class and attribute with a chosen bias.

    Biased value a puts the share `correlation` on class a mod K, and the rest equally on the other
    classes. The other values divide what is left of each class in proportion to their marginals.

    Args:
        num_classes: K, at least 2.
        num_attributes: A.
        num_biased: how many values are biased, counting from the first.
        correlation: in [0, 1], the share of a biased value's examples that are in its class.
        class_marginal: [K], P(y). Uniform by default.
        attribute_marginal: [A], P(s). Uniform by default.

    Returns:
        [K, A], the probabilities P(y, s).

    Raises:
        ValueError: naming the bound, if no such distribution exists. Traced, the result is NaN.

    References:
        RDBench, https://arxiv.org/abs/2405.15240. The definition is our reconstruction.

    Examples:
        >>> (100 * biased_joint(2, 2, 1, 0.9)).round().tolist()
        [[45.0, 5.0], [5.0, 45.0]]
    """
    if num_classes < 2:
        raise ValueError(f"A bias needs at least 2 classes, got {num_classes}.")
    if num_attributes < 1 or not 0 <= num_biased <= num_attributes:
        raise ValueError(
            f"num_biased must lie between 0 and the {num_attributes} attribute values, "
            f"got {num_biased}."
        )
    share = jnp.asarray(correlation, float)
    valid = require(
        (share >= 0) & (share <= 1), f"correlation must lie in [0, 1], got {correlation}."
    )
    p_class = _marginal("class_marginal", class_marginal, num_classes)
    p_value = _marginal("attribute_marginal", attribute_marginal, num_attributes)

    values = jnp.arange(num_attributes)
    is_biased = values < num_biased
    own_class = jnp.arange(num_classes)[:, None] == values % num_classes
    biased = is_biased * p_value * jnp.where(own_class, share, (1 - share) / (num_classes - 1))
    left = p_class - biased.sum(axis=1)
    if is_concrete(left) and left.min() < -_ROUNDING:
        y = int(left.argmin())
        raise ValueError(
            f"Impossible bias: the biased values need {biased[y].sum():.4g} of all examples in "
            f"class {y}, which breaks the bound sum_a P(y | a) P(a) <= P(y) = {p_class[y]:.4g}. "
            "Change the correlation, the number of biased values or the marginals."
        )
    neutral = jnp.where(is_biased, 0, p_value)
    joint = biased + jnp.maximum(left, 0)[:, None] * divide_or_zero(neutral, neutral.sum())
    return nan_unless(valid & (left.min() >= -_ROUNDING), joint)


def rdbench_joint(name: str, num_classes: int = 10, num_attributes: int = 10) -> jax.Array:
    """Builds one of RDBench's joint distributions of class and attribute.

    `RDBENCH_BIASES` holds each one's arguments to `biased_joint`.

    Args:
        name: "lmlp" (low magnitude, low prevalence), "hmlp" (high magnitude, low prevalence),
            "hmhp" (both high) or "unbiased".
        num_classes: K.
        num_attributes: A.

    Returns:
        [K, A], the probabilities P(y, s).

    References:
        RDBench, https://arxiv.org/abs/2405.15240. The definition is our reconstruction.

    Examples:
        >>> round(float(rdbench_joint("hmlp")[0, 0]), 3)
        0.098
    """
    if name not in RDBENCH_BIASES:
        raise ValueError(f"Unknown bias {name!r}. Choose from {', '.join(RDBENCH_BIASES)}.")
    num_biased, correlation = RDBENCH_BIASES[name]
    num_biased = num_attributes if num_biased is None else num_biased
    return biased_joint(num_classes, num_attributes, num_biased, correlation)
