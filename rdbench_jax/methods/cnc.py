"""Correct-n-Contrast (Zhang et al.): contrast examples by what a first network predicts for them.

An example's positives share its class but not that prediction, and its negatives the reverse. With
s = cosine / temperature between features, its contrastive loss is the mean over its positives of
-log(exp(s) / the sum of exp(s) over its positives and negatives).
"""

import dataclasses
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.arrays import divide_or_zero, total
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.erm import erm_stage
from rdbench_jax.methods.stage import (
    AUXILIARY,
    MAIN,
    Evaluation,
    Evidence,
    Examples,
    Guide,
    Method,
    Stage,
    Task,
    cross_entropy,
    global_batch,
    global_mean,
    stateless,
)
from rdbench_jax.models.classifier import Outputs

_NO_POSITIVES = (
    "CnC's first network gave all examples of each class one prediction, so there is nothing to "
    "contrast, and the second trains as ERM does. Try another cnc.first_share."
)


def _guide(train: Evidence, validation: Evidence, rng: np.random.Generator) -> Guide:
    """Within each class, the errors and the successes are drawn about equally often."""
    labels, predictions = train.labels, train.logits(AUXILIARY).argmax(axis=1)
    cells = 2 * labels + (predictions != labels)
    sizes = np.bincount(cells, minlength=2 * labels.max() + 2)
    repeats = np.round(sizes.reshape(-1, 2).max(axis=1)[labels] / sizes[cells]).astype(int)
    pairs = np.unique(np.stack([labels, predictions]), axis=1)
    has_positives = pairs.shape[1] > len(np.unique(labels))
    # As a column, since the results would report the mean of a plain vector.
    return Guide(predictions[:, None], repeats, warning="" if has_positives else _NO_POSITIVES)


def _contrast(features: jax.Array, batch: Examples, temperature: float, task: Task) -> jax.Array:
    """The mean over the examples that have a positive."""
    own = features * jax.lax.rsqrt(jnp.sum(features**2, axis=1, keepdims=True) + 1e-12)
    predicted = batch.marks.ravel()
    others, labels, predictions = global_batch((own, batch.labels, predicted), task)
    same_class, same_prediction = batch.labels[:, None] == labels, predicted[:, None] == predictions
    positives, compared = same_class & ~same_prediction, same_class != same_prediction
    is_anchor = positives.any(axis=1)
    scores = own @ others.T / temperature
    # A row with nothing to compare would give NaN gradients, though it doesn't count.
    log_sums = jax.nn.logsumexp(jnp.where(compared | ~is_anchor[:, None], scores, -jnp.inf), axis=1)
    losses = log_sums - divide_or_zero(jnp.sum(scores * positives, axis=1), positives.sum(axis=1))
    return divide_or_zero(*total((jnp.sum(losses * is_anchor), is_anchor.sum()), task.axis_name))


def build(config: ConfigDict, task: Task) -> Stage:
    settings = config.cnc

    def loss(outputs: Mapping[str, Outputs], state: None, batch: Examples) -> Evaluation:
        contrast = _contrast(outputs[MAIN].features, batch, settings.temperature, task)
        plain = global_mean(cross_entropy(outputs[MAIN].logits, batch.labels), task)
        value = settings.weight * contrast + (1 - settings.weight) * plain
        return Evaluation(value, state, {"contrast": contrast})

    own = {
        "learning_rate": settings.first_learning_rate,
        "weight_decay": settings.first_weight_decay,
    }
    first = dataclasses.replace(
        erm_stage(config, task, AUXILIARY),
        name="predictions",
        steps=math.ceil(settings.first_share * config.train.steps),
        sampler="uniform",
        optimizer={name: value for name, value in own.items() if value},
    )
    return Stage(stateless, loss, previous=first, guide=_guide)


_SETTINGS = {
    "weight": Field(
        0.75,
        "The contrastive term's weight. The cross-entropy has the rest of 1.",
        ranges.BELOW_ONE,
        search=search.Uniform(0.5, 0.95),
        traced=True,
    ),
    "temperature": Field(
        0.1,
        "What the features' cosines are divided by.",
        ranges.POSITIVE,
        search=search.LogUniform(0.05, 0.2),
        traced=True,
    ),
    "first_share": Field(
        0.1,
        "The first stage's steps, as a share of train.steps.",
        ranges.UP_TO_ONE,
        search=search.LogUniform(0.02, 0.5),
    ),
    "first_learning_rate": Field(
        0.0, "The first stage's rate; 0 is optimizer.learning_rate.", ranges.NOT_NEGATIVE
    ),
    "first_weight_decay": Field(
        0.0,
        "Its decay, which keeps it from memorising; 0 is optimizer.weight_decay.",
        ranges.NOT_NEGATIVE,
    ),
}
METHODS = {"cnc": Method(build, sampler="class_balanced", has_auxiliary=True, settings=_SETTINGS)}
