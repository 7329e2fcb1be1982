"""Reads the checkpoints that Kang and Lee publish for adaptive depth, as weights of torchvision's own modules."""

import re
from collections.abc import Mapping

from torch import Tensor

_SKIP_COPY = re.compile(r"_skip(?=\.\w+$)")
_MOBILENET_KEY = re.compile(r"features\.(\d)(?:\.(\d))?(?:\.conv\.(\d))?\.(conv_layer|norm)\.(\w+)")
_MOBILENET_STARTS = (0, 1, 2, 4, 7, 11, 14, 17, 18, 19)  # Where each of their stages begins in torchvision's flat list.


def split(weights: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The super-net's weights, and the skip copies of its norms under the same names. Other checkpoints have none."""
    if not any(_SKIP_COPY.search(key) and _SKIP_COPY.sub("", key) in weights for key in weights):
        return dict(weights), {}
    renamed = _from_swin if "pre.0.weight" in weights else _from_mobilenet
    ordinary: dict[str, Tensor] = {}
    skip_copies: dict[str, Tensor] = {}
    for key, value in weights.items():
        (skip_copies if _SKIP_COPY.search(key) else ordinary)[renamed(_SKIP_COPY.sub("", key))] = value
    ordinary.pop("n_averaged", None)  # Averaged weights carry their count.
    return ordinary, skip_copies


def _from_swin(key: str) -> str:
    """Their patch embedding stands apart, and torchvision's is the first of the features."""
    shifted = re.sub(r"^features\.(\d+)", lambda found: f"features.{int(found[1]) + 1}", key)
    return re.sub(r"^pre\.", "features.0.", shifted)


def _from_mobilenet(key: str) -> str:
    """The keys of ResNets and ViTs do not match, and need no change."""
    if not (found := _MOBILENET_KEY.fullmatch(key)):
        return key
    stage, block, layer, part, tensor = found.groups()
    place, is_norm = f"features.{_MOBILENET_STARTS[int(stage)] + int(block or 0)}", int(part == "norm")
    if layer is None:
        return f"{place}.{is_norm}.{tensor}"
    is_projection = int(layer) == (1 if stage == "1" else 2)  # torchvision does not group it with its norm.
    return f"{place}.conv.{int(layer) + is_norm if is_projection else f'{layer}.{is_norm}'}.{tensor}"
