"""All that a method or data set of your own needs. docs/extending.md walks through one of each."""

from rdbench_jax._core import ranges
from rdbench_jax.data import register_dataset
from rdbench_jax.data.dataset import NO_ATTRIBUTES, Dataset, Source, Split, fingerprint
from rdbench_jax.errors import UserError
from rdbench_jax.methods import register_method
from rdbench_jax.methods.stage import (
    AUXILIARY,
    MAIN,
    Evaluation,
    Evidence,
    Examples,
    Guide,
    Head,
    Method,
    Stage,
    Task,
    as_is,
    cross_entropy,
    global_batch,
    global_mean,
    stateless,
)

__all__ = [
    "AUXILIARY",
    "MAIN",
    "NO_ATTRIBUTES",
    "Dataset",
    "Evaluation",
    "Evidence",
    "Examples",
    "Guide",
    "Head",
    "Method",
    "Source",
    "Split",
    "Stage",
    "Task",
    "UserError",
    "as_is",
    "cross_entropy",
    "fingerprint",
    "global_batch",
    "global_mean",
    "ranges",
    "register_dataset",
    "register_method",
    "stateless",
]
