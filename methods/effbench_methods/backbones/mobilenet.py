"""MobileNetV1 (Howard et al., 2017) and V2 (Sandler et al., 2018) for small images: two early strides are left out."""

from torch import Tensor, nn

# Expansion, width, number of blocks and first stride.
_STAGES = ((1, 16, 1, 1), (6, 24, 2, 1), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))
# Width and stride.
_V1_BLOCKS = ((64, 1), (128, 1), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1))
_STEM_WIDTH, _HEAD_WIDTH = 32, 1280


def _activated(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU6(inplace=True))


def mobilenet_v1(channels: int, classes: int) -> nn.Sequential:
    layers, inputs = [_activated(channels, _STEM_WIDTH, 3)], _STEM_WIDTH
    for width, stride in _V1_BLOCKS:
        layers += [_activated(inputs, inputs, 3, stride, groups=inputs), _activated(inputs, width, 1)]
        inputs = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        hidden = inputs * expansion
        self.residual = stride == 1 and inputs == outputs
        self.conv = nn.Sequential(
            *([_activated(inputs, hidden, 1)] if expansion > 1 else []),
            _activated(hidden, hidden, 3, stride, groups=hidden),
            nn.Conv2d(hidden, outputs, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = self.conv(x)
        return branch.add_(x) if self.residual else branch


class MobileNetV2(nn.Module):
    """Its weights have the names of torchvision's."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(_activated(channels, _STEM_WIDTH, 3))
        inputs = _STEM_WIDTH
        for expansion, width, blocks, stride in _STAGES:
            for index in range(blocks):
                self.features.append(InvertedResidual(inputs, width, 1 if index else stride, expansion))
                inputs = width
        self.features.append(_activated(inputs, _HEAD_WIDTH, 1))
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(_HEAD_WIDTH, classes))

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.pool(self.features(x)).flatten(1))
        return logits
