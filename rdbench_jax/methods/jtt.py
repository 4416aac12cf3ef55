"""Just Train Twice (Liu et al.): train briefly, then again with the errors drawn more often.

Each training example that the first network gets wrong counts 1 + lambda times for the second.
"""

import dataclasses
import math

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.erm import erm_stage
from rdbench_jax.methods.stage import AUXILIARY, Evidence, Guide, Method, Stage, Task

_NO_ERRORS = (
    "JTT's first network got every training example right, so the second trains as ERM does. "
    "Shorten the first stage with jtt.steps."
)


def build(config: ConfigDict, task: Task) -> Stage:
    def guide(train: Evidence, validation: Evidence, rng: np.random.Generator) -> Guide:
        errors = train.logits(AUXILIARY).argmax(axis=1) != train.labels
        repeats = 1 + config.jtt.upweight * errors
        return Guide(errors, repeats, warning="" if errors.any() else _NO_ERRORS)

    by_epochs = config.jtt.epochs * math.ceil(task.train_size / config.train.batch_size)
    steps = config.jtt.steps or by_epochs or math.ceil(config.train.steps / 10)
    first = dataclasses.replace(erm_stage(config, task, AUXILIARY), name="errors", steps=steps)
    return dataclasses.replace(erm_stage(config, task), previous=first, guide=guide)


_SETTINGS = {
    "steps": Field(
        0, "The first stage's steps; 0 leaves them to jtt.epochs.", ranges.between(0, 2**31 - 1)
    ),
    "epochs": Field(
        0,
        "The first stage's epochs; 0 is a tenth of the last stage's length.",
        ranges.between(0, 10**6),
        read_if=lambda config: not config.jtt.steps,
    ),
    "upweight": Field(
        20,
        "How many more times each error counts.",
        ranges.between(0, 1000),
        search=search.LogUniform(4, 100),
    ),
}
METHODS = {"jtt": Method(build, has_auxiliary=True, settings=_SETTINGS)}
