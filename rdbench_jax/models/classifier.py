"""A classifier: any backbone, and a linear head on its features."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import FrozenDict

from rdbench_jax._core.fields import Field
from rdbench_jax.models.cpu.switch import plain_forms
from rdbench_jax.models.layers import Bottleneck

BOTTLENECK_LAYER = "bottleneck"

Colour = tuple[float, float, float]
IMAGENET_PIXELS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # mean and standard deviation


class Backbone(nn.Module):
    """Maps inputs to features [N, D]. Parameters and statistics are float32 whatever `dtype` is.

    A subclass defines `encode`, and passes each of its `LAYERS` through `run`.
    """

    LAYERS: ClassVar[tuple[str, ...]] = ()  # the submodules that `frozen` counts, in order
    MODALITIES: ClassVar[tuple[str, ...]] = ("image",)
    MONITORED: ClassVar[tuple[str, ...]] = ()
    PRETRAINED: ClassVar[str] = ""  # its usual weights, or "" if it can't load any
    SIZED_BY_WEIGHTS: ClassVar[bool] = False  # its sizes and preprocessing come from a checkpoint
    UNUSED: ClassVar[tuple[str, ...]] = ()  # patterns of the heads and buffers in checkpoints
    FIELDS: ClassVar[Mapping[str, Field]] = {}  # its own in `config.backbone`; see `settings`

    axis_name: Any = None
    dtype: str = "float32"
    frozen: int = 0
    bottleneck: int = 0
    bottleneck_gain: float = 1.0
    plain_forms: bool = False
    settings: Mapping[str, Any] = FrozenDict()  # the values of `FIELDS`
    rematerialize: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        with plain_forms(self.plain_forms):
            features = self.encode(x, train)
        if not self.bottleneck:
            return features
        sizes = self.bottleneck, self.bottleneck_gain
        return Bottleneck(*sizes, self.axis_name, name=BOTTLENECK_LAYER)(features, train)

    def encode(self, x: jax.Array, train: bool) -> jax.Array:
        """The features [N, D] of a batch. It may make submodules, as `nn.compact` allows."""
        raise NotImplementedError

    @classmethod
    def for_weights(cls, weights: str, **fields: Any) -> Self:
        """A backbone of the sizes that `weights` needs."""
        return cls(**fields)

    @classmethod
    def pixel_statistics(cls, weights: str) -> tuple[Colour, Colour]:
        """The mean and standard deviation of RGB, from 0 to 1, that normalise photographs.

        They are ImageNet's, unless a subclass knows that `weights` was trained with others.
        """
        return IMAGENET_PIXELS

    @classmethod
    def torch_name(cls, path: tuple[str, ...]) -> str:
        """PyTorch's name for the variable at `path`. A backbone with `PRETRAINED` defines it."""
        raise NotImplementedError

    @classmethod
    def plain_name(cls, stored: str) -> str:
        """A tensor's name in a checkpoint, as `torch_name` would spell it."""
        return stored

    @classmethod
    def unpacked(cls, tensors: dict[str, Any]) -> dict[str, Any]:
        """A checkpoint's tensors, with any that hold several variables taken apart."""
        return tensors

    def check_weights(self, weights: str, names: Collection[str]) -> None:
        """Refuses a checkpoint, with tensors of these names, that fits but computes otherwise."""

    @property
    def layer_names(self) -> tuple[str, ...]:
        return self.LAYERS

    @property
    def frozen_layers(self) -> tuple[str, ...]:
        return self.layer_names[: self.frozen]

    def run(self, layer: nn.Module, x: Any, train: bool) -> Any:
        """A frozen layer runs in inference mode, and the backward pass stops at its output."""
        if layer.name in self.frozen_layers:
            return jax.lax.stop_gradient(layer(x, False))
        if train and self.rematerialize:
            return nn.remat(lambda layer, x: layer(x, True))(layer, x)
        return layer(x, train)


class Outputs(NamedTuple):
    """What a classifier gives for a batch."""

    logits: jax.Array  # [N, K]
    features: jax.Array  # [N, D], the head's input


class Classifier(nn.Module):
    backbone: Backbone
    num_classes: int

    @nn.compact
    def __call__(self, inputs: jax.Array, train: bool = False) -> Outputs:
        features = self.backbone(inputs, train).astype(jnp.float32)
        return Outputs(nn.Dense(self.num_classes, name="head")(features), features)
