"""The public DiD loss is the one that `lff+did` trains on."""

import jax
import numpy as np
import optax

from rdbench_jax import destroy, losses
from rdbench_jax.data.sampling import SAMPLERS
from rdbench_jax.models import build_model
from rdbench_jax.training.step import build_steps
from tests.methods.toy import TOY, toy_config, train_toy


def test_a_users_own_loop_ends_with_the_weights_of_the_built_in_method(tmp_path):
    config = toy_config("method=lff+did")
    run, built_in, _ = train_toy(config, tmp_path)
    (compiled,) = build_steps(config, run.networks)

    # Only the first weights, the batches and the random keys are borrowed.
    first, draw = (
        compiled.init(TOY, config.seed),
        SAMPLERS["uniform"](TOY.train, 32, config.seed),
    )
    model, optimizer = build_model("mlp", 2), optax.sgd(0.1, momentum=0.9)

    def loss(params, memory, key, x, y, rows):
        logits, _ = model.apply(params["main"], x)
        destroyed_logits, _ = model.apply(params["auxiliary"], destroy.pixel_shuffle(key, x))
        terms, memory = losses.did_update(memory, logits, destroyed_logits, y, rows)
        return terms.losses.mean(), memory

    @jax.jit
    def step(params, state, memory, *batch):
        gradients, memory = jax.grad(loss, has_aux=True)(params, memory, *batch)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), state, memory

    params, memory = first.variables, losses.did_init(TOY.train.labels)
    state = optimizer.init(params)
    for number in range(config.train.steps):
        key = jax.random.fold_in(jax.random.fold_in(jax.random.wrap_key_data(first.key), number), 1)
        rows = draw(number)
        batch = TOY.train.inputs["x"][rows], TOY.train.labels[rows], rows
        params, state, memory = step(params, state, memory, key, *batch)

    for own, theirs, start in zip(
        *map(jax.tree.leaves, (params, built_in.variables, first.variables)), strict=True
    ):
        np.testing.assert_allclose(own, theirs, atol=1e-4)
        assert np.abs(own - start).max() > 5e-4
