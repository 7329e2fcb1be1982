"""Blocks as ordinary modules. Their weights are named as the official code names them."""

from collections import OrderedDict
from collections.abc import Mapping

from torch import Tensor, nn

from effbench_methods.once_for_all.blocks import Block

_ACTIVATIONS = {"relu": nn.ReLU, "relu6": nn.ReLU6, "h_swish": nn.Hardswish}


def module_of(block: Block) -> nn.Module:
    if block.kind == "conv":
        unit = _unit(block, block.inputs, block.outputs, block.kernel, block.stride)
        return ResidualUnit(unit) if block.residual else chain(unit)
    if block.kind == "inverted":
        return Inverted(block)
    if block.kind == "bottleneck":
        return Bottleneck(block)
    if block.kind == "linear":
        dropout = {"dropout": nn.Dropout(block.dropout)} if block.dropout else {}
        return chain({"flatten": nn.Flatten(), **dropout, "linear": nn.Linear(block.inputs, block.outputs)})
    return nn.AdaptiveAvgPool2d(1) if block.kind == "pool" else nn.MaxPool2d(block.kernel, block.stride, 1)


def chain(modules: Mapping[str, nn.Module]) -> nn.Sequential:
    return nn.Sequential(OrderedDict(modules))


def _unit(
    block: Block, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, linear: bool = False
) -> dict[str, nn.Module]:
    unit: dict[str, nn.Module] = {
        "conv": nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    }
    unit |= {"bn": nn.BatchNorm2d(outputs, block.eps)} if block.norm else {}
    return unit if linear else unit | {"act": _ACTIVATIONS[block.activation](inplace=True)}


class ResidualUnit(nn.Module):
    def __init__(self, unit: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.conv, self.bn, self.act = unit.values()

    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = self.act(self.bn(self.conv(x)))
        return branch + x


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.reduce, self.relu = nn.Conv2d(channels, squeezed, 1), nn.ReLU(inplace=True)
        self.expand, self.gate = nn.Conv2d(squeezed, channels, 1), nn.Hardsigmoid()

    def forward(self, x: Tensor) -> Tensor:
        gates: Tensor = self.gate(self.expand(self.relu(self.reduce(self.pool(x)))))
        return x * gates


class Inverted(nn.Module):
    def __init__(self, block: Block) -> None:
        super().__init__()
        mid, self.residual = block.depthwise, block.residual
        excite = {"se": SqueezeExcite(mid, block.squeezed)} if block.excited else {}
        self.inverted_bottleneck = chain(_unit(block, block.inputs, mid) if block.mid else {})
        self.depth_conv = chain(_unit(block, mid, mid, block.kernel, block.stride, groups=mid) | excite)
        self.point_linear = chain(_unit(block, mid, block.outputs, linear=True))

    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = self.point_linear(self.depth_conv(self.inverted_bottleneck(x)))
        return branch.add_(x) if self.residual else branch


class Bottleneck(nn.Module):
    def __init__(self, block: Block) -> None:
        super().__init__()
        self.conv1 = chain(_unit(block, block.inputs, block.mid))
        self.conv2 = chain(_unit(block, block.mid, block.mid, block.kernel, block.stride))
        self.conv3 = chain(_unit(block, block.mid, block.outputs, linear=True))
        pool = {"avg_pool": nn.AvgPool2d(block.stride, ceil_mode=True)} if block.stride > 1 else {}
        self.downsample = chain({} if block.residual else pool | _unit(block, block.inputs, block.outputs, linear=True))
        self.act = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.act(self.conv3(self.conv2(self.conv1(x))).add_(self.downsample(x)))
        return output
