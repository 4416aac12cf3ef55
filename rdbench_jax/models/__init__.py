"""Flax Linen classifiers: a backbone, and a linear head on its features."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from rdbench_jax._arrays import AxisName
from rdbench_jax.models.cnn import SmallCNN
from rdbench_jax.models.mlp import MLP
from rdbench_jax.models.resnet import ResNet18, ResNet20

# Each takes the fields `axis_name` and `dtype`, and names its layers to watch in `MONITORED`.
BACKBONES: dict[str, Any] = {
    "mlp": MLP,
    "cnn": SmallCNN,
    "resnet18": ResNet18,
    "resnet20": ResNet20,
}

FEATURE_LAYER = "backbone"


class Outputs(NamedTuple):
    logits: jax.Array  # [N, K]
    features: jax.Array  # [N, D], the head's input


class Classifier(nn.Module):
    backbone: nn.Module
    num_classes: int

    @nn.compact
    def __call__(self, inputs: jax.Array, train: bool = False) -> Outputs:
        features = self.backbone(inputs, train).astype(jnp.float32)
        return Outputs(nn.Dense(self.num_classes, name="head")(features), features)


def build_model(
    name: str,
    num_classes: int,
    axis_name: AxisName = None,
    dtype: str = "float32",
    weights: str = "",
    frozen: int = 0,
) -> Classifier:
    """Batch norm pools its statistics over `axis_name`. The backbone computes in `dtype`."""
    return Classifier(BACKBONES[name](axis_name=axis_name, dtype=dtype), num_classes)


def load_backbone(model: Classifier, weights: str, variables: Any) -> Any:
    raise NotImplementedError


def trainable(model: Classifier, params: Any) -> Any:
    raise NotImplementedError


def monitored_layers(name: str) -> tuple[str, ...]:
    return (*(f"{FEATURE_LAYER}/{layer}" for layer in BACKBONES[name].MONITORED), FEATURE_LAYER)
