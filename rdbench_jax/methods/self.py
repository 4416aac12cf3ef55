"""Selective last-layer finetuning (LaBonte et al.), by disagreement with an early checkpoint.

ERM trains on most of the data. Its head is then tuned, with the classes weighted equally, on the
held-out examples with the largest KL(early prediction || final prediction).
"""

import dataclasses
import math

import numpy as np
import scipy.special
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.erm import erm_stage
from rdbench_jax.methods.stage import (
    MAIN,
    Evidence,
    Guide,
    Head,
    HeadData,
    Method,
    Refit,
    Stage,
    Task,
)

_MOMENTUM = 0.9


def _early_logits(train: Evidence, validation: Evidence, rng: np.random.Generator) -> Guide:
    return Guide(train.logits(MAIN))


def _most_disputed(data: HeadData, count: int) -> np.ndarray:
    logits = data.features @ data.head.kernel + data.head.bias
    final, early = (scipy.special.log_softmax(each, axis=1) for each in (logits, data.marks))
    order = np.argsort(-np.sum(np.exp(early) * (early - final), axis=1), kind="stable")
    # Tuning would teach the head never to predict a class that has no example.
    _, first_of_each_class = np.unique(data.labels[order], return_index=True)
    return np.union1d(order[:count], order[first_of_each_class])


def build(config: ConfigDict, task: Task) -> Stage:
    settings = config.self

    def refit(data: HeadData, rng: np.random.Generator) -> Head:
        rows = _most_disputed(data, settings.examples)
        inputs, labels = (
            np.column_stack([data.features[rows], np.ones(len(rows))]),
            data.labels[rows],
        )
        targets, weights = np.eye(task.num_classes)[labels], 1 / np.bincount(labels)[labels, None]
        weights /= weights.sum()
        head, velocity = np.vstack(data.head), 0.0
        for _ in range(settings.steps):
            errors = scipy.special.softmax(inputs @ head, axis=1) - targets
            velocity = _MOMENTUM * velocity + inputs.T @ (weights * errors)
            head = head - settings.learning_rate * velocity
        return Head(head[:-1], head[-1])

    erm = dataclasses.replace(erm_stage(config, task), held_out=settings.held_out)
    steps = math.ceil(settings.early_share * config.train.steps)
    return dataclasses.replace(
        erm,
        previous=dataclasses.replace(erm, name="early", steps=steps),
        starts_from={MAIN: MAIN},
        guide=_early_logits,
        refit=Refit(refit, split="held_out"),
    )


_SETTINGS = {
    "examples": Field(
        500,
        "How many of the held-out examples the head is tuned on.",
        ranges.between(1, 2**31 - 1),
        search=search.OneOf(20, 100, 500),
    ),
    "learning_rate": Field(
        1e-3,
        "The rate of that tuning, by gradient descent with a momentum of 0.9.",
        ranges.POSITIVE,
        search=search.LogUniform(1e-4, 1e-2),
    ),
    "steps": Field(250, "The steps of that tuning.", ranges.between(1, 100_000)),
    "early_share": Field(
        0.1,
        "The steps before the early checkpoint, as a share of train.steps.",
        ranges.UP_TO_ONE,
        search=search.OneOf(0.1, 0.2, 0.5),
    ),
    "held_out": Field(
        0.2,
        "The share of the training examples that is kept to choose from.",
        ranges.between(0.001, 0.9),
    ),
}
METHODS = {"self": Method(build, settings=_SETTINGS)}
