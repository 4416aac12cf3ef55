"""All that a method, modifier, backbone or data set of your own needs.

It is for code outside the package, such as a config file that calls `register_method`, and
docs/extending.md walks through one of each. To add a method to a fork, see `methods/__init__.py`.
"""

from rdbench_jax._core import ranges, search
from rdbench_jax._core.arrays import divide_or_zero, example_keys, sum_by_group, total
from rdbench_jax._core.fields import Field
from rdbench_jax.data import register_dataset
from rdbench_jax.data.dataset import NO_ATTRIBUTES, Dataset, Source, Split, fingerprint
from rdbench_jax.data.splitting import balanced_subset, ranks_within
from rdbench_jax.errors import UserError
from rdbench_jax.methods import register_method, register_modifier
from rdbench_jax.methods.choice import Strengths, choosing
from rdbench_jax.methods.did import experts_views
from rdbench_jax.methods.disent import disent_stage
from rdbench_jax.methods.erm import erm_stage
from rdbench_jax.methods.group_dro import group_dro_stage
from rdbench_jax.methods.lff import BiasLoss, gce_exponent, lff_stage
from rdbench_jax.methods.mixup import mixing_stage
from rdbench_jax.methods.stage import (
    AUXILIARY,
    AUXILIARY_LINK,
    MAIN,
    MAIN_LINK,
    Erasure,
    Evaluation,
    Evidence,
    Examples,
    Guide,
    Head,
    HeadData,
    Method,
    Modifier,
    Refit,
    Stage,
    Task,
    View,
    as_is,
    cross_entropy,
    global_batch,
    global_mean,
    stateless,
    unscaled,
)
from rdbench_jax.models import register_backbone
from rdbench_jax.models.classifier import Backbone, Outputs

__all__ = [
    "AUXILIARY",
    "AUXILIARY_LINK",
    "MAIN",
    "MAIN_LINK",
    "NO_ATTRIBUTES",
    "Backbone",
    "BiasLoss",
    "Dataset",
    "Erasure",
    "Evaluation",
    "Evidence",
    "Examples",
    "Field",
    "Guide",
    "Head",
    "HeadData",
    "Method",
    "Modifier",
    "Outputs",
    "Refit",
    "Source",
    "Split",
    "Stage",
    "Strengths",
    "Task",
    "UserError",
    "View",
    "as_is",
    "balanced_subset",
    "choosing",
    "cross_entropy",
    "disent_stage",
    "divide_or_zero",
    "erm_stage",
    "example_keys",
    "experts_views",
    "fingerprint",
    "gce_exponent",
    "global_batch",
    "global_mean",
    "group_dro_stage",
    "lff_stage",
    "mixing_stage",
    "ranges",
    "ranks_within",
    "register_backbone",
    "register_dataset",
    "register_method",
    "register_modifier",
    "search",
    "stateless",
    "sum_by_group",
    "total",
    "unscaled",
]
