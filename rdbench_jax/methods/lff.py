"""Learning from Failure (Nam et al.): weight each example by how hard a biased network finds it.

L = mean GCE(auxiliary) + mean W * CE(main), with W = b / (b + d). b and d are moving averages of
the two networks' cross-entropies, each divided by its class's maximum over the training set.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
from ml_collections import ConfigDict

from rdbench_jax import losses
from rdbench_jax._core import ranges, search
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.stage import (
    AUXILIARY,
    MAIN,
    Evaluation,
    Examples,
    Method,
    Stage,
    Task,
    as_is,
    global_mean,
)
from rdbench_jax.models.classifier import Outputs

# What the auxiliary network minimises: (its logits, the batch) -> [N].
BiasLoss = Callable[[jax.Array, Examples], jax.Array]


def gce_exponent(config: ConfigDict, task: Task) -> Any:
    """GCE's q, where 0 stands for the one that suits the number of classes."""
    q = config.lff.q
    return q + (q == 0) * 0.7 * losses.easy_emphasis(task.num_classes)


def lff_stage(config: ConfigDict, task: Task, bias_loss: BiasLoss | None = None) -> Stage:
    """LfF's stage (https://arxiv.org/abs/2007.02561). `bias_loss` takes the place of GCE."""

    def loss(outputs: Mapping[str, Outputs], state: losses.DidState, batch: Examples) -> Evaluation:
        terms, state = losses.did_update(
            state,
            outputs[MAIN].logits,
            outputs[AUXILIARY].logits,
            batch.labels,
            batch.indices,
            q=gce_exponent(config, task),
            decay=config.lff.decay,
            auxiliary_losses=bias_loss(outputs[AUXILIARY].logits, batch) if bias_loss else None,
            axis_name=task.axis_name,
        )
        return Evaluation(global_mean(terms.losses, task), state, {"weight": terms.weights})

    return Stage(lambda train: losses.did_init(train.labels), loss, {MAIN: as_is, AUXILIARY: as_is})


_SETTINGS = {
    "q": Field(
        0.0,
        "GCE's exponent: how much it favours easy examples. 0 is 0.7 (classes - 1) / 9, up to 0.7.",
        ranges.between(0, 1),
        search=search.Uniform(0.05, 0.95),
        traced=True,
    ),
    "decay": Field(0.7, "The old loss's share in an example's moving average.", ranges.BELOW_ONE),
}
METHODS = {"lff": Method(lff_stage, has_auxiliary=True, settings=_SETTINGS)}
