"""DisEnt (Lee et al.): LfF on two encoders, with the bias features swapped between examples.

The main head C_i and the bias head C_b each read both encoders' features, z_i and z_b:

    L = mean [W CE(C_i(z_i, sg z_b), y) + GCE(C_b(sg z_i, z_b), y)]

Later the same is added with z_b and the bias head's labels taken from other examples of the batch.
A linear head on two vectors is a sum of two linear maps, so swapping features swaps those terms.
From then on the learning rate also falls in steps.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax import losses
from rdbench_jax._core import ranges, search
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.lff import BiasLoss, gce_exponent
from rdbench_jax.methods.stage import (
    AUXILIARY,
    AUXILIARY_LINK,
    MAIN,
    MAIN_LINK,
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
from rdbench_jax.models.classifier import Outputs


class State(NamedTuple):
    tables: losses.DidState
    step: jax.Array


def _swap(key: jax.Array, tree: Any, task: Task) -> Any:
    """This device's rows of the arrays in `tree`, after one permutation of the global batch."""
    size = len(jax.tree.leaves(tree)[0])
    everyone = global_batch(tree, task)
    order = jax.random.permutation(key, len(jax.tree.leaves(everyone)[0])).reshape(-1, size)
    partners = order[0 if task.axis_name is None else jax.lax.axis_index(task.axis_name)]
    return jax.tree.map(lambda rows: rows[partners], everyone)


def disent_stage(config: ConfigDict, task: Task, bias_loss: BiasLoss | None = None) -> Stage:
    """DisEnt's stage. `bias_loss` takes the place of GCE."""
    first_swap = jnp.round(config.disent.swap_start * config.train.steps)

    def gce(logits: jax.Array, batch: Examples) -> jax.Array:
        return losses.generalized_cross_entropy(logits, batch.labels, gce_exponent(config, task))

    bias_loss = bias_loss or gce

    def init(train: Examples) -> State:
        return State(losses.did_init(train.labels), jnp.zeros((), jnp.int32))

    def loss(outputs: Mapping[str, Outputs], state: State, batch: Examples) -> Evaluation:
        main_of_zi, main_of_zb = outputs[MAIN].logits, outputs[MAIN_LINK].logits
        bias_of_zi, bias_of_zb = outputs[AUXILIARY_LINK].logits, outputs[AUXILIARY].logits

        (plain, weights), tables = losses.did_update(
            state.tables,
            main_of_zi + main_of_zb,
            bias_of_zi + bias_of_zb,
            batch.labels,
            batch.indices,
            decay=config.lff.decay,
            auxiliary_losses=bias_loss(bias_of_zi + bias_of_zb, batch),
            axis_name=task.axis_name,
        )

        main_of_zb, bias_of_zb, partners = _swap(
            batch.key, (main_of_zb, bias_of_zb, batch._replace(key=None)), task
        )
        swapped = weights * cross_entropy(main_of_zi + main_of_zb, batch.labels)
        swapped += bias_loss(bias_of_zi + bias_of_zb, partners)

        swap_weight = jnp.where(state.step >= first_swap, config.disent.swap_weight, 0)
        value = global_mean(plain + swap_weight * swapped, task)
        return Evaluation(value, State(tables, state.step + 1), {"weight": weights})

    def rate_factor(step: jax.Array) -> jax.Array:
        return config.disent.decay ** (jnp.maximum(step - first_swap, 0) // period)

    period, views = config.disent.decay_every, {MAIN: as_is, AUXILIARY: as_is}
    return Stage(init, loss, views, linked=True, rate_factor=rate_factor if period else None)


_SETTINGS = {
    "swap_start": Field(
        0.2,
        "The share of the steps after which swapping starts.",
        ranges.between(0, 1),
        search=search.Uniform(0.1, 0.5),
        traced=True,
    ),
    "swap_weight": Field(
        1.0,
        "The weight of the two swapped losses.",
        ranges.NOT_NEGATIVE,
        search=search.LogUniform(0.1, 10),
        traced=True,
    ),
    "decay_every": Field(
        10_000,
        "Once swapping has started, the learning rate falls after every so many steps; 0 is never.",
        ranges.between(0, 2**31 - 1),
        before=0,
    ),
    "decay": Field(
        0.5,
        "What each fall multiplies the rate by.",
        ranges.UP_TO_ONE,
        read_if=lambda config: config.disent.decay_every != 0,
    ),
}
METHODS = {
    "disent": Method(disent_stage, has_auxiliary=True, settings=_SETTINGS, builds_on=("lff",))
}
