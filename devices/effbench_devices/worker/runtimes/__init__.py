"""Runs model files, in ONNX Runtime or in PyTorch."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, Protocol

from ..wire import Message

if TYPE_CHECKING:  # The host imports this too, and must name a wrong board without waiting for NumPy.
    from ..signature import Signature

TORCH_PROVIDERS = ("torch-cuda", "torch-cpu")
TENSORRT = "TensorrtExecutionProvider"
CUDA = "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"
GPU_PROVIDERS = (TENSORRT, CUDA, "torch-cuda")


class Setup(NamedTuple):
    provider: str
    options: Message
    gpu_index: int
    threads: int
    precision: str = "float32"
    engine_folder: Path | None = None
    tactics_folder: Path | None = None


class Bound(NamedTuple):
    """A file with its input in place."""

    call: Callable[[], object]  # One inference, finished when it returns.
    copy: Callable[[], object] | None  # The copies to and from an accelerator, which `call` leaves out.
    options: Message  # As the runtime really uses them.


class Runner(Protocol):
    signature: Signature

    def predict(self, images: Any) -> Any:
        """Scores for each class, as a NumPy array."""

    def bind(self, images: Any) -> Bound: ...

    def layers(self, images: Any, calls: int) -> list[Message]:
        """Each operator's `name`, `op`, `provider` and `time_ms`, in running order."""


def load(path: str, setup: Setup) -> Runner:
    if setup.provider in TORCH_PROVIDERS:
        from .pytorch import TorchRunner

        return TorchRunner(path, setup)
    from .onnx_runtime import OnnxRunner

    return OnnxRunner(path, setup)


def try_out(setup: Setup) -> Message | None:
    """The runtime's `version` and whether its int8 sums saturate; None if it is not installed."""
    try:
        if setup.provider in TORCH_PROVIDERS:
            from .pytorch import try_torch

            return try_torch(setup)
        from .onnx_runtime import try_provider

        return try_provider(setup)
    except ModuleNotFoundError:
        return None
