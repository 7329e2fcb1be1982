"""MobileNetV1 (Howard et al., 2017) for small images: the stem and the second block do not halve the image."""

from torch import nn

from effbench_methods.backbones.mobilenet import _activated

_STEM_WIDTH = 32
_BLOCKS = ((64, 1), (128, 1), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1))


def mobilenet_v1(channels: int, classes: int) -> nn.Sequential:
    layers, inputs = [_activated(channels, _STEM_WIDTH, 3)], _STEM_WIDTH
    for width, stride in _BLOCKS:
        layers += [_activated(inputs, inputs, 3, stride, groups=inputs), _activated(inputs, width, 1)]
        inputs = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))
