"""Turns a residual network into one whose stages can skip their trailing blocks."""

import math
import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from torch import Tensor, nn

from effbench_methods.adaptive_depth.stages import Stage, blank_images, find_stages, is_norm, shapes_only
from effbench_methods.errors import MethodError

_SHORTCUT = re.compile("downsample|shortcut")
_STOCHASTIC_DEPTH = ("StochasticDepth", "DropPath")  # torchvision's and timm's.


class Skipped(nn.Identity):
    """Stands where a block was, so that the others keep their names and places."""

    def forward(self, input: Tensor, *_: Any, **__: Any) -> Tensor:
        return input


class Switch(nn.Module):
    """One module for when its stage runs in full, and another for when it skips."""

    def __init__(self, full: nn.Module, skipping: nn.Module, stage: int) -> None:
        super().__init__()
        self.full = full
        self.skipping = skipping
        self.stage = stage
        self.skip = False

    def side(self, skip: bool) -> nn.Module:
        return self.skipping if skip else self.full

    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self.side(self.skip)(*inputs, **named)


class AdaptiveNetwork(nn.Module):
    """A copy of a backbone, with a switch at every skippable block and at every doubled norm."""

    def __init__(self, backbone: nn.Module, mandatory_share: float = 0.5) -> None:
        super().__init__()
        self.stages = find_stages(backbone)
        self.skippable = [stage.blocks[_mandatory_count(stage, mandatory_share) :] for stage in self.stages]
        self.backbone = deepcopy(backbone)
        self.switches: dict[str, Switch] = {}
        self.statistics: dict[str, dict[str, Tensor]] = {}  # Of the variants whose norms have been estimated again.
        for index in range(len(self.stages)):
            for name, skipping in list(self._skipping_sides(index)):
                self.switches[name] = Switch(self.backbone.get_submodule(name), skipping, index)
                self.backbone.set_submodule(name, self.switches[name])
        skip_copies = vars(self.backbone).pop("skip_copies", {})
        self.came_adaptive = bool(skip_copies)  # From a checkpoint that was trained this way.
        if skip_copies:
            self._load_skip_copies(skip_copies)
        self._require_running()

    def forward(self, x: Tensor, skips: str) -> Tensor:
        self.check(skips)
        for switch in self.switches.values():
            switch.skip = skips[switch.stage] == "T"
        logits: Tensor = self.backbone(x)
        return logits

    def extract(self, skips: str) -> nn.Module:
        """An ordinary network that holds only what this variant runs."""
        self.check(skips)
        sides = {id(switch): deepcopy(switch.side(skips[switch.stage] == "T")) for switch in self.switches.values()}
        return deepcopy(self.backbone, sides).eval()

    def check(self, skips: str) -> None:
        if len(skips) != len(self.stages) or set(skips) - {"T", "F"}:
            raise MethodError(f"A variant is {len(self.stages)} letters, each T (skip) or F (keep), not {skips!r}.")

    def _skipping_sides(self, index: int) -> Iterator[tuple[str, nn.Module]]:
        stage, skippable = self.stages[index], self.skippable[index]
        yield from ((name, deepcopy(self.backbone.get_submodule(name))) for name in stage.norms)
        yield from ((block, Skipped()) for block in skippable)
        for block in stage.blocks[: -len(skippable)]:
            for name, module in self.backbone.get_submodule(block).named_modules():
                if is_norm(module) and not _SHORTCUT.match(name):
                    yield f"{block}.{name}", deepcopy(module)
                elif type(module).__name__ in _STOCHASTIC_DEPTH:
                    yield f"{block}.{name}", nn.Identity()

    def _load_skip_copies(self, weights: Mapping[str, Tensor]) -> None:
        copies = {name: switch.skipping for name, switch in self.switches.items() if is_norm(switch.full)}
        wanted = {
            key: value for name, norm in copies.items() for key, value in norm.state_dict(prefix=f"{name}.").items()
        }
        if differing := sorted(wanted.keys() ^ weights.keys()):
            raise MethodError(
                f"The checkpoint doubles other norms than these stages do, such as {differing[0]}. Give the "
                "mandatory_share that it was trained with, which is 0.5 for the published ones."
            )
        for key, value in wanted.items():
            value.copy_(weights[key])

    def _require_running(self) -> None:
        try:
            with blank_images(self.backbone).device:
                shapes_only(self)(blank_images(self.backbone).clone(), "T" * len(self.stages))
        except Exception as error:  # It may be anyone's code.
            raise MethodError(
                f"The network does not run without its skippable blocks: {error!r}. Its code must only call its "
                "blocks and norms, and not reach into them."
            ) from error


def _mandatory_count(stage: Stage, share: float) -> int:
    return min(math.ceil(len(stage.blocks) * share), len(stage.blocks) - 1)
