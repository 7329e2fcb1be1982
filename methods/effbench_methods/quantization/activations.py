"""Quantizers of activations: one grid for a whole tensor."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from effbench_methods.export.operators import RoundToGrid
from effbench_methods.quantization.ranges import SMALLEST_SCALE, best_shrink

_KEPT_VALUES = 4096  # Of each calibration batch, for the search.


class _Round(torch.autograd.Function):
    """Rounds in place of the gradient's path (straight-through), and gives the scale its gradient (Esser et al., 2020).

    With y = s * round(clamp(x / s)), dy/dlog(s) is y - x inside the range and y outside it.
    """

    @staticmethod
    def forward(
        context: Any, x: Tensor, log_scale: Tensor, ends: tuple[int, int], passing: tuple[float, float]
    ) -> Tensor:
        scale = math.exp(log_scale.item())
        y = (x / scale).clamp_(*ends).round_().mul_(scale)
        context.save_for_backward(x, y)
        context.passing = passing
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        x, y = context.saved_tensors
        passed = torch.ops.aten.hardtanh_backward(gradient, x, *context.passing)
        if not context.needs_input_grad[1]:
            return passed, None, None, None
        return passed, (gradient * y).addcmul_(passed, x, value=-1).sum().float(), None, None


class ActivationQuantizer(nn.Module):
    """Until it is calibrated it only watches, and applies the ReLU that it replaced, if any."""

    zero_point: Tensor

    def __init__(self, bits: int, bounds: tuple[float, float], learned: bool) -> None:
        """`bounds` are those of the ReLU or ReLU6, else infinite. `learned` is off for the published quantizer."""
        super().__init__()
        self.largest, self._bounds, self._learned = 2**bits - 1, bounds, learned
        # An 8-bit grid is so fine that its range has nothing to learn.
        self.log_scale = nn.Parameter(torch.zeros(()), requires_grad=learned and bits < 8)
        self.register_buffer("zero_point", torch.zeros((), dtype=torch.uint8))
        self.active = False
        self._seen: list[tuple[Tensor, Tensor]] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if not self.active:
            x = x.clamp(*self._bounds) if self._bounds[0] == 0 else x
            if self._seen is not None:
                values = x.flatten()[torch.randint(x.numel(), (_KEPT_VALUES,), device=x.device)]
                self._seen.append((torch.stack(x.aminmax()).float(), values.float()))
            return x
        zero, scale = int(self.zero_point), self.scale().item()
        ends = (-zero, self.largest - zero)
        # As published, clipped values pass their gradient on, and only the ReLU stops any.
        passing = (ends[0] * scale, ends[1] * scale) if self._learned else self._bounds
        rounded: Tensor = _Round.apply(x, self._capped_log_scale(), ends, passing)
        return rounded

    def scale(self) -> Tensor:
        return self._capped_log_scale().detach().exp()

    def watch(self) -> None:
        self._seen = []

    @torch.no_grad()
    def calibrate(self) -> None:
        """Set the range from what was seen since `watch`, and start rounding."""
        assert self._seen
        extremes, values = (torch.stack(parts) for parts in zip(*self._seen, strict=True))
        low, high = (extremes[:, 0].min(), extremes[:, 1].max()) if self._learned else extremes.mean(0)
        low, high = low.clamp(max=0), high.clamp(min=0)
        scale = ((high - low) / self.largest).clamp(min=SMALLEST_SCALE)
        zero = (-low / scale).round()
        if self.log_scale.requires_grad:
            scale = scale * best_shrink(values.view(1, -1) / scale, -zero.item(), self.largest - zero.item())[0]
        self.log_scale.copy_(scale.log())
        self.zero_point.copy_(zero)
        self.active, self._seen = True, None

    def frozen(self, clip: bool = True) -> "FrozenActivation":
        return FrozenActivation(self.scale(), self.zero_point.clone(), self.largest if clip else 255)

    def _capped_log_scale(self) -> Tensor:
        return self.log_scale.clamp(max=math.log(self._bounds[1] / self.largest))


class SameGrid(nn.Module):
    """Follows an operator that only moves values. Runtimes must be told that those are still integers."""

    def __init__(self, quantizer: ActivationQuantizer) -> None:
        super().__init__()
        self._quantizer = (quantizer,)  # In a tuple, so that it is not saved twice.

    def forward(self, x: Tensor) -> Tensor:
        return x

    def frozen(self) -> "FrozenActivation":
        return self._quantizer[0].frozen(clip=False)


class FrozenActivation(nn.Module):
    scale: Tensor
    zero_point: Tensor

    def __init__(self, scale: Tensor, zero_point: Tensor, largest: int) -> None:
        super().__init__()
        self.register_buffer("scale", scale)
        self.register_buffer("zero_point", zero_point)
        self.largest = largest

    def forward(self, x: Tensor) -> Tensor:
        rounded: Tensor = RoundToGrid.apply(x, self.scale, self.zero_point, self.largest)
        return rounded
