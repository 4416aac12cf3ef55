"""A probe with one hidden layer, for what a linear one cannot read."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

_HIDDEN, _STEPS, _BATCH_SIZE, _LEARNING_RATE = 128, 1000, 256, 3e-3


def _probe(num_values: int) -> nn.Module:
    return nn.Sequential([nn.Dense(_HIDDEN), nn.relu, nn.Dense(num_values)])


@functools.partial(jax.jit, static_argnames="num_values")
def _fit(features: jax.Array, targets: jax.Array, batches: jax.Array, num_values: int) -> Any:
    probe = _probe(num_values)
    optimizer = optax.adamw(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS))

    def loss(params: Any, rows: jax.Array) -> jax.Array:
        logits = probe.apply(params, features[rows])
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets[rows]).mean()

    def step(carry: tuple[Any, Any], rows: jax.Array) -> tuple[tuple[Any, Any], None]:
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss)(params, rows), state, params)
        return (optax.apply_updates(params, updates), state), None

    params = probe.init(jax.random.key(0), features[:1])
    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), batches)
    return params


@functools.partial(jax.jit, static_argnames="num_values")
def _predict(params: Any, features: jax.Array, num_values: int) -> jax.Array:
    return jnp.argmax(jnp.asarray(_probe(num_values).apply(params, features)), axis=1)


def fit_mlp_probe(
    features: np.ndarray, targets: np.ndarray, weights: np.ndarray, num_values: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns the probe's `predict`. Examples are drawn in proportion to `weights`."""
    rng = np.random.default_rng(0)
    batches = rng.choice(len(targets), (_STEPS, _BATCH_SIZE), p=weights / weights.sum())
    params = _fit(features, targets, batches, num_values)
    return lambda held_out: np.asarray(_predict(params, held_out, num_values), np.intp)
