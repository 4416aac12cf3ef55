import jax
import numpy as np
import pytest

from rdbench_jax.models import build_model
from rdbench_jax.models.layers import DROPOUT_STREAM
from rdbench_jax.models.tokenizer import encode

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).normal(size=(4, 16, 16, 3)).astype(np.float32)


def loss_of(model, variables, inputs):
    def loss(params):
        outputs, statistics = model.apply(
            {**variables, "params": params},
            inputs,
            train=True,
            mutable=["batch_stats"],
            rngs={DROPOUT_STREAM: KEY},
        )
        return (outputs.logits**2).sum(), statistics

    return loss


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cnn", "bert"])
def test_it_changes_no_gradient_statistic_or_dropout(name, tiny_bert):
    is_text = name == "bert"
    settings = {"weights": tiny_bert, "dropout": 0.3} if is_text else {}
    inputs = encode(tiny_bert, ["the cat", "dog"], None, 5) if is_text else IMAGES
    models = [build_model(name, 2, frozen=1, rematerialize=on, **settings) for on in (False, True)]
    rng = np.random.default_rng(0)
    variables = jax.tree.map(
        lambda leaf: rng.normal(0.1, 0.1, leaf.shape).astype(np.float32) ** 2,
        jax.eval_shape(models[0].init, KEY, inputs),
    )
    kept, recomputed = (
        jax.jit(jax.grad(loss_of(model, variables, inputs), has_aux=True))(variables["params"])
        for model in models
    )
    scale = max(np.abs(leaf).max() for leaf in jax.tree.leaves(kept[0]))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5 * scale), kept, recomputed)


@pytest.mark.parametrize("name", ["resnet20", "vit"])
@pytest.mark.slow
def test_it_keeps_far_fewer_activations(name):
    images = jax.ShapeDtypeStruct((256, 32, 32, 3), np.float32)

    def kept_numbers(rematerialize):
        model = build_model(name, 2, rematerialize=rematerialize, plain_forms=True)

        def backward(variables, inputs):
            return jax.vjp(loss_of(model, variables, inputs), variables["params"], has_aux=True)[1]

        kept = jax.eval_shape(backward, jax.eval_shape(model.init, KEY, images), images)
        return sum(leaf.size for leaf in jax.tree.leaves(kept))

    assert kept_numbers(True) < kept_numbers(False) / 5
