"""Invariant risk minimisation (Arjovsky et al.), with the attribute's values as environments.

A value's penalty estimates the square of d CE(w * logits) / dw at w = 1 without bias, as the
product of that slope on two halves of its examples. Values count equally, in it and in the loss.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.arrays import divide_or_zero, sum_by_group
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.stage import (
    MAIN,
    Evaluation,
    Examples,
    Method,
    Stage,
    Task,
    cross_entropy,
    global_batch,
)
from rdbench_jax.models.classifier import Outputs


def _means(numbers: jax.Array, groups: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """Each group's mean, or 0, and whether it has any examples."""
    sizes = jnp.bincount(groups, length=count)
    return divide_or_zero(sum_by_group(numbers, groups, count), sizes), sizes > 0


def build(config: ConfigDict, task: Task) -> Stage:
    settings, num_values = config.irm, task.num_attributes
    start = round(settings.start * config.train.steps)

    def init(train: Examples) -> jax.Array:
        return jnp.zeros((), jnp.int32)

    def loss(outputs: Mapping[str, Outputs], step: jax.Array, batch: Examples) -> Evaluation:
        logits = outputs[MAIN].logits
        losses, slopes = jax.jvp(lambda w: cross_entropy(w * logits, batch.labels), (1.0,), (1.0,))
        losses, slopes, values = global_batch((losses, slopes, batch.attributes), task)
        risks, occurs = _means(losses, values, num_values)

        # A value's examples go to the two halves in turn.
        half = jnp.tril(values[:, None] == values).sum(axis=1) % 2
        slopes, has_half = _means(slopes, half * num_values + values, 2 * num_values)
        products = slopes[:num_values] * slopes[num_values:]
        penalty = divide_or_zero(products.sum(), has_half.reshape(2, -1).all(axis=0).sum())
        weight = jnp.where(step < start, 1.0, settings.weight)
        return Evaluation(risks.sum() / occurs.sum() + weight * penalty, step + 1, {"irm": penalty})

    def rate_factor(step: jax.Array) -> jax.Array:
        """As if the whole loss were divided by the weight, without which SGD diverges."""
        return jnp.where(step < start, 1.0, 1 / max(settings.weight, 1))

    is_sgd = config.optimizer.name == "sgd"  # Adam's steps don't grow with the loss.
    return Stage(init, loss, reads_attributes=True, rate_factor=rate_factor if is_sgd else None)


_SETTINGS = {
    "weight": Field(
        100.0,
        "The penalty's weight from irm.start on. Until then it is 1.",
        ranges.NOT_NEGATIVE,
        search=search.LogUniform(0.1, 1000),
    ),
    "start": Field(
        0.1,
        "The share of train.steps after which the penalty has irm.weight.",
        ranges.BELOW_ONE,
        search=search.Uniform(0, 0.5),
    ),
}
METHODS = {"irm": Method(build, settings=_SETTINGS, needs_attributes=True)}
