"""PyTorch twins of the package's models: the same layers, widths and arithmetic."""

import torch
from torch import Tensor, nn


def _conv_norm(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        if bottleneck:
            inner = outputs // 4
            sizes = (inputs, inner, 1), (inner, inner, 3, stride), (inner, outputs, 1)
        else:
            sizes = (inputs, outputs, 3, stride), (outputs, outputs)
        layers = [layer for size in sizes for layer in (_conv_norm(*size), nn.ReLU(inplace=True))]
        self.residual = nn.Sequential(*layers[:-1])
        same_shape = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same_shape else _conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(x).add_(self.shortcut(x)).relu_()


def _resnet(
    stem: list[nn.Module], inputs: int, depths: tuple[int, ...], bottleneck: bool = False
) -> nn.Module:
    layers, narrowest = stem, inputs * (4 if bottleneck else 1)
    for stage, depth in enumerate(depths):
        width = narrowest * 2**stage
        for block in range(depth):
            layers.append(_Block(inputs, width, 2 if stage and not block else 1, bottleneck))
            inputs = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10))


def _imagenet_stem() -> list[nn.Module]:
    return [_conv_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]


def resnet18() -> nn.Module:
    return _resnet(_imagenet_stem(), 64, (2, 2, 2, 2))


def resnet50() -> nn.Module:
    return _resnet(_imagenet_stem(), 64, (3, 4, 6, 3), bottleneck=True)


def resnet20() -> nn.Module:
    return _resnet([_conv_norm(3, 16), nn.ReLU(inplace=True)], 16, (3, 3, 3))


class _Dinov2(nn.Module):
    """The small one, at 224 px. Its factors on each branch would cost a little more."""

    def __init__(self) -> None:
        super().__init__()
        self.patches, self.norm = nn.Conv2d(3, 384, 14, 14), nn.LayerNorm(384)
        self.first, self.positions = (nn.Parameter(torch.zeros(1, n, 384)) for n in (1, 257))
        options = {"activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(384, 6, 1536, 0, **options) for _ in range(12))
        )

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.first.expand(x.shape[0], -1, -1), x], dim=1) + self.positions
        x = self.norm(self.blocks(x))
        return torch.cat([x[:, 0], x[:, 1:].mean(dim=1)], dim=1)


def dinov2() -> nn.Module:
    return _Dinov2()


def mlp() -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs in (28 * 28 * 3, 100, 100):
        layers += [nn.Linear(inputs, 100), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(100, 10))
