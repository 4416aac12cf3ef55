"""The modifier `+bfr`: adds BiasFlow's regulariser on the main network's features."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax import losses, metrics
from rdbench_jax._core import ranges, search
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.stage import MAIN, Evaluation, Examples, Modifier, Stage, Task
from rdbench_jax.models.classifier import Outputs


class State(NamedTuple):
    base: Any
    train_counts: jax.Array  # pairs classes with values, which a balanced batch cannot
    history: metrics.GroupCentroids | None


def modify(stage: Stage, config: ConfigDict, task: Task) -> Stage:
    """Several attributes get a term each."""
    attribute_shape = task.attribute_shape or (task.num_attributes,)
    for axis, num_values in enumerate(attribute_shape):
        stride = math.prod(attribute_shape[axis + 1 :])
        stage = _add_term(stage, config.bfr, task, num_values, stride)
    return stage


def _add_term(
    stage: Stage, settings: ConfigDict, task: Task, num_values: int, stride: int
) -> Stage:
    shape = (task.num_classes, num_values)
    sizes: dict[str, Any] = {"num_classes": task.num_classes, "num_attributes": num_values}
    extra_terms = (
        (settings.covariance_weight, losses.covariance_gap),
        (settings.kernel_weight, losses.kernel_gap),
    )

    def values(examples: Examples) -> jax.Array:
        assert examples.attributes is not None
        return examples.attributes // stride % num_values

    def for_base(examples: Examples) -> Examples:
        return examples if stage.reads_attributes else examples._replace(attributes=None)

    def init(train: Examples) -> State:
        history = None
        if settings.running_decay:
            means = jnp.zeros((*shape, task.num_features))
            history = metrics.GroupCentroids(means, jnp.zeros(shape), jnp.zeros(shape))
        counts = metrics.group_counts(train.labels, values(train), **sizes)
        return State(stage.init(for_base(train)), counts, history)

    def loss(outputs: Mapping[str, Outputs], state: State, batch: Examples) -> Evaluation:
        base = stage.loss(outputs, state.base, for_base(batch))
        grouped = (outputs[MAIN].features, batch.labels, values(batch))
        centroids = metrics.group_centroids(*grouped, **sizes, axis_name=task.axis_name)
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
            corrected=settings.corrected,
        )
        for weight, term in extra_terms:
            if weight:
                penalty += weight * term(*grouped, **sizes, axis_name=task.axis_name)
        if settings.collapse_weight:
            penalty += settings.collapse_weight * losses.within_class_share(
                *grouped[:2], num_classes=task.num_classes, axis_name=task.axis_name
            )
        pulled = in_batch & (jnp.sum(centroids.counts > 0, axis=1) >= 2)
        return Evaluation(
            base.loss + penalty,
            state._replace(base=base.state, history=history),
            {
                **base.diagnostics,
                "bfr": penalty + base.diagnostics.get("bfr", 0),
                "bfr_active": jnp.minimum(pulled.mean(), base.diagnostics.get("bfr_active", 1)),
            },
        )

    def batch_view(inputs: jax.Array, batch: Examples) -> tuple[jax.Array, Any]:
        return stage.batch_view(inputs, for_base(batch))

    return dataclasses.replace(
        stage, init=init, loss=loss, batch_view=batch_view, reads_attributes=True
    )


def _weight(default: float, term: str, tried: search.Search | None = None) -> Field:
    return Field(default, f"The weight of the term that {term}.", ranges.NOT_NEGATIVE, search=tried)


_SETTINGS = {
    "weight": _weight(1.0, "pulls each class's centroids together, BFR itself", search.Around(10)),
    "normalize": Field(False, "Divides that term by the features' total variance."),
    "corrected": Field(False, "Takes the centroids' sampling noise out of that term."),
    "running_decay": Field(
        0.0, "Above 0, centroids are running means with this decay.", ranges.BELOW_ONE
    ),
    "alignment_weight": _weight(0.0, "turns class directions away from attribute directions"),
    "separation_weight": _weight(0.0, "pushes each class's centroids apart"),
    "covariance_weight": _weight(0.0, "matches the covariances of each class's groups"),
    "kernel_weight": _weight(0.0, "matches all moments of each class's groups"),
    "collapse_weight": _weight(0.0, "shrinks the variance within each class"),
}
MODIFIERS = {"bfr": Modifier(modify, _SETTINGS, order=1, needs_attributes=True)}
