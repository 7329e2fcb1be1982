"""Gradients of depthwise convolutions on a CPU, where oneDNN falls back to code that is 5 to 100 times slower.

It does so for the weights of kernels wider than 3, and for the input of a strided layer in bfloat16.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight
from torch.overrides import TorchFunctionMode


class QuickDepthwise(TorchFunctionMode):
    """Forward passes made inside this block get the quicker backward pass."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7 and _is_slow(*args):  # As nn.Conv2d calls it.
            x, weight, _, stride = args[:4]
            dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
            return _Depthwise.apply(x.to(dtype), weight.to(dtype), stride[0])
        return func(*args, **kwargs or {})


def _is_slow(x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> bool:
    kernel = weight.shape[-1]
    depthwise = groups > 1 and weight.shape == (groups, 1, kernel, kernel) and x.ndim == 4 and bias is None
    centred = kernel % 2 == 1 and padding == (kernel // 2,) * 2 and dilation == (1, 1)
    affected = stride == (2, 2) or (stride == (1, 1) and kernel > 3)
    return depthwise and centred and affected and x.is_cpu and torch.is_grad_enabled()


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return torch.conv2d(x, weight, None, stride, weight.shape[-1] // 2, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        spread = gradient
        if ctx.stride > 1:
            spread = torch.zeros_like(x)
            spread[:, :, :: ctx.stride, :: ctx.stride] = gradient
        of_input = torch.conv2d(spread, weight.flip(2, 3), None, 1, weight.shape[-1] // 2, 1, len(weight))
        return of_input, _of_weight(x, weight, gradient, ctx.stride) if ctx.needs_input_grad[1] else None, None


def _of_weight(x: Tensor, weight: Tensor, gradient: Tensor, stride: int) -> Tensor:
    (count, channels, height, width), kernel = x.shape, weight.shape[-1]
    if kernel <= 3:
        native: Tensor = conv2d_weight(x, weight.shape, gradient, stride, kernel // 2, 1, channels)
        return native
    # Each channel of each image is filtered by its own gradient, in one forward convolution.
    planes = x.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
    each = torch.conv2d(planes, gradient.flatten(0, 1)[:, None], None, 1, kernel // 2, stride, count * channels)
    return each[0, :, :kernel, :kernel].reshape(count, channels, 1, kernel, kernel).sum(0)
