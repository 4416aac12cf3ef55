"""LISA (Yao et al.): Mixup between groups, on batches in which every group is equally common.

In each batch, either all partners share the class and differ in the attribute, or the reverse. An
example for which the batch has no such partner stays as it is.
"""

import dataclasses

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.arrays import example_keys
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.mixup import mixing_stage
from rdbench_jax.methods.stage import Examples, Method, Stage, Task, global_batch


def build(config: ConfigDict, task: Task) -> Stage:
    settings = config.lisa

    def draw(key: jax.Array, suits: jax.Array) -> tuple[jax.Array, jax.Array]:
        partner_key, share_key = jax.random.split(key)
        partner = jnp.argmax(jnp.where(suits, jax.random.uniform(partner_key, suits.shape), -1))
        share = jax.random.beta(share_key, settings.alpha, settings.alpha)
        # The larger share keeps a blend in the group that +bfr puts it in.
        return partner, jnp.where(suits.any(), jnp.maximum(share, 1 - share), 1)

    def pair(batch: Examples) -> tuple[jax.Array, jax.Array]:
        assert batch.attributes is not None
        labels, attributes = global_batch((batch.labels, batch.attributes), task)
        same_class = batch.labels[:, None] == labels
        same_value = batch.attributes[:, None] == attributes
        kind_key, key = jax.random.split(batch.key)
        within_class = jax.random.bernoulli(kind_key, settings.within_class)
        suits = (same_class == within_class) & (same_value != within_class)
        return jax.vmap(draw)(example_keys(key, len(suits), task.axis_name), suits)

    return dataclasses.replace(mixing_stage(config, task, pair), reads_attributes=True)


_SETTINGS = {
    "alpha": Field(
        2.0,
        "Each example's share is drawn from Beta(alpha, alpha).",
        ranges.POSITIVE,
        search=search.LogUniform(0.1, 10),
        traced=True,
    ),
    "within_class": Field(
        0.5,
        "The share of batches that mix within classes. The others mix within attribute values.",
        ranges.between(0, 1),
        search=search.Uniform(0, 1),
        traced=True,
    ),
}
METHODS = {
    "lisa": Method(build, sampler="group_balanced", settings=_SETTINGS, needs_attributes=True)
}
