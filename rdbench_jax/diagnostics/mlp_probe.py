"""A probe with one hidden layer, for what a linear one cannot read."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from rdbench_jax._platform.compilation import quick_jit

_HIDDEN, _STEPS, _BATCH_SIZE, _LEARNING_RATE = 128, 1000, 256, 3e-3
_CALLS = 40  # The device holds only the batches of one or two, however many features there are.

_OPTIMIZER = optax.adamw(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS))
_State = tuple[Any, optax.OptState]


def _logits(params: Any, features: jax.Array) -> jax.Array:
    hidden, output = params
    units = nn.relu(jnp.einsum("hd,nd->nh", hidden["kernel"], features) + hidden["bias"])
    return units @ output["kernel"] + output["bias"]


@functools.partial(quick_jit, static_argnames=("num_values",))
def _start(example: np.ndarray, num_values: int) -> _State:
    layers = nn.Sequential([nn.Dense(_HIDDEN), nn.relu, nn.Dense(num_values)])
    hidden, output = layers.init(jax.random.key(0), example)["params"].values()
    # With the kernel this way round, its gradient finds XLA's fast product on a CPU.
    params = {**hidden, "kernel": hidden["kernel"].T}, output
    return params, _OPTIMIZER.init(params)


@jax.jit  # It runs long enough to optimise.
def _train(state: _State, features: np.ndarray, targets: np.ndarray) -> _State:
    """A step for each of the batches [steps, examples, ...]."""

    def loss(params: Any, features: jax.Array, targets: jax.Array) -> jax.Array:
        logits = _logits(params, features)
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()

    def step(state: _State, batch: Any) -> tuple[_State, None]:
        params, moments = state
        updates, moments = _OPTIMIZER.update(jax.grad(loss)(params, *batch), moments, params)
        return (optax.apply_updates(params, updates), moments), None

    return jax.lax.scan(step, state, (features, targets))[0]


@quick_jit
def _predict(params: Any, features: Any) -> jax.Array:
    return jnp.argmax(_logits(params, features), axis=1)


def fit_mlp_probe(
    features: np.ndarray, targets: np.ndarray, weights: np.ndarray, num_values: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns the probe's `predict`. Examples are drawn in proportion to `weights`."""
    rng = np.random.default_rng(0)
    batches = rng.choice(len(targets), (_STEPS, _BATCH_SIZE), p=weights / weights.sum())
    state = _start(features[:1], num_values)
    for rows in np.split(batches, _CALLS):
        gathered = features[rows], targets[rows]  # while the call before is still running
        state = _train(jax.block_until_ready(state), *gathered)
    return lambda held_out: np.asarray(_predict(state[0], held_out), np.intp)


def compile_mlp_probe(num_features: int, num_values: int) -> None:
    shape = _STEPS // _CALLS, _BATCH_SIZE
    features, targets = np.zeros((*shape, num_features), np.float32), np.zeros(shape, np.int32)
    _train(_start(features[0, :1], num_values), features, targets)
