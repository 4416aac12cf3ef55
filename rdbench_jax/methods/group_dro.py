"""GroupDRO (Sagawa et al.): minimise the loss of the groups that currently do worst."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax import losses
from rdbench_jax._core import ranges, search
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.stage import MAIN, Evaluation, Examples, Method, Stage, Task, cross_entropy
from rdbench_jax.models.classifier import Outputs


class State(NamedTuple):
    weights: jax.Array  # q, [K * A]
    adjustments: jax.Array  # C / sqrt(n_g)


def group_dro_stage(config: ConfigDict, task: Task) -> Stage:
    """GroupDRO's stage, which reads the `group_dro` section (https://arxiv.org/abs/1911.08731)."""

    def groups(examples: Examples) -> jax.Array:
        assert examples.attributes is not None
        return examples.labels * task.num_attributes + examples.attributes

    def init(train: Examples) -> State:
        sizes = jnp.bincount(groups(train), length=task.num_classes * task.num_attributes)
        occurs = sizes > 0
        return State(
            weights=occurs / occurs.sum(),
            adjustments=config.group_dro.adjustment / jnp.sqrt(jnp.maximum(sizes, 1)),
        )

    def loss(outputs: Mapping[str, Outputs], state: State, batch: Examples) -> Evaluation:
        value, weights = losses.group_dro_loss(
            cross_entropy(outputs[MAIN].logits, batch.labels),
            groups(batch),
            state.weights,
            config.group_dro.step_size,
            adjustments=state.adjustments,
            axis_name=task.axis_name,
        )
        diagnostics = {"largest_group_weight": weights.max()}
        return Evaluation(value, state._replace(weights=weights), diagnostics)

    return Stage(init, loss, reads_attributes=True)


_SETTINGS = {
    "step_size": Field(
        0.01,
        "How fast a group's weight follows its loss.",
        ranges.NOT_NEGATIVE,
        search=search.LogUniform(0.001, 0.1),
        traced=True,
    ),
    "adjustment": Field(
        0.0,
        "C, where C / sqrt(its size) is added to a group's loss.",
        ranges.NOT_NEGATIVE,
        search=search.Uniform(0, 5),
    ),
}
METHODS = {
    "group_dro": Method(
        group_dro_stage, sampler="group_balanced", settings=_SETTINGS, needs_attributes=True
    )
}
