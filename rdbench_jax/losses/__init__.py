"""Pure losses for any optax loop: BFR, DiD and GroupDRO.

The letters in shapes, the keywords `num_classes`, `num_attributes`, `where` and `axis_name`, and
the treatment of bad values are those of `rdbench_jax.metrics`. A loss that is given for each
example is 0 for a masked one. With `axis_name` a scalar loss is that of the global batch on every
device; under `pmap`, `jax.lax.pmean` of its gradients is then the single-device gradient.
"""

from rdbench_jax.losses.beyond_centroids import covariance_gap, kernel_gap, within_class_share
from rdbench_jax.losses.bfr import bfr_loss, bfr_loss_from_centroids, running_centroids
from rdbench_jax.losses.did import (
    DidState,
    DidTerms,
    did_init,
    did_loss,
    did_update,
    easy_emphasis,
    generalized_cross_entropy,
    relative_difficulty,
)
from rdbench_jax.losses.group_dro import group_dro_loss

__all__ = [
    "DidState",
    "DidTerms",
    "bfr_loss",
    "bfr_loss_from_centroids",
    "covariance_gap",
    "did_init",
    "did_loss",
    "did_update",
    "easy_emphasis",
    "generalized_cross_entropy",
    "group_dro_loss",
    "kernel_gap",
    "relative_difficulty",
    "running_centroids",
    "within_class_share",
]
