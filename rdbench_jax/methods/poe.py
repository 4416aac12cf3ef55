"""A product of experts with DiD, `poe+did`: the main network learns what the bias doesn't explain.

L = mean CE(auxiliary) + mean CE(main + strength * sg log p_auxiliary). Seeing only T(x), the
auxiliary network estimates P(y | bias). Prediction uses the main network alone. An earlier stage
can choose the strength on validation data, without attribute labels. This is in neither paper.
"""

import dataclasses
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.arrays import total
from rdbench_jax._core.fields import Field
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
    as_is,
    cross_entropy,
    global_mean,
)
from rdbench_jax.models.classifier import Outputs

# The networks that one expert serves, each with its strength for a batch.
_Strengths = Mapping[str, Callable[[Examples], jax.Array | float]]


def _products(config: ConfigDict, task: Task, strengths: _Strengths) -> Stage:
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


def _fixed(strength: float) -> Callable[[Examples], float]:
    return lambda batch: strength


def _last_within_one_error(hits: np.ndarray, strata: np.ndarray) -> tuple[int, np.ndarray]:
    """Of candidates' hits [S, N]: the last that is as good as the best, and all their scores.

    A score is the mean of the strata's accuracies. As good means within one standard error of the
    paired difference. Taking the best itself would nearly always give ERM, because the shortcut
    pays on a validation split that shares the bias.
    """
    parts = [hits[:, strata == stratum].astype(float) for stratum in np.unique(strata)]
    scores = np.mean([part.mean(axis=1) for part in parts], axis=0)
    best = scores.argmax()
    variance = sum((part - part[best]).var(axis=1) / part.shape[1] for part in parts)
    is_as_good = scores >= scores[best] - np.sqrt(variance) / len(parts)
    return int(np.flatnonzero(is_as_good)[-1]), scores


def _choosing(config: ConfigDict, task: Task) -> Stage:
    """Trains a network for each candidate side by side, and then the main one at the choice."""
    strengths, by_class = sorted(set(config.poe.candidates)), not config.poe.keep_class_prior
    networks = {f"candidate{index + 1}": _fixed(value) for index, value in enumerate(strengths)}

    def guide(train: Evidence, validation: Evidence, rng: np.random.Generator) -> Guide:
        labels = validation.labels
        hits = np.stack([validation.logits(name).argmax(axis=1) == labels for name in networks])
        index, scores = _last_within_one_error(hits, labels * by_class)
        tried = ", ".join(f"{x:.1%} at {s:g}" for s, x in zip(strengths, scores, strict=True))
        chosen = strengths[index]
        note = (
            f"poe chose the strength {chosen:g}{', which is ERM' * (chosen == 0)}. The "
            f"{'class-balanced ' * by_class}validation accuracy was {tried}."
        )
        return Guide(np.full(len(train.labels), chosen, np.float32), warning=note)

    first = dataclasses.replace(
        _products(config, task, networks),
        name="strengths",
        steps=config.train.steps,
        intact=tuple(networks),
    )
    last = _products(config, task, {MAIN: lambda batch: batch.marks[:, None]})
    return dataclasses.replace(last, previous=first, guide=guide, chooses_on_validation=True)


def build(config: ConfigDict, task: Task) -> Stage:
    if config.poe.choose_strength:
        return _choosing(config, task)
    return _products(config, task, {MAIN: _fixed(config.poe.strength)})


_SETTINGS = {
    "strength": Field(
        1.0,
        "The expert's weight, which counts only with --noconfig.poe.choose_strength. 0 is ERM.",
        ranges.NOT_NEGATIVE,
        read_if=lambda config: not config.poe.choose_strength,
        search=search.Uniform(0.5, 3),
    ),
    "choose_strength": Field(False, "Chooses the strength on validation data, in a first stage."),
    "candidates": Field(
        (0.0, 0.5, 1.0, 2.0, 3.0),
        "The strengths to choose from. Each trains a network of its own.",
        ranges.Range(
            "2 to 16 different numbers, each 0 or more",
            lambda values: (
                2 <= len(set(values)) <= 16 and all(map(ranges.NOT_NEGATIVE.allows, values))
            ),
        ),
        read_if=lambda config: config.poe.choose_strength,
    ),
    "keep_class_prior": Field(False, "Leaves the classes' shares for the main network to learn."),
}
METHODS = {"poe": Method(build, has_auxiliary=True, needs_did=True, settings=_SETTINGS)}
