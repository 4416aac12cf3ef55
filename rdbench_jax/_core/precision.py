"""Features on the host whose variation float32 would round away, because they lie far from 0."""

from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from rdbench_jax._core.checks import as_float, as_mask, as_numbers, is_concrete, is_frame

ULPS = 8  # the rounding that sums and merges leave in a centroid

_FAR = 100  # times a column's range
_MOST_ROUNDING = 0.01  # of the widest range


def _extent(features: Any, where: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """Each column's middle and range [D]. Both are 0 if it is constant, or in float32 already."""
    zeros = np.zeros(features.shape[1])
    if not (isinstance(features, np.ndarray) and len(features)) or np.can_cast(
        features.dtype, np.float32
    ):
        return zeros, zeros
    mask = True if where is None else as_mask(where, len(features))
    used = np.asarray(mask)[..., None] if is_concrete(mask) else True
    low, high = (
        end.reduce(features, 0, np.float64, where=used, initial=np.nan)
        for end in (np.fmin, np.fmax)
    )
    with np.errstate(invalid="ignore", over="ignore"):
        middle, width = (low + high) / 2, high - low
        varies = width > ULPS * np.finfo(np.float64).eps * np.abs(middle)
    return np.where(varies, middle, 0), np.where(varies, width, 0)


def near_origin(features: Any, where: ArrayLike | None) -> Any:
    """Moves far columns to 0, for a figure that doesn't depend on the origin."""
    array = as_numbers("features", features, ["N", "D"], where)
    middle, width = _extent(array, where)
    if not (far := np.abs(middle) / _FAR > width).any():
        return features
    return (features if is_frame(features) else array) - far * middle


def check_fits_float32(features: Any, where: ArrayLike | None) -> None:
    middle, width = _extent(features, where)
    lost = np.minimum(ULPS * np.finfo(np.float32).eps * np.abs(middle), width)
    if lost.max(initial=0) > _MOST_ROUNDING * width.max(initial=0):
        column = lost.argmax()
        raise ValueError(
            f"Feature {column} varies by {width[column]:.3g} around {middle[column]:.3g}, which "
            "float32 can't resolve. Subtract the features' mean first, and the same one from every "
            "batch and split."
        )


def as_features(features: Any, length: int | str, where: ArrayLike | None = None) -> jax.Array:
    """`as_float` for [length, D], which refuses what would be lost on the way to the device."""
    array = as_numbers("features", features, [length, "D"], where)
    if jax.dtypes.canonicalize_dtype(np.float64) == np.float32:
        check_fits_float32(array, where)
    return as_float("features", array, [length, "D"])
