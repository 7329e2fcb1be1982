"""Torch functions that export as ONNX's quantization operators, for networks that have learned their own integers."""

from typing import Any

import torch
from torch import Tensor


class RoundToGrid(torch.autograd.Function):
    """QuantizeLinear to uint8, then a Clip to `largest` if that is below 255, then DequantizeLinear."""

    @staticmethod
    def forward(_: Any, x: Tensor, scale: Tensor, zero_point: Tensor, largest: int) -> Tensor:
        zero = zero_point.float()
        return (((x / scale).round() + zero).clamp(0, largest) - zero) * scale

    @staticmethod
    def symbolic(graph: Any, x: Any, scale: Any, zero_point: Any, largest: int) -> Any:
        integers = graph.op("QuantizeLinear", x, scale, zero_point)
        if largest < 255:
            # A float Clip before the quantizer gives the same values, but keeps convolutions off integer kernels.
            bounds = (graph.op("Constant", value_t=torch.tensor(bound, dtype=torch.uint8)) for bound in (0, largest))
            integers = graph.op("Clip", integers, *bounds)
        return graph.op("DequantizeLinear", integers, scale, zero_point).setType(x.type())


class Dequantize(torch.autograd.Function):
    """DequantizeLinear of stored integers, with a scale for each position along `axis`. `zero_point` is all zeros."""

    @staticmethod
    def forward(_: Any, integers: Tensor, scale: Tensor, zero_point: Tensor, axis: int) -> Tensor:
        return (integers.movedim(axis, -1) * scale).movedim(-1, axis).contiguous()

    @staticmethod
    def symbolic(graph: Any, integers: Any, scale: Any, zero_point: Any, axis: int) -> Any:
        return graph.op("DequantizeLinear", integers, scale, zero_point, axis_i=axis)
