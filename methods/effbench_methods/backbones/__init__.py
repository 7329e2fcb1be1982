"""Networks by name. Names are checked without importing torch."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from effbench_methods.backbones import library
from effbench_methods.errors import MethodError
from effbench_methods.plain import ImageSpec

if TYPE_CHECKING:
    from torch import nn

DEFAULT = "small-resnet"
_RESNETS = ("resnet20", "resnet32", "resnet44", "resnet56")
NAMES = (DEFAULT, *_RESNETS, "vgg16", "wrn-28-2", "mobilenet-v1", "mobilenet-v2", *library.MODELS)
_WIDE = re.compile(r"wrn-([1-9]\d?)-([1-9]\d?)", re.ASCII)


def check_name(name: str) -> None:
    if wide := _WIDE.fullmatch(name):
        if int(wide[1]) not in range(10, 100, 6):
            raise MethodError(f"The depth of {name} must be 6n + 4, such as 16, 22, 28 or 40.")
    elif name not in NAMES:
        raise MethodError(f"Unknown model {name!r}. Choose from: {', '.join(NAMES)}, or another wrn-DEPTH-WIDTH.")


def create(name: str, spec: ImageSpec) -> nn.Module:
    """A freshly initialised network."""
    from effbench_methods.backbones.mobilenet import MobileNetV2, mobilenet_v1
    from effbench_methods.backbones.resnet import ResNet
    from effbench_methods.backbones.vgg import Vgg16
    from effbench_methods.backbones.wide_resnet import WideResNet

    check_name(name)
    ends = spec.channels, len(spec.classes)
    if name == DEFAULT:
        return ResNet(*ends, blocks_per_stage=2, stem_stride=2, project=True)
    if name in library.MODELS:
        return library.create(name, spec)
    if name == "mobilenet-v1":
        return mobilenet_v1(*ends)
    if name == "vgg16":
        return Vgg16(*ends)
    if name == "mobilenet-v2":
        return MobileNetV2(*ends)
    if wide := _WIDE.fullmatch(name):
        return WideResNet(*ends, blocks_per_stage=(int(wide[1]) - 4) // 6, widening=int(wide[2]))
    depth = int(name.removeprefix("resnet"))
    return ResNet(*ends, blocks_per_stage=(depth - 2) // 6, stem_stride=1, project=False)
