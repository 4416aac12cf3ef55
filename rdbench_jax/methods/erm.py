"""Empirical risk minimisation: the mean cross-entropy."""

from collections.abc import Mapping

from ml_collections import ConfigDict

from rdbench_jax.methods.stage import (
    MAIN,
    Evaluation,
    Examples,
    Stage,
    Task,
    cross_entropy,
    global_mean,
)
from rdbench_jax.models import Outputs


def build(config: ConfigDict, task: Task) -> Stage:
    def loss(outputs: Mapping[str, Outputs], state: None, batch: Examples) -> Evaluation:
        return Evaluation(global_mean(cross_entropy(outputs[MAIN], batch), task), state, {})

    return Stage(init=lambda train: None, loss=loss)
