"""PyTorch twins of the package's models: the same layers, widths and arithmetic."""

from torch import Tensor, nn


def _conv_norm(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            _conv_norm(inputs, outputs, stride=stride),
            nn.ReLU(inplace=True),
            _conv_norm(outputs, outputs),
        )
        same_shape = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same_shape else _conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(x).add_(self.shortcut(x)).relu_()


def _resnet(stem: list[nn.Module], widths: tuple[int, ...], depth: int) -> nn.Module:
    layers, inputs = stem, widths[0]
    for stage, width in enumerate(widths):
        for block in range(depth):
            layers.append(_Block(inputs, width, stride=2 if stage and not block else 1))
            inputs = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10))


def resnet18() -> nn.Module:
    stem = [_conv_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    return _resnet(stem, (64, 128, 256, 512), depth=2)


def resnet20() -> nn.Module:
    return _resnet([_conv_norm(3, 16), nn.ReLU(inplace=True)], (16, 32, 64), depth=3)


def mlp() -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs in (28 * 28 * 3, 100, 100):
        layers += [nn.Linear(inputs, 100), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(100, 10))
