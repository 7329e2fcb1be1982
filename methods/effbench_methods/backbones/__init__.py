"""Networks by name: our own, timm's, torchvision's and the user's. Importing this needs no torch."""

from __future__ import annotations

import os
import re
from difflib import get_close_matches
from typing import TYPE_CHECKING

from effbench_methods.errors import MethodError
from effbench_methods.once_for_all.names import MODELS as SUPERNETS
from effbench_methods.plain import ImageSpec

if TYPE_CHECKING:
    from torch import nn

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # Read when huggingface_hub is imported, which timm does.

DEFAULT = "small-resnet"
SMALL_VIT = "small-vit"
PHOTO_SIDE = 224
SMALL_SIDE = 32
_RESNETS = ("resnet20", "resnet32", "resnet44", "resnet56")
NAMES = (DEFAULT, *_RESNETS, "vgg16", "wrn-28-2", "mobilenet-v1", "mobilenet-v2", SMALL_VIT, *SUPERNETS)
_WIDE = re.compile(r"wrn-([1-9]\d?)-([1-9]\d?)", re.ASCII)
_LIBRARY = re.compile(r"((timm|torchvision)/)?\w+(\.[\w.-]+)?|vit-tiny", re.ASCII)
_FACTORY = re.compile(r"(\w+(\.\w+)*|.+\.py):\w+(\.\w+)*")


def is_built_in(name: str) -> bool:
    return name in NAMES or bool(_WIDE.fullmatch(name))


def usual_side(name: str) -> int:
    """Of the images that a network is taken to be made for, where no library says."""
    return SMALL_SIDE if is_built_in(name) and SUPERNETS.get(name, "small") == "small" else PHOTO_SIDE


def is_factory(name: str) -> bool:
    return bool(_FACTORY.fullmatch(name))


def unknown(name: str, nearest: list[str]) -> MethodError:
    hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    return MethodError(
        f"Unknown model {name!r}.{hint} Choose from: {', '.join(NAMES)}, another wrn-DEPTH-WIDTH, a name from timm or "
        "torchvision such as resnet18, or package.module:factory."
    )


def check_name(name: str) -> None:
    """As far as can be told without importing a library."""
    if (wide := _WIDE.fullmatch(name)) and int(wide[1]) not in range(10, 100, 6):
        raise MethodError(f"The depth of {name} must be 6n + 4, such as 16, 22, 28 or 40.")
    if not (is_built_in(name) or is_factory(name) or _LIBRARY.fullmatch(name)):
        raise unknown(name, get_close_matches(name, NAMES, 1, cutoff=0.8))


def create(name: str, spec: ImageSpec) -> nn.Module:
    """A freshly initialised network, or whatever the user's factory returns, with an output for each class."""
    check_name(name)
    return sized(_network(name, spec), spec)


def sized(network: nn.Module, spec: ImageSpec) -> nn.Module:
    """Note the shape of an image on the network, for methods that learn its structure by running it."""
    vars(network)["image_shape"] = spec.channels, spec.height, spec.width
    return network


def _network(name: str, spec: ImageSpec) -> nn.Module:
    from effbench_methods.backbones import factory, heads, libraries
    from effbench_methods.backbones.mobilenet import MobileNetV2, mobilenet_v1
    from effbench_methods.backbones.resnet import ResNet
    from effbench_methods.backbones.vgg import Vgg16
    from effbench_methods.backbones.wide_resnet import WideResNet

    if is_factory(name):
        return heads.for_classes(factory.call(name, spec), spec, name)
    if not is_built_in(name):
        return libraries.create(name, spec)
    ends = spec.channels, len(spec.classes)
    if name == DEFAULT:
        return ResNet(*ends, blocks_per_stage=2, stem_stride=2, project=True)
    if name in SUPERNETS:
        from effbench_methods.once_for_all.supernet import Supernet

        return Supernet(SUPERNETS[name], *ends)
    if name == SMALL_VIT:
        return libraries.create("vit-tiny", spec, patch_size=4, embed_dim=64, depth=4, num_heads=4, mlp_ratio=2)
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
