"""A product of experts with DiD, `poe+did`: the main network learns what the bias doesn't explain.

L = mean CE(auxiliary) + mean CE(main + strength * sg log p_auxiliary). Seeing only T(x), the
auxiliary network estimates P(y | bias). Prediction uses the main network alone. An earlier stage
chooses the strength on validation data, without attribute labels. This is in neither paper.
"""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.arrays import total
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.choice import Strengths, choosing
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
    global_mean,
)
from rdbench_jax.models.classifier import Outputs


def _products(config: ConfigDict, task: Task, strengths: Strengths) -> Stage:
    def init(train: Examples) -> jax.Array:
        """How often each class has been drawn, plus one."""
        return jnp.ones(task.num_classes)

    def loss(outputs: Mapping[str, Outputs], drawn: jax.Array, batch: Examples) -> Evaluation:
        drawn += total(jnp.bincount(batch.labels, length=task.num_classes), task.axis_name)
        expert = jax.lax.stop_gradient(jax.nn.log_softmax(outputs[AUXILIARY].logits))
        if config.poe.keep_class_prior:
            expert -= jnp.log(drawn / drawn.sum())
        biased = cross_entropy(outputs[AUXILIARY].logits, batch.labels)
        # A sum, so that each network gets the gradient that it would get alone.
        products = sum(
            cross_entropy(outputs[name].logits + strength(batch) * expert, batch.labels)
            for name, strength in strengths.items()
        )
        return Evaluation(global_mean(biased + products, task), drawn, {"expert_loss": biased})

    return Stage(init, loss, views=dict.fromkeys([*strengths, AUXILIARY], as_is))


def build(config: ConfigDict, task: Task) -> Stage:
    settings, products = config.poe, functools.partial(_products, config, task)
    if settings.choose_strength:
        return choosing(config, products, settings.candidates, not settings.keep_class_prior)
    return products({MAIN: lambda batch: settings.strength})


_SETTINGS = {
    "strength": Field(
        1.0,
        "The expert's weight; 0 is ERM. A flag for it switches poe.choose_strength off.",
        ranges.NOT_NEGATIVE,
        read_if=lambda config: not config.poe.choose_strength,
        search=search.Uniform(0.5, 3),
        traced=True,
        displaces={"poe.choose_strength": False},
    ),
    "choose_strength": Field(
        True, "Chooses the strength on validation data, in a first stage.", before=False
    ),
    "candidates": Field(
        (0.0, 0.5, 1.0),
        "The strengths to choose from. Each trains a network of its own.",
        ranges.CANDIDATES,
        read_if=lambda config: config.poe.choose_strength,
    ),
    "keep_class_prior": Field(False, "Leaves the classes' shares for the main network to learn."),
}
METHODS = {"poe": Method(build, has_auxiliary=True, needs_did=True, settings=_SETTINGS)}
