"""Empirical risk minimisation: the mean cross-entropy."""

from collections.abc import Mapping

from ml_collections import ConfigDict

from rdbench_jax.methods.stage import (
    MAIN,
    Evaluation,
    Examples,
    Method,
    Stage,
    Task,
    as_is,
    cross_entropy,
    global_mean,
    stateless,
)
from rdbench_jax.models.classifier import Outputs


def erm_stage(config: ConfigDict, task: Task, network: str = MAIN) -> Stage:
    """A stage that trains one `network` on the mean cross-entropy."""

    def loss(outputs: Mapping[str, Outputs], state: None, batch: Examples) -> Evaluation:
        losses = cross_entropy(outputs[network].logits, batch.labels)
        return Evaluation(global_mean(losses, task), state, {})

    return Stage(stateless, loss, views={network: as_is})


METHODS = {"erm": Method(erm_stage)}
