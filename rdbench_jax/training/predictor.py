"""The model that a method predicts with, whatever networks it trained."""

import functools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rdbench_jax.data.dataset import Prepare, Split
from rdbench_jax.methods.stage import AUXILIARY, MAIN, MAIN_LINK, View, as_is
from rdbench_jax.models import FEATURE_LAYER, Classifier, Outputs
from rdbench_jax.models.layers import Backbone
from rdbench_jax.training.evaluation import Evaluator

Variables = dict[str, dict[str, Any]]  # network -> Flax collection -> tree


class _TwoEncoders(Backbone):
    encoder: Any = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        features = [self.encoder.copy(name=name)(x, train) for name in (MAIN, AUXILIARY)]
        return jnp.concatenate(features, axis=1)


@functools.lru_cache(maxsize=4)
def _evaluator(model: Classifier, view: View, prepare: Prepare, batch_size: int) -> Evaluator:
    def forward(variables: Any, key: jax.Array, inputs: jax.Array) -> dict[str, jax.Array]:
        outputs: Any = model.apply(variables, view(key, inputs))
        return outputs._asdict()

    return Evaluator(forward, prepare, batch_size)


class Predictor(NamedTuple):
    """`model.apply(variables, inputs)` gives the logits, and the features that the head reads."""

    model: Classifier
    variables: Mapping[str, Any]

    def path(self, layer: str) -> str:
        """Where a layer of the main network is in `model`."""
        if isinstance(self.model.backbone, _TwoEncoders):
            return layer.replace(f"{FEATURE_LAYER}/", f"{FEATURE_LAYER}/{MAIN}/", 1)
        return layer

    def run(
        self,
        split: Split,
        prepare: Prepare,
        batch_size: int,
        names: Collection[str] = Outputs._fields,
        view: View = as_is,
    ) -> dict[str, np.ndarray]:
        """The "logits" and "features" of a whole split, computed on all devices."""
        evaluate = _evaluator(self.model, view, prepare, batch_size)
        # A view may mix the rows of a batch, which destroys nothing if they are sorted by class.
        return evaluate(self.variables, split, names, shuffled=view is not as_is)


def main_predictor(model: Classifier, variables: Variables) -> Predictor:
    """From the variables of all of a stage's networks."""
    main = variables[MAIN]
    if MAIN_LINK not in variables:
        return Predictor(model, main)
    joined: dict[str, Any] = {
        collection: {
            FEATURE_LAYER: {
                name: variables[name][collection][FEATURE_LAYER] for name in (MAIN, AUXILIARY)
            }
        }
        for collection in main
    }
    head = main["params"]["head"]
    kernel = jnp.concatenate([head["kernel"], variables[MAIN_LINK]["params"]["kernel"]])
    joined["params"]["head"] = {"kernel": kernel, "bias": head["bias"]}
    return Predictor(Classifier(_TwoEncoders(encoder=model.backbone), model.num_classes), joined)
