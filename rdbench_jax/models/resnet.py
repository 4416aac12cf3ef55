"""Residual networks. All but ResNet-20 load torchvision's, timm's and transformers' tensors."""

import functools
import re
from collections.abc import Collection
from typing import Any, ClassVar

import flax.linen as nn
import jax

from rdbench_jax.models.checkpoint import CONFIG, check_assumed, locate_optional, read_json
from rdbench_jax.models.classifier import IMAGENET_PIXELS, Backbone, Colour
from rdbench_jax.models.cpu.convolution import max_pool
from rdbench_jax.models.layers import ConvNorm
from rdbench_jax.models.preprocessing import read_pixel_statistics

_TORCH_NORM = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
# A convolution and its norm, as transformers names them.
_UNIT = re.compile(
    r"(?:resnet\.)?(?:embedder\.embedder|encoder\.stages\.(?P<stage>\d+)\.layers\.(?P<block>\d+)"
    r"\.(?:shortcut|layer\.(?P<unit>\d+)))\.(?P<part>convolution|normalization)\.(?P<leaf>\w+)"
)
# In transformers' config, another value would change the arithmetic but not the tensors' shapes.
_ASSUMED = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}


class _Stage(nn.Module):
    """Blocks of one width. The first one strides, in its 3 x 3 convolution."""

    channels: int
    num_blocks: int
    stride: int
    axis_name: Any
    dtype: str
    bottleneck: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        conv = functools.partial(ConvNorm, axis_name=self.axis_name, dtype=self.dtype)
        for index in range(1, self.num_blocks + 1):
            stride, block = self.stride if index == 1 else 1, f"block{index}"
            if self.bottleneck:
                y = conv(self.channels, kernel=1, name=f"{block}a")(x, train)
                y = conv(self.channels, stride=stride, name=f"{block}b")(y, train)
                y = conv(4 * self.channels, kernel=1, relu=False, name=f"{block}c")(y, train)
            else:
                y = conv(self.channels, stride=stride, name=f"{block}a")(x, train)
                y = conv(self.channels, relu=False, name=f"{block}b")(y, train)
            if stride != 1 or x.shape[-1] != y.shape[-1]:
                shortcut = conv(y.shape[-1], kernel=1, stride=stride, relu=False, name="shortcut")
                x = shortcut(x, train)
            x = nn.relu(x + y)
        return x


class ImageNetResNet(Backbone):
    LAYERS: ClassVar[tuple[str, ...]] = ("stem", "stage1", "stage2", "stage3", "stage4")
    MONITORED: ClassVar[tuple[str, ...]] = ("stage1", "stage2", "stage3")
    UNUSED: ClassVar[tuple[str, ...]] = ("fc.*", "classifier.1.*", "*.num_batches_tracked")
    BLOCKS: ClassVar[tuple[int, ...]]
    BOTTLENECK: ClassVar[bool]

    def encode(self, x: jax.Array, train: bool) -> jax.Array:
        shared = {"axis_name": self.axis_name, "dtype": self.dtype}
        x = self.run(ConvNorm(64, kernel=7, stride=2, name="stem", **shared), x, train)
        x = max_pool(x)
        for depth, blocks in enumerate(self.BLOCKS, start=1):
            sizes = 32 * 2**depth, blocks, min(depth, 2)
            stage = _Stage(*sizes, bottleneck=self.BOTTLENECK, name=f"stage{depth}", **shared)
            x = self.run(stage, x, train)
        return x.mean(axis=(1, 2))

    @classmethod
    def torch_name(cls, path: tuple[str, ...]) -> str:
        layer, unit = path[0].replace("stage", "layer"), path[1]
        if layer == "stem":
            conv, norm = "conv1", "bn1"
        elif unit == "shortcut":
            conv, norm = f"{layer}.0.downsample.0", f"{layer}.0.downsample.1"
        else:
            block = f"{layer}.{int(unit[:-1].removeprefix('block')) - 1}"
            number = "abc".index(unit[-1]) + 1
            conv, norm = f"{block}.conv{number}", f"{block}.bn{number}"
        return f"{conv}.weight" if path[-1] == "kernel" else f"{norm}.{_TORCH_NORM[path[-1]]}"

    @classmethod
    def plain_name(cls, stored: str) -> str:
        if not (found := _UNIT.fullmatch(stored)):
            return stored
        is_norm = found["part"] == "normalization"
        part = "bn" if is_norm else "conv"
        if not found["stage"]:
            return f"{part}1.{found['leaf']}"
        unit = f"{part}{int(found['unit']) + 1}" if found["unit"] else f"downsample.{int(is_norm)}"
        return f"layer{int(found['stage']) + 1}.{found['block']}.{unit}.{found['leaf']}"

    @classmethod
    def transformers_name(cls, plain: str) -> str:
        """The way back from `plain_name`."""
        *place, unit, leaf = plain.replace("downsample.", "downsample").split(".")
        part = (
            "convolution" if unit.startswith("conv") or unit == "downsample0" else "normalization"
        )
        if not place:
            return f"embedder.embedder.{part}.{leaf}"
        unit = "shortcut" if unit.startswith("downsample") else f"layer.{int(unit[-1]) - 1}"
        return f"encoder.stages.{int(place[0][-1]) - 1}.layers.{place[1]}.{unit}.{part}.{leaf}"

    @classmethod
    def pixel_statistics(cls, weights: str) -> tuple[Colour, Colour]:
        # timm's own ResNets all have ImageNet's, so the hub needn't be asked.
        if not weights or weights.startswith("timm/") or not locate_optional(weights, CONFIG):
            return IMAGENET_PIXELS
        return read_pixel_statistics(weights, IMAGENET_PIXELS)

    def check_weights(self, weights: str, names: Collection[str]) -> None:
        if any(map(_UNIT.fullmatch, names)) and (path := locate_optional(weights, CONFIG)):
            check_assumed(path, read_json(path), _ASSUMED)


class ResNet18(ImageNetResNet):
    PRETRAINED: ClassVar[str] = "timm/resnet18.a1_in1k"
    BLOCKS: ClassVar[tuple[int, ...]] = (2, 2, 2, 2)
    BOTTLENECK: ClassVar[bool] = False


class ResNet34(ImageNetResNet):
    PRETRAINED: ClassVar[str] = "timm/resnet34.a1_in1k"
    BLOCKS: ClassVar[tuple[int, ...]] = (3, 4, 6, 3)
    BOTTLENECK: ClassVar[bool] = False


class ResNet50(ImageNetResNet):
    PRETRAINED: ClassVar[str] = "timm/resnet50.a1_in1k"
    BLOCKS: ClassVar[tuple[int, ...]] = (3, 4, 6, 3)
    BOTTLENECK: ClassVar[bool] = True


class ResNet101(ImageNetResNet):
    PRETRAINED: ClassVar[str] = "timm/resnet101.a1_in1k"
    BLOCKS: ClassVar[tuple[int, ...]] = (3, 4, 23, 3)
    BOTTLENECK: ClassVar[bool] = True


class ResNet20(Backbone):
    """For 32 px images. Where the width changes, the shortcut is a 1 x 1 convolution."""

    LAYERS: ClassVar[tuple[str, ...]] = ("stem", "stage1", "stage2", "stage3")
    MONITORED: ClassVar[tuple[str, ...]] = ("stage1", "stage2")

    def encode(self, x: jax.Array, train: bool) -> jax.Array:
        shared = {"axis_name": self.axis_name, "dtype": self.dtype}
        x = self.run(ConvNorm(16, name="stem", **shared), x, train)
        for depth, channels in enumerate((16, 32, 64), start=1):
            stage = _Stage(channels, 3, min(depth, 2), name=f"stage{depth}", **shared)
            x = self.run(stage, x, train)
        return x.mean(axis=(1, 2))


BACKBONES = {
    "resnet18": ResNet18,
    "resnet20": ResNet20,
    "resnet34": ResNet34,
    "resnet50": ResNet50,
    "resnet101": ResNet101,
}
