"""Logit adjustment (Menon et al.) by groups, as in the supervised baseline of Tsirigotis et al.

The loss is CE(logits + strength * log P(y | a)), so the network needn't learn what the attribute
says of the class. It predicts from its logits alone.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.fields import Field
from rdbench_jax.errors import UserError
from rdbench_jax.methods.stage import (
    MAIN,
    Evaluation,
    Examples,
    Method,
    Stage,
    Task,
    cross_entropy,
    global_mean,
)
from rdbench_jax.models.classifier import Outputs


def build(config: ConfigDict, task: Task) -> Stage:
    if config.train.sampler != "uniform":
        raise UserError(
            "logit_adjust makes up for the groups' sizes in the training split, so train.sampler="
            f"{config.train.sampler} would correct them twice. Set --config.train.sampler=uniform."
        )

    def init(train: Examples) -> jax.Array:
        """log P(y | a), [A, K]. Each group counts one more, so that an empty one is finite."""
        counts = jnp.ones((task.num_attributes, task.num_classes), jnp.int32)
        counts = counts.at[train.attributes, train.labels].add(1)
        return jnp.log(counts / counts.sum(axis=1, keepdims=True))

    def loss(outputs: Mapping[str, Outputs], log_prior: jax.Array, batch: Examples) -> Evaluation:
        logits = outputs[MAIN].logits + config.logit_adjust.strength * log_prior[batch.attributes]
        return Evaluation(global_mean(cross_entropy(logits, batch.labels), task), log_prior, {})

    return Stage(init, loss, reads_attributes=True)


_SETTINGS = {
    "strength": Field(
        1.0,
        "What log P(class given attribute) is multiplied by. 0 is ERM.",
        ranges.NOT_NEGATIVE,
        search=search.Uniform(0.5, 2),
        traced=True,
    )
}
METHODS = {"logit_adjust": Method(build, settings=_SETTINGS, needs_attributes=True)}
