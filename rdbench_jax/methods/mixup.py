"""Mixup (Zhang et al.): train on blends of random pairs of examples, and of their labels."""

from collections.abc import Callable, Mapping

import jax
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
    global_mean,
    stateless,
)
from rdbench_jax.models.classifier import Outputs


def mixing_stage(
    config: ConfigDict, task: Task, pair: Callable[[Examples], tuple[jax.Array, jax.Array]]
) -> Stage:
    """A stage that trains on blends of two examples, with their labels blended alike.

    Token ids can't be blended, so a network that reads them has its features blended instead.

    Args:
        config: the run's.
        task: the one that the method is built for.
        pair: this device's batch -> each example's partner, as a row of the global batch, and its
            own share of the blend. Both are [N].
    """
    reads_tokens = task.modality == "text" and config.scale != "frozen"

    def blend(own: jax.Array, partners: jax.Array, shares: jax.Array) -> jax.Array:
        shares = shares.reshape(-1, *[1] * (own.ndim - 1))
        return shares * own + (1 - shares) * global_batch(own, task)[partners]

    def batch_view(inputs: jax.Array, batch: Examples) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        draw = pair(batch)
        return inputs if reads_tokens else blend(inputs, *draw), draw

    def loss(outputs: Mapping[str, Outputs], state: None, batch: Examples) -> Evaluation:
        (partners, shares), logits = batch.draw, outputs[MAIN].logits
        if reads_tokens:  # The head is linear, so these are the logits of the blended features.
            logits = blend(logits, partners, shares)
        losses = shares * cross_entropy(logits, batch.labels)
        losses += (1 - shares) * cross_entropy(logits, global_batch(batch.labels, task)[partners])
        return Evaluation(global_mean(losses, task), state, {})

    return Stage(stateless, loss, batch_view=batch_view)


def build(config: ConfigDict, task: Task) -> Stage:
    def pair(batch: Examples) -> tuple[jax.Array, jax.Array]:
        order_key, share_key = jax.random.split(batch.key)
        size = len(batch.labels)
        order = jax.random.permutation(order_key, len(global_batch(batch.labels, task)))
        device = 0 if task.axis_name is None else jax.lax.axis_index(task.axis_name)
        share = jax.random.beta(share_key, config.mixup.alpha, config.mixup.alpha)
        # The larger share gives the same blends, and keeps each in the group that +bfr puts it in.
        return order.reshape(-1, size)[device], jnp.full(size, jnp.maximum(share, 1 - share))

    return mixing_stage(config, task, pair)


_SETTINGS = {
    "alpha": Field(
        0.2,
        "A batch's share is drawn from Beta(alpha, alpha). Near 0 it hardly mixes.",
        ranges.POSITIVE,
        search=search.LogUniform(0.1, 10),
        traced=True,
    )
}
METHODS = {"mixup": Method(build, settings=_SETTINGS)}
