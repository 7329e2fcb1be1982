"""A subnet is a chain of blocks. Here a block is plain data, from which its size, cost and layers all follow."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

Size = tuple[int, int]  # Height and width.
Activation = Literal["relu", "relu6", "h_swish"]


def div8(channels: float) -> int:
    """The nearest multiple of 8 that loses no more than a tenth."""
    rounded = max(8, int(channels + 4) // 8 * 8)
    return rounded + 8 * (rounded < 0.9 * channels)


class _Layer(NamedTuple):
    fan_in: int
    outputs: int
    positions: int
    vectors: int  # 2 for a batch norm, 1 for a bias.


@dataclass(frozen=True, slots=True)
class Block:
    kind: Literal["conv", "inverted", "bottleneck", "max-pool", "pool", "linear"]
    inputs: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    mid: int = 0  # Channels inside. 0 in an inverted block that has no expansion.
    activation: Activation = "relu"
    excited: bool = False  # Has squeeze-and-excite.
    residual: bool = False
    norm: bool = True
    eps: float = 1e-5
    dropout: float = 0.0

    @property
    def depthwise(self) -> int:
        return self.mid or self.inputs

    @property
    def squeezed(self) -> int:
        return div8(self.depthwise // 4)

    @property
    def params(self) -> int:
        return sum((layer.fan_in + layer.vectors) * layer.outputs for layer in self._layers((1, 1)))

    def macs(self, size: Size) -> int:
        return sum(layer.fan_in * layer.outputs * layer.positions for layer in self._layers(size))

    def size_after(self, size: Size) -> Size:
        return (1, 1) if self.kind == "pool" else (-(-size[0] // self.stride), -(-size[1] // self.stride))

    def key(self, size: Size) -> str:
        """Its name in a cost table, which is also its name in the released ones."""
        source = "input:{}x{}x{}".format(*size, self.inputs)
        shapes = "{}-output:{}x{}x{}".format(source, *self.size_after(size), self.outputs)
        details = f"expand:{self.depthwise}-kernel:{self.kernel}-stride:{self.stride}-idskip:{self.residual:d}"
        convolution = "Conv" if self.kernel > 1 else "Conv_1" if self.norm else "Conv_2"
        return {
            "conv": f"{convolution}-{shapes}{'-idskip:1' * self.residual}",
            "inverted": f"expanded_conv-{shapes}-{details}-se:{self.excited:d}-hs:{self.activation == 'h_swish':d}",
            "bottleneck": f"bottleneck-{shapes}-{details}",
            "max-pool": f"MaxPool2D-{shapes}",
            "pool": f"AvgPool2D-{shapes}",
            "linear": f"Logits-{source}-output:{self.outputs}",
        }[self.kind]

    def _layers(self, size: Size) -> Iterator[_Layer]:
        before, after, area = math.prod(size), math.prod(self.size_after(size)), self.kernel**2
        if self.kind == "conv":
            yield _Layer(self.inputs * area, self.outputs, after, 2 * self.norm)
        elif self.kind == "linear":
            yield _Layer(self.inputs, self.outputs, 1, 1)
        elif self.kind in ("inverted", "bottleneck"):
            if self.mid:
                yield _Layer(self.inputs, self.mid, before, 2)
            yield _Layer(area * (self.mid if self.kind == "bottleneck" else 1), self.depthwise, after, 2)
            if self.excited:
                yield _Layer(self.depthwise, self.squeezed, 1, 1)
                yield _Layer(self.squeezed, self.depthwise, 1, 1)
            yield _Layer(self.depthwise, self.outputs, after, 2)
            if self.kind == "bottleneck" and not self.residual:
                yield _Layer(self.inputs, self.outputs, after, 2)


def with_sizes(blocks: Iterable[Block], size: Size) -> Iterator[tuple[Block, Size]]:
    """Each block with the size of its input, for an image of `size`."""
    for block in blocks:
        yield block, size
        size = block.size_after(size)
