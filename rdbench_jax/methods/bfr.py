"""The modifier `+bfr`: adds BiasFlow's regulariser to any method's loss.

With mu(y, a) the mean feature of the batch's examples of class y and attribute value a,

    loss = the method's loss + weight * mean_y mean_{a != a'} |mu(y, a) - mu(y, a')|^2.

That is the paper's term, which `losses.bfr_loss_from_centroids` computes. Our variants are off
unless a config switches them on, as those of pretrained networks do with three of them:
`corrected` subtracts the means' sampling noise from each squared distance, `normalize` divides the
term by the features' total variance, and `running_decay` makes mu a running mean over batches.
"""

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


def add_bfr(stage: Stage, settings: ConfigDict, task: Task, attribute: "_Attribute") -> Stage:
    sizes: dict[str, Any] = {"num_classes": task.num_classes, "num_attributes": attribute.size}

    def loss(outputs: Mapping[str, Outputs], state: State, batch: Examples) -> Evaluation:
        base = stage.loss(outputs, state.base, for_base(batch))
        grouped = outputs[MAIN].features, batch.labels, attribute.values(batch)
        centroids = metrics.group_centroids(*grouped, **sizes, axis_name=task.axis_name)
        in_batch = jnp.any(centroids.counts > 0, axis=1)
        if state.history is not None:
            centroids = losses.running_centroids(state.history, centroids, settings.running_decay)
            state = state._replace(history=centroids)
        penalty = losses.bfr_loss_from_centroids(
            centroids,
            pull_weight=settings.weight,
            normalize=settings.normalize,
            corrected=settings.corrected,
            alignment_weight=settings.alignment_weight,
            separation_weight=settings.separation_weight,
            pairing_counts=state.train_counts,
        )
        penalty += _terms_beyond_centroids(grouped, sizes, settings, task)

        pulled = in_batch & (jnp.sum(centroids.counts > 0, axis=1) >= 2)
        diagnostics = base.diagnostics | {
            "bfr": penalty + base.diagnostics.get("bfr", 0),
            "bfr_active": jnp.minimum(pulled.mean(), base.diagnostics.get("bfr_active", 1)),
        }
        return Evaluation(base.loss + penalty, state._replace(base=base.state), diagnostics)

    def init(train: Examples) -> State:
        counts, history = metrics.group_counts(train.labels, attribute.values(train), **sizes), None
        if settings.running_decay:
            means = jnp.zeros((*counts.shape, task.num_features))
            history = metrics.GroupCentroids(
                means, jnp.zeros(counts.shape), jnp.zeros(counts.shape)
            )
        return State(stage.init(for_base(train)), counts, history)

    def for_base(examples: Examples) -> Examples:
        return examples if stage.reads_attributes else examples._replace(attributes=None)

    def batch_view(inputs: jax.Array, batch: Examples) -> tuple[jax.Array, Any]:
        return stage.batch_view(inputs, for_base(batch))

    return dataclasses.replace(
        stage, init=init, loss=loss, batch_view=batch_view, reads_attributes=True
    )


def modify(stage: Stage, config: ConfigDict, task: Task) -> Stage:
    """Several attributes get a term each."""
    shape = task.attribute_shape or (task.num_attributes,)
    for axis, size in enumerate(shape):
        stage = add_bfr(stage, config.bfr, task, _Attribute(size, math.prod(shape[axis + 1 :])))
    return stage


class _Attribute(NamedTuple):
    """One digit of the examples' joint code for all attributes."""

    size: int
    stride: int

    def values(self, examples: Examples) -> jax.Array:
        assert examples.attributes is not None
        return examples.attributes // self.stride % self.size


def _terms_beyond_centroids(
    grouped: tuple[jax.Array, ...], sizes: Mapping[str, Any], settings: ConfigDict, task: Task
) -> jax.Array | float:
    total: jax.Array | float = 0.0
    for weight, term in (
        (settings.covariance_weight, losses.covariance_gap),
        (settings.kernel_weight, losses.kernel_gap),
    ):
        if weight:
            total += weight * term(*grouped, **sizes, axis_name=task.axis_name)
    if settings.collapse_weight:
        total += settings.collapse_weight * losses.within_class_share(
            *grouped[:2], num_classes=task.num_classes, axis_name=task.axis_name
        )
    return total


def _weight(default: float, term: str, **options: Any) -> Field:
    return Field(default, f"The weight of the term that {term}.", ranges.NOT_NEGATIVE, **options)


_SETTINGS = {
    "weight": _weight(
        1.0,
        "pulls each class's centroids together, BFR itself",
        search=search.Around(10),
        traced=True,
    ),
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
