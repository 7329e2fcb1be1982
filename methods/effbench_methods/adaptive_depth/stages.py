"""Finds a network's residual stages by watching it run once, on tensors that have shapes but no values."""

from collections import Counter
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from effbench_methods.errors import MethodError

_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
_UNIFORM_STAGES = 4  # Into which a network of equal blocks, such as a ViT, is cut.


@dataclass(slots=True)
class Stage:
    """Modules by name, in running order."""

    blocks: list[str]  # The first may change the size or the width, and no other does.
    channels_last: bool  # Of the tensors between its blocks.
    norms: list[str] = field(default_factory=list)  # Outside any stage's blocks, but following this one's flag.


@dataclass(slots=True)
class _Call:
    name: str
    module: nn.Module
    source: Tensor
    source_node: Any  # As it was before the call, which may change `source` in place.
    result: Tensor | None = None
    is_residual: bool = False


def shapes_only(network: nn.Module) -> nn.Module:
    """A copy on the meta device, which takes no memory and runs at once."""
    empties: dict[int, Any] = {id(p): nn.Parameter(p.detach().to("meta")) for p in network.parameters()}
    for module in network.modules():
        tensors = (*module.buffers(recurse=False), *vars(module).values())
        empties |= {id(tensor): tensor.to("meta") for tensor in tensors if isinstance(tensor, Tensor)}
    return deepcopy(network, empties).eval()


def blank_images(network: nn.Module) -> Tensor:
    """Two images for `shapes_only(network)`, of the size that the network was made for."""
    channels = next((layer.in_channels for layer in network.modules() if isinstance(layer, nn.Conv2d)), 3)
    return torch.empty(2, *getattr(network, "image_shape", (channels, 224, 224)), device="meta", requires_grad=True)


def find_stages(network: nn.Module) -> list[Stage]:
    """A stage is two or more blocks in a row, of which all but perhaps the first add their input to their result."""
    calls = _watch(shapes_only(network))
    runs = [run for run in _runs(calls) if len(run) > 1]
    if not runs:
        raise MethodError(
            "Adaptive depth needs a residual stage: two or more blocks in a row, each a module that adds its input to "
            "its result. This network has none. Choose a --model such as a ResNet or a ViT, or another --suite."
        )
    if len(runs) == 1:
        run, count = runs[0], min(_UNIFORM_STAGES, len(runs[0]) // 2)
        runs = [run[start:end] for start, end in pairwise(len(run) * n // count for n in range(count + 1))]
    stages = [Stage([call.name for call in run], not _holds(run[-1].module, nn.Conv2d)) for run in runs]
    _assign_norms(calls, stages, at_the_ends=type(runs[0][0].module).__name__ == "InvertedResidual")
    return stages


def is_norm(module: nn.Module) -> bool:
    return isinstance(module, _NORMS)


def _watch(network: nn.Module) -> list[_Call]:
    """The modules that ran once, from one tensor to another, in the order in which they began."""
    calls: dict[str, _Call] = {}
    counts: Counter[str] = Counter()

    def begin(name: str, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        counts[name] += 1
        if inputs and isinstance(inputs[0], Tensor):
            calls[name] = _Call(name, module, inputs[0], inputs[0].grad_fn)

    def end(name: str, module: nn.Module, _: object, result: object) -> None:
        if (call := calls.get(name)) and isinstance(result, Tensor):
            call.result = result
            keeps_shape = result.shape == call.source.shape and _holds(module, nn.Conv2d | nn.Linear)
            call.is_residual = keeps_shape and _adds_back(result.grad_fn, call.source_node)

    with ExitStack() as hooks, torch.enable_grad():
        for name, module in list(network.named_modules())[1:]:
            hooks.enter_context(module.register_forward_pre_hook(partial(begin, name)))
            hooks.enter_context(module.register_forward_hook(partial(end, name)))
        try:
            with torch.device("meta"):
                network(blank_images(network).clone())
        except Exception as error:  # It may be anyone's code.
            raise MethodError(
                f"Adaptive depth could not follow the network's layers: {error!r}. Its code must not depend on the "
                "values in its images."
            ) from error
    return [call for call in calls.values() if counts[call.name] == 1 and call.result is not None]


def _holds(module: nn.Module, kind: Any) -> bool:
    return any(isinstance(layer, kind) for layer in module.modules())


def _adds_back(result: Any, source: Any) -> bool:
    """Whether autograd's graph leads from `result` to `source` through a sum, and past no weight or gate."""
    waiting, seen = [(result, False)], set()
    while waiting:
        node, summed = step = waiting.pop()
        if node is source and summed:
            return True
        if node is None or node is source or step in seen:
            continue
        seen.add(step)
        inputs = [earlier for earlier, _ in node.next_functions if earlier is not None]
        if len(inputs) == 1 or node.name().startswith("AddBackward"):
            waiting += [(earlier, summed or len(inputs) > 1) for earlier in inputs]
    return False


def _runs(calls: list[_Call]) -> list[list[_Call]]:
    residual = [call for call in calls if call.is_residual]
    # A list of residual blocks is residual itself, so the blocks are the innermost.
    blocks = [call for call in residual if not any(other.name.startswith(f"{call.name}.") for other in residual)]
    runs: list[list[_Call]] = []
    for block in blocks:
        if runs and runs[-1][-1].result is block.source:
            runs[-1].append(block)
        else:
            feeding = (call for call in calls if call.result is block.source and not call.is_residual)
            runs.append([*[call for call in feeding if type(call.module) is type(block.module)][:1], block])
    return runs


def _assign_norms(calls: list[_Call], stages: list[Stage], at_the_ends: bool) -> None:
    """Norms between stages follow the later one. For MobileNetV2, the paper's code doubles those at the ends too."""
    inside = tuple(f"{block}." for stage in stages for block in stage.blocks)
    firsts = {stage.blocks[0] for stage in stages}
    begun = 0
    for call in calls:
        begun += call.name in firsts
        if is_norm(call.module) and not call.name.startswith(inside) and (at_the_ends or 0 < begun < len(stages)):
            stages[min(begun, len(stages) - 1)].norms.append(call.name)
