"""The residual blocks that can go whole, found by trying each module with its branches switched off."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True, slots=True)
class Block:
    """A module that passes its input on unchanged once its residual branches give zeros."""

    name: str
    ends: tuple[str, ...]  # The last layer of each branch.
    shape: tuple[int, ...]  # Of its input. The blocks of a stage share it.


@torch.no_grad()
def find_blocks(network: nn.Module, image: Tensor) -> list[Block]:
    inputs, finished = _watch(network, image)
    layers = [n for n in finished if isinstance(network.get_submodule(n), nn.Conv2d | nn.Linear | nn.BatchNorm2d)]
    blocks: list[Block] = []
    for name in finished:
        ends = [layer for layer in layers if layer.startswith(f"{name}.")]
        # A row of blocks is no block of its own.
        if name not in inputs or not ends or any(block.name.startswith(f"{name}.") for block in blocks):
            continue
        is_idle = partial(_is_idle, network, name, inputs[name])
        if not is_idle(ends):
            continue
        for layer in tuple(ends):
            if is_idle(others := [end for end in ends if end != layer]):
                ends = others
        blocks += [Block(name, tuple(ends), tuple(inputs[name].shape))] if ends else []
    return blocks


def _watch(network: nn.Module, image: Tensor) -> tuple[dict[str, Tensor], list[str]]:
    """The inputs of the modules that keep a tensor's shape; and all that ran once, in the order of their ends."""
    inputs: dict[str, Tensor] = {}
    runs: dict[str, int] = defaultdict(int)

    def begin(name: str, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if len(args) == 1 and not kwargs and isinstance(args[0], Tensor):
            inputs[name] = args[0].clone()

    def end(name: str, _: nn.Module, __: object, output: object) -> None:
        runs[name] += 1
        if name in inputs and not (isinstance(output, Tensor) and output.shape == inputs[name].shape):
            del inputs[name]

    with ExitStack() as hooks:
        for name, module in list(network.named_modules())[1:]:
            if any(module.children()):
                hooks.enter_context(module.register_forward_pre_hook(partial(begin, name), with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(partial(end, name)))
        network(image.clone())
    return inputs, [name for name, count in runs.items() if count == 1]


def _is_idle(network: nn.Module, name: str, x: Tensor, silenced: Sequence[str]) -> bool:
    with ExitStack() as hooks:
        for layer in silenced:
            hooks.enter_context(network.get_submodule(layer).register_forward_hook(lambda _, __, y: 0 * y))
        return bool(x.any()) and torch.equal(network.get_submodule(name)(x.clone()), x)
