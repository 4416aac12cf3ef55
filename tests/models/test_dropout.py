import flax.linen as nn
import jax
import numpy as np
import pytest

from rdbench_jax.models import build_model, load_backbone
from rdbench_jax.models.layers import DROPOUT_STREAM, dropout
from rdbench_jax.models.tokenizer import encode

RNGS = {DROPOUT_STREAM: jax.random.key(0)}


class Twice(nn.Module):
    def __call__(self, x):
        return dropout(self, x, 0.2, None), dropout(self, x, 0.2, None)


def test_it_drops_its_share_anew_for_each_example_and_call_and_keeps_the_mean():
    first, second = jax.jit(lambda x: Twice().apply({}, x, rngs=RNGS))(np.ones((2, 5000)))
    assert np.unique(first).tolist() == [0, 1.25]
    assert np.mean(first) == pytest.approx(1, abs=0.02)
    for one, other in ((first[0], first[1]), (first[0], second[0])):
        assert np.mean((one == 0) & (other == 0)) == pytest.approx(0.2**2, abs=0.01)


@pytest.mark.slow
def test_bert_drops_only_in_training_and_alike_on_any_number_of_devices(tiny_bert):
    inputs = encode(tiny_bert, ["the cat sleeps"] * 4, None, 8)
    model = build_model("bert", 2, "devices", weights=tiny_bert, dropout=0.1)
    shapes = jax.eval_shape(model.init, jax.random.key(0), inputs)
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    variables = load_backbone(model, tiny_bert, zeros)

    def features(devices, train):
        def on_device(x):
            return model.apply(variables, x, train, rngs=RNGS).features

        shares = inputs.reshape(devices, -1, *inputs.shape[1:])
        return np.concatenate(jax.jit(jax.vmap(on_device, axis_name="devices"))(shares))

    trained, tested = features(1, True), features(1, False)
    np.testing.assert_allclose(features(2, True), trained, atol=1e-5)
    assert np.ptp(tested, axis=0).max() < 1e-5
    assert np.abs(trained[1:] - trained[0]).max(axis=1).min() > 0.05
