"""Where training runs, and in which number format."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor, nn

from effbench_methods.errors import MethodError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True, slots=True)
class Hardware:
    device: torch.device
    bfloat16: bool

    @classmethod
    def best(cls, bfloat16: bool | None) -> "Hardware":
        """A GPU if there is one. Emulated bfloat16 is slower than float32, so it is never chosen."""
        if torch.cuda.is_available():
            try:
                torch.ones(1, device="cuda").item()
            except RuntimeError as error:
                raise MethodError(
                    f"PyTorch cannot use the GPU ({str(error).splitlines()[0]}). Install a build that suits it, or "
                    "train on the CPU by setting CUDA_VISIBLE_DEVICES to nothing."
                ) from error
            device, native = torch.device("cuda"), torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            device, native = torch.device("cpu"), torch.cpu._is_avx512_bf16_supported()
        return cls(device, native if bfloat16 is None else bfloat16)

    def __str__(self) -> str:
        return f"{self.device.type}, {'bfloat16' if self.bfloat16 else 'float32'}"

    def autocast(self) -> torch.autocast:
        # CUDA graphs cannot capture the cache of cast weights.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16, cache_enabled=False)

    def placed(self, network: nn.Module) -> nn.Module:
        for tensor in chain(network.to(self.device).parameters(), network.buffers()):
            if tensor.ndim == 4:  # Module.to would try tensors of five dimensions too, and fail.
                tensor.data = tensor.data.to(memory_format=torch.channels_last)
        return network

    @contextmanager
    def holding(self, network: nn.Module) -> Iterator[None]:
        """Keep the network on the device, channels-last and in training mode; return it to the CPU for evaluation."""
        self.placed(network).train()
        with _keeping_freed_memory(), ExitStack() as hooks:
            for module in network.modules():
                if isinstance(module, nn.AdaptiveAvgPool2d):
                    hooks.enter_context(module.register_forward_pre_hook(_keep_gradient_channels_last))
            try:
                yield
            finally:
                network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]


@contextmanager
def _keeping_freed_memory() -> Iterator[None]:
    """glibc hands a step's activations back to the system, and the next step pays a page fault for every 4 kB."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    mallopt(_M_TRIM_THRESHOLD, 1 << 30)
    try:
        yield
    finally:
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)  # Both are now at the most that glibc raises them to by itself.


def _keep_gradient_channels_last(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    # Global pooling hands back a channels-first gradient, and operators on mixed layouts are 30 times slower.
    if inputs[0].requires_grad:
        inputs[0].register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
