"""Backbones that timm defines, so that its published checkpoints load."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from effbench_methods.errors import MethodError
from effbench_methods.plain import ImageSpec

if TYPE_CHECKING:
    from torch import nn

_VIT_TINY = "vit_tiny_patch16_224"
# By name: timm's name, the usual side of an image, and changes to timm's settings.
MODELS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "resnet18": ("resnet18", 224, {}),
    "vit-tiny": (_VIT_TINY, 224, {"patch_size": 16}),
    "small-vit": (_VIT_TINY, 32, {"patch_size": 4, "embed_dim": 64, "depth": 4, "num_heads": 4, "mlp_ratio": 2}),
}


def usual_side(name: str) -> int:
    """Our own backbones are all made for small images."""
    return MODELS[name][1] if name in MODELS else 32


def create(name: str, spec: ImageSpec) -> nn.Module:
    import timm

    timm_name, _, settings = MODELS[name]
    if patch_px := settings.get("patch_size"):
        if spec.height % patch_px or spec.width % patch_px:
            raise MethodError(
                f"{name} cuts images into patches of {patch_px} pixels. Give a --resolution that divides."
            )
        settings = settings | {"img_size": (spec.height, spec.width)}
    return timm.create_model(timm_name, in_chans=spec.channels, num_classes=len(spec.classes), **settings)
