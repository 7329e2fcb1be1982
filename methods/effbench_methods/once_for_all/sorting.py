"""Channel sorting: the channels that matter most come first, where the narrower subnets will find them."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from effbench_methods.once_for_all.space import Genes
from effbench_methods.once_for_all.supernet import Supernet


def sort_channels(supernet: Supernet, trained_from: Genes) -> None:
    """Subnets whose genes are all at least `trained_from` compute what they did before."""
    space = supernet.space()
    for slot in space.slots:
        blocks, module = list(space.options(slot, trained_from)), supernet.get_submodule(slot.name)
        widths = {block.mid for block in blocks}
        if blocks[0].kind == "bottleneck":
            _sort(module, widths, ["conv2.conv", "conv2.bn"], ["conv3.conv"])
            _sort(module, widths, ["conv1.conv", "conv1.bn"], ["conv2.conv"])
        elif blocks[0].mid:
            writers = [f"{unit}.{layer}" for unit in ("inverted_bottleneck", "depth_conv") for layer in ("conv", "bn")]
            reduce, expand = ([f"depth_conv.se.{layer}"] * blocks[0].excited for layer in ("reduce", "expand"))
            _sort(module, widths, writers + expand, ["point_linear.conv", *reduce])
            if blocks[0].excited:
                _sort(module, {block.squeezed for block in blocks}, reduce, expand)


@torch.no_grad()
def _sort(block: nn.Module, widths: Iterable[int], writers: Sequence[str], readers: Sequence[str]) -> None:
    """A channel's importance is the sum of the first reader's absolute weights on it. None crosses one of `widths`."""
    reading: list[Tensor] = [block.get_parameter(f"{name}.weight") for name in readers]
    importance = reading[0].abs().sum((0, 2, 3))
    edges = [0, *sorted(widths)]
    bands = importance.split(torch.tensor(edges).diff().tolist())
    order = torch.cat([start + band.argsort(descending=True, stable=True) for start, band in zip(edges, bands)])  # noqa: B905
    for weight in reading:
        weight.copy_(weight[:, order])
    for name in writers:
        for key, values in block.get_submodule(name).state_dict().items():
            if key in ("weight", "bias", "running_mean", "running_var"):
                values.copy_(values[order])
