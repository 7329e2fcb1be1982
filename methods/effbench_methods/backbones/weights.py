"""Loads a checkpoint strictly, without running any code from it."""

import argparse
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from effbench_methods import backbones
from effbench_methods.backbones import adaptive_checkpoints, heads, libraries
from effbench_methods.errors import MethodError
from effbench_methods.plain import ImageSpec

_WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")
_NESTS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights")
_SUGGESTED = ("resnet18", "resnet34", "resnet50", "resnet101", "mobilenetv2_100", "vit-tiny")


def load_pretrained(model: str, spec: ImageSpec, path: Path, new_head: bool = False) -> nn.Module:
    """With `new_head`, the file's own head, if it has one, is left out."""
    stored, skip_copies = adaptive_checkpoints.split(read(path))
    network = backbones.create(model, spec)
    weights = as_named_in(network, stored)
    if new_head:
        weights |= _state_of(network, heads.trial(network, spec, model)[0][-1])
    if problem := _mismatch(network, weights):
        other = next((name for name in _alternatives(model) if _fits(name, spec, stored)), None)
        remedy = f"It fits --model {other}." if other else "Name the --model and --resolution that it was trained with."
        raise MethodError(f"{path} does not fit {model}: {problem}. {remedy}")
    network.load_state_dict(weights)
    if skip_copies:
        vars(network)["skip_copies"] = skip_copies  # For adaptive depth.
    return network.eval()


def load_published(model: str, spec: ImageSpec, path: Path) -> nn.Module:
    """A library's network with that library's own weights, and a new head if the number of classes differs."""
    return backbones.sized(libraries.create(model, spec, read(path)), spec).eval()


def read(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix.lower() == ".safetensors":
            content = load_file(path)
        else:
            # Training scripts often save their options beside the weights.
            with torch.serialization.safe_globals([argparse.Namespace]):
                content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Damaged pickles raise errors of any type.
        raise MethodError(
            f"{path} is damaged, or holds objects other than weights, which are not loaded because they could run "
            'code. Save the weights alone: torch.save(model.state_dict(), "weights.pt").'
        ) from error
    if not isinstance(content, Mapping):
        raise MethodError(f"{path} holds no named weights. Save model.state_dict() in it.")
    state: Any = next((content[nest] for nest in _NESTS if isinstance(content.get(nest), Mapping)), content)
    return {_WRAPPER_PREFIXES.sub("", str(key)): value for key, value in state.items() if isinstance(value, Tensor)}


def as_named_in(network: nn.Module, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """A network may know how other code names its weights."""
    return dict(getattr(network, "own_names", dict)(weights))


def _state_of(network: nn.Module, layer: str) -> dict[str, Tensor]:
    return network.get_submodule(layer).state_dict(prefix=f"{layer}.")


def _alternatives(model: str) -> list[str]:
    namesake = [] if backbones.is_factory(model) or "/" in model else [f"torchvision/{model.replace('-', '_')}"]
    return [name for name in (*backbones.NAMES, *namesake, *_SUGGESTED) if name != model]


def _fits(model: str, spec: ImageSpec, weights: dict[str, Tensor]) -> bool:
    try:
        with torch.device("meta"):  # Only the shapes are needed.
            network = backbones.create(model, spec)
    except MethodError:  # There is none of that name, or it does not take images of this size.
        return False
    # Another number of classes is no obstacle.
    *_, head = (name for name, layer in network.named_modules() if isinstance(layer, heads.Layer))
    return not _mismatch(network, as_named_in(network, weights) | _state_of(network, head))


def _mismatch(network: nn.Module, weights: Mapping[str, Tensor]) -> str | None:
    wanted = network.state_dict()
    problems = {
        "it lacks": [key for key in wanted if key not in weights and not key.endswith("num_batches_tracked")],
        "it has extra": [key for key in weights if key not in wanted],
        "it has other shapes for": [
            f"{key} ({list(weights[key].shape)}, not {list(value.shape)})"
            for key, value in wanted.items()
            if key in weights and weights[key].shape != value.shape
        ],
    }
    for problem, keys in problems.items():
        if keys:
            return f"{problem} {', '.join(keys[:3])}" + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")
    return None
