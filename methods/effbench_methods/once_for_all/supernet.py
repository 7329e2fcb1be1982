"""The supernet: its largest subnet as an ordinary network, whose weights every other subnet borrows."""

import re
from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.func import functional_call

from effbench_methods.once_for_all import spaces
from effbench_methods.once_for_all.blocks import Block
from effbench_methods.once_for_all.layers import chain, module_of
from effbench_methods.once_for_all.space import Genes, Space

_FILTERS = "depth_conv.conv"
# From the names in official checkpoints, old and new, which wrap each elastic layer once more.
_RENAMES = (
    (r"\.mobile_inverted_conv\.", ".conv."),
    (r"(\d)\.conv\.(?=inverted_bottleneck|depth_conv|point_linear|bn\.)", r"\1."),
    (r"\.(conv|bn|linear)(\.\1)+\.", r".\1."),
    (r"\.se\.fc\.", ".se."),
    (r"^(blocks|input_stem)\.", r"\1_"),
)


class Supernet(nn.Module):
    shares_norms = True  # A checkpoint's statistics are a mixture over subnets, and fit none of them.
    pretrained = False  # Its subnets already work, so that there is nothing left to shrink.

    def __init__(self, space: str, channels: int, classes: int) -> None:
        super().__init__()
        self._name, self._images = space, spaces.usual_images(space)._replace(channels=channels, classes=classes)
        self._largest = self.space().blocks(self.space().largest)
        for slot in self.space().slots:
            self.add_module(slot.name, module_of(self._largest[slot.name]))
            kernels = sorted({block.kernel for block in self.space().options(slot)}, reverse=True)
            for larger, smaller in pairwise(kernels):
                filters = self.get_submodule(f"{slot.name}.{_FILTERS}")
                filters.register_parameter(_matrix(larger, smaller), nn.Parameter(torch.eye(smaller**2)))

    def space(self, size: tuple[int, int] | None = None) -> Space:
        """With the resolutions that suit images of this height and width."""
        images = self._images._replace(height=size[0], width=size[1]) if size else self._images
        return spaces.space(self._name, images)

    def forward(self, x: Tensor) -> Tensor:
        for module in self.children():
            x = module(x)
        return x

    def run(self, x: Tensor, genes: Genes) -> Tensor:
        """One subnet's logits. Blocks that it leaves out get no gradient."""
        for name, block in self.space().blocks(genes).items():
            if block == self._largest[name]:
                x = self.get_submodule(name)(x)
            else:
                skeleton = _skeleton(block, self.training)
                x = functional_call(skeleton, self._borrowed(name, block), x, tie_weights=False)
        return x

    @torch.no_grad()
    def subnet(self, genes: Genes) -> nn.Sequential:
        """An ordinary network with weights of its own. Its batch norms are still to be calibrated."""
        modules = {}
        for name, block in self.space().blocks(genes).items():
            modules[name] = deepcopy(_skeleton(block, False))
            borrowed = self._borrowed(name, block).items()
            own = {key: values.clone(memory_format=torch.contiguous_format) for key, values in borrowed}
            modules[name].load_state_dict(own, assign=True)
        return chain(modules).eval()

    @staticmethod
    def own_names(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A checkpoint of the official code, under this network's names."""
        renamed = dict(weights)
        for pattern, replacement in _RENAMES:
            renamed = {re.sub(pattern, replacement, key): values for key, values in renamed.items()}
        return renamed

    def _borrowed(self, name: str, block: Block) -> dict[str, Tensor]:
        """The leading channels of each of the slot's weights, and its filters at the block's kernel size."""
        full = self.get_submodule(name).state_dict(keep_vars=True)
        borrowed = {
            key: full[key] if full[key].shape[:2] == shape else full[key][tuple(map(slice, shape))]
            for key, shape in _channels(block).items()
        }
        for kernel in range(self._largest[name].kernel - 2, block.kernel - 1, -2):
            centre = borrowed[f"{_FILTERS}.weight"][:, :, 1:-1, 1:-1]
            matrix = full[f"{_FILTERS}.{_matrix(kernel + 2, kernel)}"]
            borrowed[f"{_FILTERS}.weight"] = (centre.flatten(1) @ matrix.T).view(centre.shape)
        return borrowed


def _matrix(larger: int, smaller: int) -> str:
    return f"{larger}to{smaller}_matrix"


@cache
def _skeleton(block: Block, training: bool) -> nn.Module:
    """The block's layers, without any weights."""
    with torch.device("meta"):
        return module_of(block).train(training)


@cache
def _channels(block: Block) -> dict[str, torch.Size]:
    return {key: values.shape[:2] for key, values in _skeleton(block, False).state_dict().items()}
