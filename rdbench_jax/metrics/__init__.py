"""Pure metrics: how biased data is, how well a model does by group, and the geometry of features.

Each example has a class y and a value of the attribute s, which a model might use as a shortcut. A
group is the examples with one class and one value. K is the number of classes, A of attribute
values, N of examples and D of features. Functions of examples share these keywords:

- `num_classes`, `num_attributes`: K and A. They are needed under `jit`, `vmap` and `pmap`, and
  inferred outside them.
- `where`: a boolean mask [N], true for the examples that count. The others are masked, and may hold
  anything, NaN included.
- `axis_name`: reduce over all devices of this `pmap`, `shard_map` or `vmap` axis.

Arrays may come from NumPy, JAX or pandas, and are matched by position. Outside `jit`, labels,
attributes and predictions may be words, which are numbered in sorted order. Attributes may also be
intervals, integers such as -1 and 1, or several columns of a data frame. Results remember these
names, print with them, and are combined by name or not at all.

Bad values raise `ValueError` when they are concrete, and give NaN when they are traced. A figure
that the data doesn't define is NaN. A wrong shape or type always raises `ValueError`, even after
`chex.disable_asserts()`.
"""

from rdbench_jax.metrics.accuracy import (
    GroupAccuracy,
    accuracy_by_membership,
    group_accuracy,
    worst_group_accuracy,
)
from rdbench_jax.metrics.bias import (
    ALIGNED,
    CONFLICTING,
    NEUTRAL,
    bias_magnitude,
    bias_prevalence,
    bias_targets,
    group_counts,
    group_kinds,
)
from rdbench_jax.metrics.bias_summary import DataBias, data_bias
from rdbench_jax.metrics.centroids import GroupCentroids, group_centroids, merge_centroids
from rdbench_jax.metrics.differences import holm_correction, paired_difference
from rdbench_jax.metrics.distributions import RDBENCH_BIASES, biased_joint, rdbench_joint
from rdbench_jax.metrics.erasure import erase, erasure_basis
from rdbench_jax.metrics.geometry import ibmi, ibmi_from_centroids, w_ibmi, w_ibmi_from_centroids
from rdbench_jax.metrics.guessing import GroupGuess, guess_groups
from rdbench_jax.metrics.intervals import Difference, Estimate, wilson_interval
from rdbench_jax.metrics.noise import corrected_w_ibmi_from_centroids
from rdbench_jax.metrics.probabilities import (
    auroc,
    auroc_by_attribute,
    calibration_error,
    group_calibration_error,
)
from rdbench_jax.metrics.projection import (
    ProjectionEffect,
    attribute_directions,
    projection_effect,
    projection_sensitivity,
)
from rdbench_jax.metrics.streaming import stream_centroids

__all__ = [
    "ALIGNED",
    "CONFLICTING",
    "NEUTRAL",
    "RDBENCH_BIASES",
    "DataBias",
    "Difference",
    "Estimate",
    "GroupAccuracy",
    "GroupCentroids",
    "GroupGuess",
    "ProjectionEffect",
    "accuracy_by_membership",
    "attribute_directions",
    "auroc",
    "auroc_by_attribute",
    "bias_magnitude",
    "bias_prevalence",
    "bias_targets",
    "biased_joint",
    "calibration_error",
    "corrected_w_ibmi_from_centroids",
    "data_bias",
    "erase",
    "erasure_basis",
    "group_accuracy",
    "group_calibration_error",
    "group_centroids",
    "group_counts",
    "group_kinds",
    "guess_groups",
    "holm_correction",
    "ibmi",
    "ibmi_from_centroids",
    "merge_centroids",
    "paired_difference",
    "projection_effect",
    "projection_sensitivity",
    "rdbench_joint",
    "stream_centroids",
    "w_ibmi",
    "w_ibmi_from_centroids",
    "wilson_interval",
    "worst_group_accuracy",
]
