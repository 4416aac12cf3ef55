"""Gives a generated data set its bias, by dealing attribute values out in exact quotas."""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax._core.fields import Field
from rdbench_jax._platform.compilation import quick_jit
from rdbench_jax.errors import UserError, unknown

_biased_joint = quick_jit(metrics.biased_joint, ("num_classes", "num_attributes", "num_biased"))


def bias_settings(bias: str, num_attributes: int) -> dict[str, Any]:
    """The fields of `config.data` that `designed_bias` reads, for one of RDBench's biases."""
    if bias not in metrics.RDBENCH_BIASES:
        raise unknown("bias", bias, metrics.RDBENCH_BIASES)
    num_biased, correlation = metrics.RDBENCH_BIASES[bias]
    num_biased = num_attributes if num_biased is None else num_biased
    return {
        "num_biased": Field(num_biased, "How many attribute values are biased."),
        "correlation": Field(
            correlation,
            "The share of a biased value's examples that are in its class.",
            read_if=lambda config: config.data.num_biased != 0,
        ),
    }


def designed_bias(
    config: ConfigDict, num_classes: int, num_attributes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The config's joint distribution [K, A], and the class that each value points to or -1."""
    num_biased, correlation = config.data.num_biased, config.data.correlation
    design = num_classes, num_attributes, num_biased, correlation
    try:
        if np.isnan(joint := _biased_joint(*design)).any():
            metrics.biased_joint(*design)  # Without `jit`, it says what is wrong.
    except ValueError as error:
        raise UserError(
            f"Cannot build this bias from data.num_biased and data.correlation: {error}"
        ) from error
    if num_biased and correlation < 1 / num_classes:
        raise UserError(
            f"Impossible bias: with data.correlation={correlation} a biased value would avoid its "
            f"class instead of pointing to it. Use a correlation from {1 / num_classes:.3g} to 1."
        )
    values = np.arange(num_attributes)
    return np.asarray(joint, np.float64), np.where(values < num_biased, values % num_classes, -1)


def assign_attributes(
    labels: np.ndarray, joint: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Deals each class's examples out by P(s | y), rounding by largest remainder."""
    attributes = np.empty(len(labels), np.int32)
    for label, row in enumerate(joint):
        members = rng.permutation(np.flatnonzero(labels == label))
        # Rounded, so that float32 noise in the joint doesn't break ties the same way every time.
        ideal = np.round(len(members) * row / row.sum(), 3)
        quota = np.floor(ideal).astype(int)
        neediest = np.lexsort((rng.random(len(row)), quota - ideal))
        quota[neediest[: len(members) - quota.sum()]] += 1
        attributes[members] = np.repeat(np.arange(len(row)), quota)
    return attributes
