"""A trained model as one Linen classifier, and the backbones that join its parts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from rdbench_jax import metrics
from rdbench_jax.methods.stage import AUXILIARY, MAIN
from rdbench_jax.models import FEATURE_LAYER
from rdbench_jax.models.adapter import Adapted
from rdbench_jax.models.classifier import Backbone, Classifier


class TwoEncoders(Backbone):
    encoder: Any = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        features = [self.encoder.copy(name=name)(x, train) for name in (MAIN, AUXILIARY)]
        return jnp.concatenate(features, axis=1)


class Erased(Backbone):
    encoder: Any = None
    rank: int = 0

    def encode(self, x: jax.Array, train: bool) -> jax.Array:
        features = self.encoder(x, train).astype(jnp.float32)
        basis = self.param("basis", nn.initializers.zeros, (self.rank, features.shape[1]))
        return metrics.erase(features, basis)


class Joins(NamedTuple):
    """What a method has put around its network's backbone."""

    linked: bool = False
    erased: int = 0  # how many directions

    @classmethod
    def of(cls, backbone: Backbone) -> "Joins":
        backbone = backbone.adapter if isinstance(backbone, Adapted) else backbone
        if isinstance(backbone, Erased):
            return cls(isinstance(backbone.encoder, TwoEncoders), backbone.rank)
        return cls(isinstance(backbone, TwoEncoders))

    def around(self, backbone: Backbone) -> Backbone:
        backbone = TwoEncoders(encoder=backbone) if self.linked else backbone
        return Erased(encoder=backbone, rank=self.erased) if self.erased else backbone


class Predictor(NamedTuple):
    """`model.apply(variables, inputs)` gives the logits, and the features that the head reads."""

    model: Classifier
    variables: Mapping[str, Any]

    def path(self, layer: str) -> str:
        """Where a layer of the main network is in `model`."""
        backbone, inside = self.model.backbone, f"{FEATURE_LAYER}/"
        if isinstance(backbone, Adapted):
            backbone, inside = backbone.adapter, f"{inside}adapter/"
        if isinstance(backbone, Erased):
            backbone, inside = backbone.encoder, f"{inside}encoder/"
        if isinstance(backbone, TwoEncoders):
            inside += f"{MAIN}/"
        return layer.replace(f"{FEATURE_LAYER}/", inside, 1)
