"""A product of experts with DiD, `poe+did`: the main network learns what the bias doesn't explain.

L = mean CE(auxiliary) + mean CE(main + strength * sg log p_auxiliary). Seeing only T(x), the
auxiliary network estimates P(y | bias). Prediction uses the main network alone. An earlier stage
chooses the strength on validation data, without attribute labels. This is in neither paper.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.arrays import total
from rdbench_jax._core.fields import Field
from rdbench_jax.errors import UserError
from rdbench_jax.methods.choice import Strengths, choosing
from rdbench_jax.methods.did import experts_views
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

_HALVES, _MIXING_RATE = ("a", "b"), 0.3


def _products(
    outputs: Mapping[str, Outputs], expert: jax.Array, strengths: Strengths, batch: Examples
) -> Any:
    """A sum, so that each network gets the gradient that it would get alone."""
    log_p = jax.lax.stop_gradient(jax.nn.log_softmax(expert))
    return sum(
        cross_entropy(outputs[name].logits + strength(batch) * log_p, batch.labels)
        for name, strength in strengths.items()
    )


def _prior(config: ConfigDict, task: Task, drawn: jax.Array, batch: Examples) -> Any:
    """What is taken off the expert's logits, and how often each class has been drawn, plus one."""
    drawn += total(jnp.bincount(batch.labels, length=task.num_classes), task.axis_name)
    return config.poe.keep_class_prior * jnp.log(drawn / drawn.sum()), drawn


def _with_one_expert(config: ConfigDict, task: Task, strengths: Strengths) -> Stage:
    def loss(outputs: Mapping[str, Outputs], drawn: jax.Array, batch: Examples) -> Evaluation:
        prior, drawn = _prior(config, task, drawn, batch)
        biased = cross_entropy(outputs[AUXILIARY].logits, batch.labels)
        products = _products(outputs, outputs[AUXILIARY].logits - prior, strengths, batch)
        return Evaluation(global_mean(biased + products, task), drawn, {"expert_loss": biased})

    views = dict.fromkeys([*strengths, AUXILIARY], as_is)
    return Stage(lambda train: jnp.ones(task.num_classes), loss, views)


def _with_a_panel(config: ConfigDict, task: Task, strengths: Strengths) -> Stage:
    """Each view has two experts, which train on random halves of the examples.

    An example is judged by those that never trained on it, so memorising it counts for nothing.
    Their logits are mixed with weights that are fitted too, which calibrates them and drops a view
    that predicts nothing.
    """
    if not (views := experts_views(task)):
        raise UserError("poe.pick_views needs photographs or text. Leave it out.")

    def init(train: Examples) -> Any:
        mixture = jnp.full(len(views), 1 / len(views)), jnp.zeros(task.num_classes)
        return (
            jnp.ones(task.num_classes),
            mixture,
            jax.random.bernoulli(train.key, shape=train.labels.shape),
        )

    def loss(outputs: Mapping[str, Outputs], state: Any, batch: Examples) -> Evaluation:
        drawn, mixture, halves = state
        a, b = (jnp.stack([outputs[f"{v}_{half}"].logits for v in views]) for half in _HALVES)
        in_a = halves[batch.indices, None]
        seen, unseen = jnp.where(in_a, a, b), jnp.where(in_a, b, a)

        def mixed(mixture: Any) -> jax.Array:
            weights, bias = mixture
            return jnp.tensordot(weights, jax.lax.stop_gradient(unseen), 1) + bias

        prior, drawn = _prior(config, task, drawn, batch)
        products = _products(outputs, mixed(mixture) - prior, strengths, batch)
        biased = sum(cross_entropy(logits, batch.labels) for logits in seen)

        slopes = jax.grad(lambda m: cross_entropy(mixed(m), batch.labels).sum())(mixture)
        slopes, size = total((slopes, len(batch.labels)), task.axis_name)
        weights, bias = jax.tree.map(lambda x, g: x - _MIXING_RATE * g / size, mixture, slopes)
        logged = {f"{name}_weight": weights[index] for index, name in enumerate(views)}
        state = drawn, (weights.clip(0), bias), halves
        return Evaluation(global_mean(biased + products, task), state, logged)

    experts = {f"{name}_{half}": view for name, view in views.items() for half in _HALVES}
    return Stage(init, loss, dict.fromkeys(strengths, as_is) | experts, intact=tuple(experts))


def build(config: ConfigDict, task: Task) -> Stage:
    settings = config.poe
    stage = _with_a_panel if settings.pick_views else _with_one_expert
    products = functools.partial(stage, config, task)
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
    "pick_views": Field(False, "Tries several destructions together, in place of did.transform."),
    "keep_class_prior": Field(False, "Leaves the classes' shares for the main network to learn."),
}
METHODS = {"poe": Method(build, has_auxiliary=True, needs_did=True, settings=_SETTINGS)}
