"""PyTorch, running `.pt2` programs."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.export.passes import move_to_device_pass

from .. import signature
from ..errors import JobError
from ..wire import Message
from . import Bound, Setup

_CALLS_BEFORE_CAPTURE = 3


def try_torch(setup: Setup) -> Message:
    if setup.provider == "torch-cuda" and setup.gpu_index >= torch.cuda.device_count():
        raise JobError(
            f"PyTorch {torch.__version__} finds no CUDA device {setup.gpu_index}. "
            "Install a CUDA build of PyTorch that suits the driver, or onnxruntime-gpu."
        )
    if setup.provider == "torch-cuda":
        # Fails on a GPU that this build has no kernels for, and shows what the libraries alone cost in memory.
        ones = torch.ones(1, 1, 1, 1, device=torch.device("cuda", setup.gpu_index))
        torch.conv2d(ones, ones).item()
    return {"version": str(torch.__version__), "int8_saturates": False}


class TorchRunner:
    def __init__(self, path: str, setup: Setup) -> None:
        torch.set_num_threads(setup.threads)
        torch.set_grad_enabled(False)
        self._device = torch.device("cpu")
        if setup.provider == "torch-cuda":
            self._device = torch.device("cuda", setup.gpu_index)
            torch.cuda.set_device(self._device)
        program = torch.export.load(path)
        (name,) = program.graph_signature.user_inputs
        example = next(node.meta["val"] for node in program.graph.nodes if node.name == name)
        self.signature = signature.infer(example.shape, "float32")
        self._module = move_to_device_pass(program, self._device).module()

    def predict(self, images: Any) -> Any:
        return self._module(torch.from_numpy(images).to(self._device)).cpu().numpy()

    def bind(self, images: Any) -> Bound:
        on_host = torch.from_numpy(images)
        source = on_host.to(self._device)
        if self._device.type == "cpu":
            return Bound(partial(self._module, source), None, {})
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_CALLS_BEFORE_CAPTURE):
                self._module(source)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            result = self._module(source)
        self._captured = source, result  # A graph keeps addresses, not tensors.

        def call() -> None:
            graph.replay()
            torch.cuda.synchronize(self._device)  # Through self, this also keeps those and the weights.

        def copy() -> None:
            source.copy_(on_host)
            result.cpu()

        return Bound(call, copy, {"cuda_graph": True, "allow_tf32": torch.backends.cudnn.allow_tf32})

    def layers(self, images: Any, calls: int) -> list[Message]:
        raise JobError("Time per operator needs ONNX Runtime.")
