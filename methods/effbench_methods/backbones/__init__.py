"""Networks by name. Names are checked without importing torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from effbench_methods.errors import MethodError
from effbench_methods.plain import ImageSpec

if TYPE_CHECKING:
    from torch import nn

DEFAULT = "small-resnet"
NAMES = (DEFAULT, "resnet20", "resnet32", "resnet44", "resnet56")


def check_name(name: str) -> None:
    if name not in NAMES:
        raise MethodError(f"Unknown model {name!r}. Choose from: {', '.join(NAMES)}.")


def create(name: str, spec: ImageSpec) -> nn.Module:
    """A freshly initialised network."""
    from effbench_methods.backbones.resnet import ResNet

    check_name(name)
    if name == DEFAULT:
        return ResNet(spec.channels, len(spec.classes), blocks_per_stage=2, stem_stride=2, project=True)
    depth = int(name.removeprefix("resnet"))
    return ResNet(spec.channels, len(spec.classes), blocks_per_stage=(depth - 2) // 6, stem_stride=1, project=False)
