"""Deep CORAL (Sun and Saenko), as in DomainBed: match the features between attribute values.

For a pair of values, the penalty is the mean square of the difference between their mean features,
plus that between their covariances. Unlike BFR, it ignores the class.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.arrays import divide_or_zero, sum_by_group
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


def _inner_products(rows: jax.Array) -> jax.Array:
    return jnp.matmul(rows, rows.T, precision="highest")


def _squared_distances(inner_products: jax.Array) -> jax.Array:
    squares = jnp.diag(inner_products)
    return squares[:, None] + squares - 2 * inner_products


def _penalty(features: jax.Array, values: jax.Array, num_values: int) -> jax.Array:
    """The mean over the pairs of values that have two examples each."""
    sizes, width = jnp.bincount(values, length=num_values), features.shape[1]
    features -= features.mean(axis=0)  # A common offset would only cost precision.
    means = divide_or_zero(sum_by_group(features, values, num_values), sizes[:, None])
    # Products of covariances follow from those of examples, so no [D, D] matrix is formed.
    products = _inner_products(features - means[values]) ** 2
    products = sum_by_group(sum_by_group(products, values, num_values).T, values, num_values)
    degrees = jnp.maximum(sizes - 1.0, 1)
    gaps = _squared_distances(_inner_products(means)) / width
    gaps += _squared_distances(products / jnp.outer(degrees, degrees)) / width**2
    pairs = jnp.triu(jnp.outer(sizes > 1, sizes > 1), 1)
    return divide_or_zero(jnp.sum(gaps * pairs), pairs.sum())


def build(config: ConfigDict, task: Task) -> Stage:
    def loss(outputs: Mapping[str, Outputs], state: None, batch: Examples) -> Evaluation:
        features, values = global_batch((outputs[MAIN].features, batch.attributes), task)
        penalty = _penalty(features, values, task.num_attributes)
        plain = global_mean(cross_entropy(outputs[MAIN].logits, batch.labels), task)
        return Evaluation(plain + config.coral.weight * penalty, state, {"coral": penalty})

    return Stage(stateless, loss, reads_attributes=True)


_SETTINGS = {
    "weight": Field(
        1.0, "The penalty's weight.", ranges.NOT_NEGATIVE, search=search.Around(10), traced=True
    )
}
METHODS = {"coral": Method(build, settings=_SETTINGS, needs_attributes=True)}
