"""The modifier `+bfr`: adds BiasFlow's regulariser on the main network's features."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax import losses, metrics
from rdbench_jax.methods.stage import MAIN, Evaluation, Examples, Stage, Task
from rdbench_jax.models import Outputs


class State(NamedTuple):
    base: Any
    train_counts: jax.Array  # pairs classes with values, which a balanced batch cannot
    history: metrics.GroupCentroids | None


def modify(stage: Stage, config: ConfigDict, task: Task) -> Stage:
    settings = config.bfr
    shape = (task.num_classes, task.num_attributes)
    sizes = {"num_classes": task.num_classes, "num_attributes": task.num_attributes}

    def for_base(examples: Examples) -> Examples:
        return examples if stage.reads_attributes else examples._replace(attributes=None)

    def init(train: Examples) -> State:
        assert train.attributes is not None
        history = None
        if settings.running_decay:
            means = jnp.zeros((*shape, task.num_features))
            history = metrics.GroupCentroids(means, jnp.zeros(shape), jnp.zeros(shape))
        counts = metrics.group_counts(train.labels, train.attributes, **sizes)
        return State(stage.init(for_base(train)), counts, history)

    def loss(outputs: Mapping[str, Outputs], state: State, batch: Examples) -> Evaluation:
        assert batch.attributes is not None
        base = stage.loss(outputs, state.base, for_base(batch))
        centroids = metrics.group_centroids(
            outputs[MAIN].features,
            batch.labels,
            batch.attributes,
            **sizes,
            axis_name=task.axis_name,
        )
        in_batch = jnp.any(centroids.counts > 0, axis=1)
        history = None
        if state.history is not None:
            centroids = losses.running_centroids(state.history, centroids, settings.running_decay)
            history = centroids
        penalty = losses.bfr_loss_from_centroids(
            centroids,
            normalize=settings.normalize,
            pull_weight=settings.weight,
            alignment_weight=settings.alignment_weight,
            separation_weight=settings.separation_weight,
            pairing_counts=state.train_counts,
        )
        pulled = in_batch & (jnp.sum(centroids.counts > 0, axis=1) >= 2)
        return Evaluation(
            base.loss + penalty,
            state._replace(base=base.state, history=history),
            {**base.diagnostics, "bfr": penalty, "bfr_active": pulled.mean()},
        )

    return dataclasses.replace(stage, init=init, loss=loss, reads_attributes=True)
