"""Learning from Failure (Nam et al.): weight each example by how hard a biased network finds it.

L = mean GCE(auxiliary) + mean W * CE(main), with W = b / (b + d). b and d are moving averages of
the two networks' cross-entropies, each divided by its class's maximum over the training set.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax import losses
from rdbench_jax._arrays import divide_or_zero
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
    global_batch,
    global_mean,
)
from rdbench_jax.models import Outputs

_UNVISITED = -1.0  # below every cross-entropy

# What the auxiliary network minimises: (its logits, the batch) -> [N].
BiasLoss = Callable[[jax.Array, Examples], jax.Array]


class State(NamedTuple):
    table: jax.Array  # [training examples, 2]: the auxiliary and the main network's moving loss
    labels: jax.Array  # [training examples]


def init(train: Examples) -> State:
    return State(jnp.full((len(train.labels), 2), _UNVISITED), train.labels)


def gce(config: ConfigDict) -> BiasLoss:
    return lambda logits, batch: losses.generalized_cross_entropy(
        logits, batch.labels, config.lff.q
    )


def _update_table(table: jax.Array, rows: jax.Array, current: jax.Array, decay: float) -> jax.Array:
    previous = table[rows]
    updated = jnp.where(previous == _UNVISITED, current, decay * previous + (1 - decay) * current)
    # A batch may hold an example twice. Which write of a `set` wins is undefined, so take the max.
    return table.at[rows].set(_UNVISITED).at[rows].max(updated)


def weigh(
    state: State, batch: Examples, biased: jax.Array, debiased: jax.Array, decay: float, task: Task
) -> tuple[jax.Array, State]:
    """W and the next state, from the two networks' current cross-entropies."""
    current = jax.lax.stop_gradient(jnp.stack([biased, debiased], axis=1))
    rows, current = global_batch((batch.indices, current), task)
    table = _update_table(state.table, rows, current, decay)
    class_maxima = jax.ops.segment_max(table, state.labels, task.num_classes)
    b, d = divide_or_zero(table[batch.indices], class_maxima[batch.labels]).T
    return losses.relative_difficulty(b, d), state._replace(table=table)


def stage(config: ConfigDict, task: Task, bias_loss: BiasLoss) -> Stage:
    def loss(outputs: Mapping[str, Outputs], state: State, batch: Examples) -> Evaluation:
        debiased = cross_entropy(outputs[MAIN].logits, batch.labels)
        biased = cross_entropy(outputs[AUXILIARY].logits, batch.labels)
        weights, state = weigh(state, batch, biased, debiased, config.lff.decay, task)
        value = bias_loss(outputs[AUXILIARY].logits, batch) + weights * debiased
        return Evaluation(global_mean(value, task), state, {"weight": weights})

    return Stage(init, loss, views={MAIN: as_is, AUXILIARY: as_is})


def build(config: ConfigDict, task: Task) -> Stage:
    return stage(config, task, gce(config))


METHOD = Method(build, has_auxiliary=True)
