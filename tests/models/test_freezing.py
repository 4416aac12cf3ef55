import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from jax.interpreters.partial_eval import dce_jaxpr

from rdbench_jax.errors import UserError
from rdbench_jax.models import BACKBONES, build_model, load_backbone, trainable
from rdbench_jax.models.tokenizer import encode

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).normal(size=(4, 16, 16, 3)).astype(np.float32)


def training_pass(model, variables, inputs):
    def loss(params):
        outputs, statistics = model.apply(
            {**variables, "params": params}, inputs, train=True, mutable=["batch_stats"]
        )
        return (outputs.logits**2).sum(), statistics

    return jax.grad(loss, has_aux=True)(variables["params"])


def layers_where(tree):
    return {path[:2] for path, flag in flatten_dict(tree).items() if flag and path[0] != "head"}


@pytest.mark.parametrize(
    ("name", "learning"), [("cnn", ["block3", "block4"]), ("bert", ["layer2"])]
)
def test_only_later_layers_get_gradients_and_new_statistics(name, learning, tiny_bert):
    weights = tiny_bert if name == "bert" else ""
    inputs = encode(weights, ["the cat", "dog"], None, 5) if weights else IMAGES
    model = build_model(name, 2, weights=weights, frozen=2)
    rng = np.random.default_rng(0)
    variables = jax.tree.map(
        lambda leaf: rng.normal(0.1, 0.02, leaf.shape).astype(np.float32),
        jax.eval_shape(model.init, KEY, inputs),
    )
    if weights:
        variables = load_backbone(model, weights, variables)
    gradients, statistics = jax.jit(training_pass, static_argnums=0)(model, variables, inputs)
    expected = {("backbone", layer) for layer in learning}
    assert layers_where(jax.tree.map(np.any, jax.device_get(gradients))) == expected
    assert layers_where(trainable(model, variables["params"])) == expected
    if name == "cnn":
        trees = jax.device_get(statistics["batch_stats"]), variables["batch_stats"]
        assert layers_where(jax.tree.map(lambda new, old: (new != old).any(), *trees)) == expected


@pytest.mark.parametrize("name", ["mlp", "resnet18", "resnet20"])
def test_no_backward_pass_runs_through_frozen_layers(name):
    model = build_model(name, 2, frozen=len(BACKBONES[name].LAYERS))
    variables = jax.eval_shape(model.init, KEY, IMAGES)

    def products(function):
        program = jax.make_jaxpr(function)(variables, IMAGES).jaxpr
        live = str(dce_jaxpr(program, [True] * len(program.outvars))[0])
        return live.count("dot_general") + live.count("conv_general_dilated")

    # The head's kernel has the one gradient that takes a product.
    assert products(lambda *args: training_pass(model, *args)) == products(model.apply) + 1
    flags = trainable(model, variables["params"])
    assert not layers_where(flags)
    assert all(flags["head"].values())


@pytest.mark.parametrize("frozen", [-1, 4])
def test_a_number_of_layers_that_the_model_lacks_is_refused(frozen, tiny_bert):
    with pytest.raises(UserError, match=r"from 0 to 3.*embeddings, layer1, layer2"):
        build_model("bert", 2, weights=tiny_bert, frozen=frozen)


def test_freezing_random_layers_is_pointed_out(caplog):
    build_model("cnn", 2, frozen=1)
    assert "keeps random ones" in caplog.text
