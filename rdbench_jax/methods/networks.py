"""The model that a method predicts with, whatever networks it trained."""

import functools
import zlib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.dataset import Prepare, Split
from rdbench_jax.evaluation.forward import Evaluator
from rdbench_jax.methods.stage import AUXILIARY, MAIN, MAIN_LINK, View, as_is
from rdbench_jax.models import FEATURE_LAYER, Classifier, Outputs
from rdbench_jax.models.layers import Backbone

Variables = dict[str, dict[str, Any]]  # network -> Flax collection -> tree


class Reading(NamedTuple):
    """How a network reads a whole split."""

    batch_size: int
    view: View = as_is
    stream: tuple[int, ...] = ()  # the seed of the view's draws

    @classmethod
    def of(cls, config: ConfigDict, network: str = MAIN, view: View = as_is) -> "Reading":
        if view is as_is:
            return cls(config.train.eval_batch_size)
        # A view's draws depend on the batches, so it gets those of training, whatever else is set.
        return cls(config.train.batch_size, view, (config.seed, zlib.crc32(network.encode())))

    def rng(self) -> np.random.Generator | None:
        """Shuffles too: a view that mixes rows destroys nothing if they are sorted by class."""
        return np.random.default_rng(self.stream) if self.stream else None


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
        reading: Reading,
        names: Collection[str] = Outputs._fields,
    ) -> dict[str, np.ndarray]:
        """The "logits" and "features" of a whole split, computed on all devices."""
        evaluate = _evaluator(self.model, reading.view, prepare, reading.batch_size)
        return evaluate(self.variables, split, names, reading.rng())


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
