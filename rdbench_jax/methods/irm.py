"""Invariant risk minimisation (Arjovsky et al.), with the attribute's values as environments.

A value's penalty estimates the square of d CE(w * logits) / dw at w = 1 without bias, as the
product of that slope on two halves of its examples. Values count equally, in it and in the loss.
"""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.arrays import divide_or_zero, sum_by_group
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.choice import Strengths, choosing
from rdbench_jax.methods.stage import (
    MAIN,
    Evaluation,
    Examples,
    Method,
    Stage,
    Task,
    as_is,
    cross_entropy,
    global_batch,
)
from rdbench_jax.models.classifier import Outputs


def _means(numbers: jax.Array, groups: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """Each group's mean, or 0, and whether it has any examples."""
    sizes = jnp.bincount(groups, length=count)
    return divide_or_zero(sum_by_group(numbers, groups, count), sizes), sizes > 0


def _risk_and_penalty(
    logits: jax.Array, batch: Examples, task: Task
) -> tuple[jax.Array, jax.Array]:
    num_values = task.num_attributes
    losses, slopes = jax.jvp(lambda w: cross_entropy(w * logits, batch.labels), (1.0,), (1.0,))
    losses, slopes, values = global_batch((losses, slopes, batch.attributes), task)
    risks, occurs = _means(losses, values, num_values)

    # A value's examples go to the two halves in turn.
    half = jnp.tril(values[:, None] == values).sum(axis=1) % 2
    slopes, has_half = _means(slopes, half * num_values + values, 2 * num_values)
    products = slopes[:num_values] * slopes[num_values:]
    penalty = divide_or_zero(products.sum(), has_half.reshape(2, -1).all(axis=0).sum())
    return risks.sum() / occurs.sum(), penalty


def _penalized(config: ConfigDict, task: Task, weights: Strengths) -> Stage:
    start = jnp.round(config.irm.start * config.train.steps)

    def init(train: Examples) -> jax.Array:
        return jnp.zeros((), jnp.int32)

    def loss(outputs: Mapping[str, Outputs], step: jax.Array, batch: Examples) -> Evaluation:
        total = jnp.zeros(())
        for name, full_weight in weights.items():
            risk, penalty = _risk_and_penalty(outputs[name].logits, batch, task)
            weight = jnp.where(step < start, jnp.minimum(full_weight(batch), 1), full_weight(batch))
            # SGD would diverge without this division. Adam's steps don't grow with the loss.
            scale = jnp.maximum(weight, 1) if config.optimizer.name == "sgd" else 1
            total += (risk + weight * penalty) / scale
        return Evaluation(total, step + 1, {"irm": penalty} if MAIN in weights else {})

    return Stage(init, loss, dict.fromkeys(weights, as_is), reads_attributes=True)


def build(config: ConfigDict, task: Task) -> Stage:
    penalized = functools.partial(_penalized, config, task)
    if config.irm.choose_weight:
        return choosing(config, penalized, config.irm.candidates)
    return penalized({MAIN: lambda batch: config.irm.weight})


_SETTINGS = {
    "weight": Field(
        100.0,
        "The penalty's weight from irm.start on. A flag for it switches irm.choose_weight off.",
        ranges.NOT_NEGATIVE,
        read_if=lambda config: not config.irm.choose_weight,
        search=search.LogUniform(0.1, 1000),
        traced=True,
        displaces={"irm.choose_weight": False},
    ),
    "choose_weight": Field(
        True, "Chooses the weight on validation data, in a first stage.", before=False
    ),
    "candidates": Field(
        (0.0, 1.0, 10.0, 100.0),
        "The weights to choose from. Each trains a network of its own.",
        ranges.CANDIDATES,
        read_if=lambda config: config.irm.choose_weight,
    ),
    "start": Field(
        0.1,
        "The share of train.steps for which the penalty's weight is at most 1.",
        ranges.BELOW_ONE,
        search=search.Uniform(0, 0.5),
        traced=True,
    ),
}
METHODS = {"irm": Method(build, settings=_SETTINGS, needs_attributes=True)}
