"""Ways around the convolutions whose gradients oneDNN gets wrong, or finds slowly, on a CPU.

Wrong: the weights of a strided 1 x 1 layer with fewer input channels than a vector holds. It writes past its workspace
(github.com/uxlfoundation/oneDNN/issues/6035), and so crashes or gives another gradient.

5 to 100 times slower: the weights of a depthwise kernel wider than 3, and the input of a strided one in bfloat16.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight
from torch.overrides import TorchFunctionMode

_VECTOR_CHANNELS = 16  # With AVX-512. AVX2 has 8.


def detours_for(network: nn.Module) -> AbstractContextManager[object]:
    """The detours slow every operator a little, so only a network that may need them gets them."""
    layers = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    is_needed = any(layer.groups > 1 or _is_thin_and_strided(layer.weight, layer.stride) for layer in layers)
    return Detours() if is_needed else nullcontext()


class Detours(TorchFunctionMode):
    """Forward passes made inside this block give the same values, and get a sound and quick backward pass."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return (_conv2d if func is torch.conv2d else func)(*args, **kwargs or {})


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    stride, padding = _pair(stride), _pair(0 if padding == "valid" else padding)
    if _is_slow(input, weight, bias, stride, padding, dilation, groups):
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else input.dtype
        return _Depthwise.apply(input.to(dtype), weight.to(dtype), stride[0])
    if padding == (0, 0) and _is_thin_and_strided(weight, stride):
        read = input.movedim(-3, -1)[..., :: stride[0], :: stride[1], :]  # This way the gradient stays channels-last.
        return torch.conv2d(read.movedim(-1, -3), weight, bias, groups=groups)
    return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)


def _pair(sizes: Any) -> Any:
    """torch takes one number, or a sequence of one or two. The padding "same" stays as it is."""
    if isinstance(sizes, int):
        return sizes, sizes
    return sizes if isinstance(sizes, str) else (sizes[0], sizes[-1])


def _is_thin_and_strided(weight: Tensor, stride: Sequence[int]) -> bool:
    return max(stride) > 1 and weight.shape[2:] == (1, 1) and weight.shape[1] < _VECTOR_CHANNELS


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
