"""Learning from Failure (Nam et al.): weight each example by how hard a biased network finds it.

L = mean GCE(auxiliary) + mean W * CE(main), with W = b / (b + d). b and d are moving averages of
the two networks' cross-entropies, each divided by its class's maximum over the training set.
"""

from collections.abc import Callable, Mapping

import jax
from ml_collections import ConfigDict

from rdbench_jax import losses
from rdbench_jax.methods.stage import (
    AUXILIARY,
    MAIN,
    Evaluation,
    Examples,
    Method,
    Stage,
    Task,
    as_is,
    global_mean,
)
from rdbench_jax.models import Outputs

# What the auxiliary network minimises: (its logits, the batch) -> [N].
BiasLoss = Callable[[jax.Array, Examples], jax.Array]


def init(train: Examples) -> losses.DidState:
    return losses.did_init(train.labels)


def gce(config: ConfigDict) -> BiasLoss:
    return lambda logits, batch: losses.generalized_cross_entropy(
        logits, batch.labels, config.lff.q
    )


def stage(config: ConfigDict, task: Task, bias_loss: BiasLoss) -> Stage:
    def loss(outputs: Mapping[str, Outputs], state: losses.DidState, batch: Examples) -> Evaluation:
        terms, state = losses.did_update(
            state,
            outputs[MAIN].logits,
            outputs[AUXILIARY].logits,
            batch.labels,
            batch.indices,
            decay=config.lff.decay,
            auxiliary_losses=bias_loss(outputs[AUXILIARY].logits, batch),
            axis_name=task.axis_name,
        )
        return Evaluation(global_mean(terms.losses, task), state, {"weight": terms.weights})

    return Stage(init, loss, views={MAIN: as_is, AUXILIARY: as_is})


def build(config: ConfigDict, task: Task) -> Stage:
    return stage(config, task, gce(config))


METHOD = Method(build, has_auxiliary=True)
