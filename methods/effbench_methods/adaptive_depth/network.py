"""Turns a residual network into one whose stages can skip their trailing blocks."""

import math
from copy import deepcopy

from torch import Tensor, nn

from effbench_methods.errors import MethodError


class SkipAwareNorm(nn.Module):
    """Two whole copies of a norm: one for when its stage runs in full, and one for when it skips."""

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.full = norm
        self.skipping = deepcopy(norm)
        self.skip = False

    @property
    def active(self) -> nn.Module:
        return self.skipping if self.skip else self.full

    def forward(self, x: Tensor) -> Tensor:
        normalised: Tensor = self.active(x)
        return normalised


class SkippableStage(nn.Module):
    def __init__(self, blocks: list[nn.Module], mandatory_count: int) -> None:
        super().__init__()
        self.mandatory = nn.Sequential(*blocks[:mandatory_count])
        self.skippable = nn.Sequential(*blocks[mandatory_count:])
        self.skip = False
        # A block's direct children are its main branch. A projection shortcut's norm lies deeper, and stays shared.
        for block in self.mandatory:
            for name, child in block.named_children():
                if isinstance(child, nn.BatchNorm2d | nn.LayerNorm):
                    block.set_submodule(name, SkipAwareNorm(child))
        self._norms = [module for module in self.mandatory.modules() if isinstance(module, SkipAwareNorm)]

    def select(self, skip: bool) -> None:
        self.skip = skip
        for norm in self._norms:
            norm.skip = skip

    def forward(self, x: Tensor) -> Tensor:
        shallow: Tensor = self.mandatory(x)
        output: Tensor = shallow if self.skip else self.skippable(shallow)
        return output

    def collapse(self) -> nn.Sequential:
        """Rewrite the blocks as ordinary ones that compute the selected path, and return those that run."""
        for name, module in list(self.mandatory.named_modules()):
            if isinstance(module, SkipAwareNorm):
                self.mandatory.set_submodule(name, module.active)
        return self.mandatory if self.skip else self.mandatory + self.skippable


class AdaptiveNetwork(nn.Module):
    """A copy of a backbone that names its residual stages, each an nn.Sequential of blocks, in `stage_names`."""

    def __init__(self, backbone: nn.Module, mandatory_share: float = 0.5) -> None:
        super().__init__()
        self.backbone = deepcopy(backbone)
        self.stages: dict[str, SkippableStage] = {}
        for name in getattr(backbone, "stage_names", ()):
            blocks = list(self.backbone.get_submodule(name).children())
            if len(blocks) > 1:
                mandatory_count = min(math.ceil(len(blocks) * mandatory_share), len(blocks) - 1)
                self.stages[name] = SkippableStage(blocks, mandatory_count)
                self.backbone.set_submodule(name, self.stages[name])
        if not self.stages:
            raise MethodError("Adaptive depth needs a residual stage of two or more blocks. Choose a ResNet --model.")

    def forward(self, x: Tensor, skips: str) -> Tensor:
        self._select(skips)
        logits: Tensor = self.backbone(x)
        return logits

    def extract(self, skips: str) -> nn.Module:
        """An ordinary network that holds only what this variant runs."""
        copy = deepcopy(self)
        copy._select(skips)
        for name, stage in copy.stages.items():
            copy.backbone.set_submodule(name, stage.collapse())
        return copy.backbone.eval()

    def _select(self, skips: str) -> None:
        if len(skips) != len(self.stages) or set(skips) - {"T", "F"}:
            raise MethodError(f"A variant is {len(self.stages)} letters, each T (skip) or F (keep), not {skips!r}.")
        for stage, letter in zip(self.stages.values(), skips, strict=True):
            stage.select(letter == "T")
