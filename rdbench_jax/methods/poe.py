"""A product of experts with DiD, `poe+did`: the main network learns what the bias doesn't explain.

L = mean CE(auxiliary) + mean CE(main + strength * sg log p_auxiliary). Seeing only T(x), the
auxiliary network estimates P(y | bias). Prediction uses the main network alone. This is in neither
paper.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax._core import ranges
from rdbench_jax._core.arrays import total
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
    cross_entropy,
    global_mean,
)
from rdbench_jax.models.classifier import Outputs


def build(config: ConfigDict, task: Task) -> Stage:
    def init(train: Examples) -> jax.Array:
        """How often each class has been drawn, plus one."""
        return jnp.ones(task.num_classes)

    def loss(outputs: Mapping[str, Outputs], drawn: jax.Array, batch: Examples) -> Evaluation:
        drawn += total(jnp.bincount(batch.labels, length=task.num_classes), task.axis_name)
        expert = jax.lax.stop_gradient(jax.nn.log_softmax(outputs[AUXILIARY].logits))
        if config.poe.keep_class_prior:
            expert -= jnp.log(drawn / drawn.sum())
        biased = cross_entropy(outputs[AUXILIARY].logits, batch.labels)
        product = cross_entropy(outputs[MAIN].logits + config.poe.strength * expert, batch.labels)
        return Evaluation(global_mean(biased + product, task), drawn, {"expert_loss": biased})

    return Stage(init, loss, views={MAIN: as_is, AUXILIARY: as_is})


_SETTINGS = {
    "strength": Field(1.0, "The weight of the expert. With 0 it is ERM.", ranges.NOT_NEGATIVE),
    "keep_class_prior": Field(False, "Leaves the classes' shares for the main network to learn."),
}
METHODS = {"poe": Method(build, has_auxiliary=True, needs_did=True, settings=_SETTINGS)}
