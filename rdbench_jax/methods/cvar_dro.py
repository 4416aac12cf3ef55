"""CVaR-DRO (Levy et al.): minimise the mean loss of the worst share of each batch."""

from collections.abc import Mapping

import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.stage import (
    MAIN,
    Evaluation,
    Examples,
    Method,
    Stage,
    Task,
    cross_entropy,
    global_batch,
    stateless,
)
from rdbench_jax.models.classifier import Outputs


def build(config: ConfigDict, task: Task) -> Stage:
    def loss(outputs: Mapping[str, Outputs], state: None, batch: Examples) -> Evaluation:
        losses = global_batch(cross_entropy(outputs[MAIN].logits, batch.labels), task)
        count = config.cvar_dro.share * len(losses)
        # If the count isn't whole, the example at the edge counts in part.
        weights = jnp.clip(count - jnp.arange(len(losses)), 0, 1) / count
        return Evaluation(jnp.sum(weights * jnp.sort(losses, descending=True)), state, {})

    return Stage(stateless, loss)


_SETTINGS = {
    "share": Field(
        0.1,
        "The share of each batch, from the highest loss down, that is trained on. 1 is ERM.",
        ranges.UP_TO_ONE,
        search=search.LogUniform(0.03, 1),
        traced=True,
    )
}
METHODS = {"cvar_dro": Method(build, settings=_SETTINGS)}
