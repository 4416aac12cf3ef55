"""Cross-risk minimisation (Pezeshki et al.): infer the groups, then run GroupDRO on them.

Twins train on random halves of the data with a class-balanced loss. At each visit an example's
label flips to the prediction of the twin that doesn't train on it, with probability
(p - 1/K) K / (K - 1) for that prediction's confidence p. In the end, the examples whose true label
either twin misses are their class's minority group.

A flip is for good, so the twins' heads start at zero: with p = 1/K, nothing flips until they have
learnt something. On a pretrained network for images, those heads are all that they train, and
several pairs train at different rates. The groups come from the pair that has flipped most labels.
"""

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.arrays import divide_or_zero, example_keys, sum_by_group, total
from rdbench_jax._core.fields import Field
from rdbench_jax.errors import UserError
from rdbench_jax.methods.group_dro import group_dro_stage
from rdbench_jax.methods.stage import (
    Evaluation,
    Evidence,
    Examples,
    Guide,
    Method,
    Stage,
    Task,
    as_is,
    cross_entropy,
    global_batch,
    unscaled,
)
from rdbench_jax.models.classifier import Outputs

_log = logging.getLogger(__name__)


class State(NamedTuple):
    trains_a: jax.Array  # bool [training examples]: the half of each pair's first twin
    labels: jax.Array  # [pairs * training examples], as each pair has flipped them so far


def _names(pair: int) -> tuple[str, str]:
    return f"twin_a{pair or ''}", f"twin_b{pair or ''}"


def _class_balanced_mean(values: jax.Array, labels: jax.Array, task: Task) -> jax.Array:
    columns = jnp.stack([values, jnp.ones_like(values)], axis=1)
    sums, counts = total(sum_by_group(columns, labels, task.num_classes), task.axis_name).T
    return divide_or_zero(sums, counts).sum() / jnp.sum(counts > 0)


def _twins(config: ConfigDict, task: Task) -> Stage:
    k, settings = task.num_classes, config.xrm
    # Fixed features must be pretrained ones, and a bottleneck starts at random.
    has_features = config.backbone.weights != "" and not config.backbone.bottleneck
    linear = settings.linear and has_features and task.modality == "image"
    factors = settings.rate_factors if linear else (1.0,)

    def init(train: Examples) -> State:
        trains_a = jax.random.bernoulli(train.key, shape=train.labels.shape)
        return State(trains_a, jnp.tile(train.labels, len(factors)))

    def loss(outputs: Mapping[str, Outputs], state: State, batch: Examples) -> Evaluation:
        trains_a, size = state.trains_a[batch.indices, None], len(batch.indices)
        draws = jax.vmap(jax.random.uniform)(example_keys(batch.key, size, task.axis_name))
        value, diagnostics = jnp.zeros(()), {}
        for pair, factor in enumerate(factors):
            a, b = (outputs[name].logits for name in _names(pair))
            held_in, held_out = jnp.where(trains_a, a, b), jnp.where(trains_a, b, a)
            rows = pair * len(state.trains_a) + batch.indices
            labels = state.labels[rows]
            # Under SGD, a factor on a pair's loss is one on its rate.
            value += factor * _class_balanced_mean(cross_entropy(held_in, labels), labels, task)

            p = jax.nn.softmax(jax.lax.stop_gradient(held_out)).max(axis=1)
            labels = jnp.where(draws < (p - 1 / k) * k / (k - 1), held_out.argmax(axis=1), labels)
            diagnostics[f"flipped{pair or ''}"] = 1.0 * (labels != batch.labels)
            rows, labels = global_batch((rows, labels), task)
            # A batch may hold an example twice. Which write of a `set` wins is undefined.
            state = state._replace(labels=state.labels.at[rows].set(0).at[rows].max(labels))
        return Evaluation(value, state, diagnostics)

    # Strong decay would keep the twins too unsure to flip a label.
    decay = min(config.optimizer.weight_decay, settings.max_weight_decay)
    optimizer: dict[str, Any] = {"weight_decay": decay}
    if linear:
        rate = settings.learning_rate
        optimizer.update(name="sgd", learning_rate=rate, momentum=0.9, schedule="constant")
    view, steps = as_is, math.ceil(config.train.steps / 2)
    if linear and config.scale == "frozen":
        # On centred features a bias learns so slowly that the larger class's labels flip first.
        view, steps = unscaled, settings.frozen_steps or steps
    return Stage(
        init,
        loss,
        views={name: view for pair in range(len(factors)) for name in _names(pair)},
        name="twins",
        steps=settings.steps or steps,
        sampler="uniform",
        zero_heads=settings.zero_heads,
        heads_only=linear,
        optimizer=optimizer,
    )


def _minority(split: Evidence, pair: int) -> np.ndarray:
    a, b = (split.logits(twin).argmax(axis=1) for twin in _names(pair))
    return (a != split.labels) | (b != split.labels)


def _guide(train: Evidence, validation: Evidence, rng: np.random.Generator) -> Guide:
    """Of the pairs that divide every class in two, the one with the highest flip rate decides."""
    rates = np.mean(np.reshape(train.state.labels, (-1, len(train.labels))) != train.labels, axis=1)
    for pair in np.argsort(-rates, kind="stable"):
        minority = _minority(train, pair)
        if set(train.labels[minority]) == set(train.labels[~minority]):
            _log.info(f"XRM takes the groups of pair {pair}, which flipped {rates[pair]:.1%}.")
            return Guide(minority, validation_marks=_minority(validation, pair))
    raise UserError(
        "XRM found no groups: its twins get all of a class right, or all of it wrong, and its "
        "authors discard such a run. Try another --config.xrm.steps, in a new --workdir."
    )


def build(config: ConfigDict, task: Task) -> Stage:
    dro = group_dro_stage(config, task._replace(num_attributes=2))

    def inferred(examples: Examples) -> Examples:
        return examples._replace(attributes=examples.marks.astype(jnp.int32))

    return dataclasses.replace(
        dro,
        init=lambda train: dro.init(inferred(train)),
        loss=lambda outputs, state, batch: dro.loss(outputs, state, inferred(batch)),
        reads_attributes=False,
        previous=_twins(config, task),
        guide=_guide,
        infers_groups=True,
    )


_SETTINGS = {
    "steps": Field(0, "The twins' steps; 0 is half of train.steps.", ranges.between(0, 2**31 - 1)),
    "frozen_steps": Field(
        2000,
        "What takes the place of that half for linear twins at scale=frozen.",
        ranges.between(0, 2**31 - 1),
        read_if=lambda config: config.scale == "frozen" and not config.xrm.steps,
        before=0,
    ),
    "zero_heads": Field(True, "The twins' heads start at zero.", before=False),
    "linear": Field(
        True, "On a pretrained network for images, the twins train only their heads.", before=False
    ),
    "learning_rate": Field(
        1e-3,
        "The constant rate of such twins, which train by SGD with a momentum of 0.9.",
        ranges.POSITIVE,
        read_if=lambda config: config.xrm.linear and config.backbone.weights != "",
        search=search.Around(5),
    ),
    "rate_factors": Field(
        (0.01, 0.1, 1.0),
        "A pair of such twins trains at each of these multiples of that rate.",
        ranges.Range(
            "1 to 8 numbers above 0",
            lambda values: 0 < len(values) <= 8 and all(map(ranges.POSITIVE.allows, values)),
        ),
        read_if=lambda config: config.xrm.linear and config.backbone.weights != "",
        before=(1.0,),
    ),
    "max_weight_decay": Field(
        1e-3,
        "The twins take optimizer.weight_decay up to this value.",
        ranges.NOT_NEGATIVE,
        before=1e9,
    ),
}
METHODS = {
    "xrm": Method(
        build,
        sampler="group_balanced",
        selection="val_worst_inferred_group",
        settings=_SETTINGS,
        builds_on=("group_dro",),
    )
}
