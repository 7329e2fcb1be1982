"""Convolutions and linear layers with quantized weights, and with their batch norm folded in."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from effbench_methods.export.operators import Dequantize
from effbench_methods.quantization.activations import ActivationQuantizer
from effbench_methods.quantization.ranges import SMALLEST_SCALE, best_shrink

_LARGEST_BIAS = 2**30  # Leaves the 32-bit accumulator room for the products.


def _round_through(x: Tensor) -> Tensor:
    return x + (x.round() - x).detach()


def _operation(layer: nn.Conv2d | nn.Linear) -> Any:
    if isinstance(layer, nn.Linear):
        return functional.linear
    return partial(
        functional.conv2d, stride=layer.stride, padding=layer.padding, dilation=layer.dilation, groups=layer.groups
    )


class QuantizedLayer(nn.Module):
    """Each output channel has a grid of its own, so a batch norm folds into the scales and rounds nothing again."""

    mask: Tensor

    def __init__(
        self,
        layer: nn.Conv2d | nn.Linear,
        norm: nn.BatchNorm2d | None,
        source: ActivationQuantizer | None,
        *,
        bits: int,
        learned: bool,
        mask: Tensor | None,
    ) -> None:
        """`source` is the quantizer of its input. `learned` is off for the published min-max grids."""
        super().__init__()
        self.layer, self.norm, self.bits = layer, norm, bits
        self._source = (source,)  # In a tuple, so that it is not saved twice.
        self._operation = _operation(layer)
        # An asymmetric 8-bit grid would not fit int8 once its zero point is taken off.
        self._symmetric = learned or bits == 8
        self._ends = (-(2 ** (bits - 1)) + (bits >= 7), 2 ** (bits - 1) - 1)
        self.log_scale = nn.Parameter(torch.zeros(len(layer.weight)), requires_grad=learned and bits < 8)
        self.register_buffer("mask", torch.ones((), dtype=torch.bool) if mask is None else mask.clone())
        self.active = False

    def forward(self, x: Tensor) -> Tensor:
        gain, bias = self._folded_norm()
        if self.active:
            integers, scale = self._integers()
            rows = integers * (scale * gain)[:, None]
            if source := self._source[0]:
                step = (source.scale() * scale * gain).detach().abs().clamp(min=bias.detach().abs() / _LARGEST_BIAS)
                bias = _round_through(bias / step.clamp(min=SMALLEST_SCALE**2)) * step
        else:
            rows = self._rows() * gain[:, None]
        output: Tensor = self._operation(x, rows.view(self.layer.weight.shape), bias)
        return output

    @torch.no_grad()
    def calibrate(self) -> None:
        rows = self._rows()
        scale = (rows.abs().amax(1) / self._ends[1]).clamp(min=SMALLEST_SCALE)
        if self.log_scale.requires_grad:
            scale *= best_shrink(rows / scale[:, None], *self._ends)
        self.log_scale.copy_(scale.log())
        self.active = True

    @torch.no_grad()
    def frozen(self) -> "FrozenLayer":
        gain, bias = self._folded_norm()
        integers, scale = self._integers()
        integers, scale = integers.round(), scale * gain
        input_scale = self._source[0].scale() if self._source[0] else None
        # A channel that has decayed to nothing has so fine a grid that its bias would overflow. Its weights can go.
        floor = (bias.abs() / (_LARGEST_BIAS * (input_scale or 1))).clamp(min=SMALLEST_SCALE**2)
        integers = (integers * scale.sign()[:, None] * (scale.abs() >= floor)[:, None]).view(self.layer.weight.shape)
        return FrozenLayer(self._operation, integers, torch.maximum(scale.abs(), floor), bias, input_scale)

    def _rows(self) -> Tensor:
        return (self.layer.weight * self.mask).flatten(1)

    def _integers(self) -> tuple[Tensor, Tensor]:
        """Each channel's weights in steps of its grid, with the zero point taken off; and the grids' scales."""
        rows = self._rows()
        if self._symmetric:
            scale = self.log_scale.exp()
            return _round_through((rows / scale[:, None]).clamp(*self._ends)), scale
        largest = 2**self.bits - 1
        low, high = rows.detach().amin(1, keepdim=True).clamp(max=0), rows.detach().amax(1, keepdim=True).clamp(min=0)
        scale = ((high - low) / largest).clamp(min=SMALLEST_SCALE)
        zero, steps = (-low / scale).round(), rows / scale
        return steps + ((steps.round() + zero).clamp(0, largest) - zero - steps).detach(), scale[:, 0]

    def _folded_norm(self) -> tuple[Tensor, Tensor]:
        """The gain and the bias of each channel. The norm's statistics are only read."""
        zeros = torch.zeros_like(self.log_scale)
        bias = zeros if self.layer.bias is None else self.layer.bias
        norm: Any = self.norm
        if norm is None:
            return zeros + 1, bias
        gain = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
        return gain, gain * (bias - norm.running_mean) + (norm.bias if norm.affine else 0)


class FrozenLayer(nn.Module):
    """Holds the integers that go into the file."""

    integers: Tensor
    scale: Tensor
    zero_point: Tensor
    bias: Tensor
    bias_scale: Tensor | None
    bias_zero_point: Tensor

    def __init__(
        self, operation: Any, integers: Tensor, scale: Tensor, bias: Tensor, input_scale: Tensor | None
    ) -> None:
        super().__init__()
        self._operation = operation
        linear = integers.ndim == 2
        bias_scale = None if input_scale is None else scale * input_scale
        if bias_scale is not None:
            bias = (bias / bias_scale).round().to(torch.int32)
        self.register_buffer("integers", (integers.T if linear else integers).to(torch.int8).contiguous())
        self.register_buffer("scale", scale)
        self.register_buffer("zero_point", torch.zeros_like(scale, dtype=torch.int8))
        self.register_buffer("bias", bias)
        self.register_buffer("bias_scale", bias_scale)
        self.register_buffer("bias_zero_point", torch.zeros_like(scale, dtype=torch.int32))

    def forward(self, x: Tensor) -> Tensor:
        linear = self.integers.ndim == 2
        weight, bias = Dequantize.apply(self.integers, self.scale, self.zero_point, int(linear)), self.bias
        if linear and x.ndim > 2:  # No integer kernel takes tokens and a bias together.
            return torch.matmul(x, weight).add(bias if self.bias_scale is None else bias * self.bias_scale)
        if self.bias_scale is not None:
            bias = Dequantize.apply(bias, self.bias_scale, self.bias_zero_point, 0)
        output: Tensor = torch.addmm(bias, x, weight) if linear else self._operation(x, weight, bias)
        return output
