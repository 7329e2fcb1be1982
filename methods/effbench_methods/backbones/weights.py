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
from effbench_methods.errors import MethodError
from effbench_methods.plain import ImageSpec

_WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")
_NESTS = ("state_dict", "model_state_dict", "model", "net")


def load_pretrained(model: str, spec: ImageSpec, path: Path) -> nn.Module:
    weights = _read(path)
    network = backbones.create(model, spec)
    problem = _mismatch(network, weights)
    if problem:
        fitting = [name for name in backbones.NAMES if _fits(name, spec, weights)]
        remedy = (
            f"It fits --model {fitting[0]}."
            if fitting
            else "Name the --model that it was trained as, and give --data with the same channels and classes."
        )
        raise MethodError(f"{path} does not fit {model}: {problem}. {remedy}")
    network.load_state_dict(weights)
    return network.eval()


def ends_of(model: str, path: Path) -> tuple[int, int]:
    """The input channels and the classes of a checkpoint, for when there are no images to tell them."""
    usual = ImageSpec(channels=3, height=32, width=32, classes=("0", "1"), mean=(0,), std=(1,))
    layers = backbones.create(model, usual).named_modules()
    first, *_, last = (f"{name}.weight" for name, layer in layers if isinstance(layer, nn.Conv2d | nn.Linear))
    weights = _read(path)
    if first not in weights or last not in weights or weights[first].ndim < 2:
        return usual.channels, len(usual.classes)  # Loading it will say what does not fit.
    return weights[first].shape[1], len(weights[last])


def _read(path: Path) -> dict[str, Tensor]:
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


def _fits(model: str, spec: ImageSpec, weights: Mapping[str, Tensor]) -> bool:
    try:
        with torch.device("meta"):  # Only the shapes are needed.
            return not _mismatch(backbones.create(model, spec), weights)
    except MethodError:  # It does not take images of this size.
        return False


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
