"""ONNX Runtime, with every route of silent fall-back to the CPU closed."""

from __future__ import annotations

import json
import pkgutil
import re
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from .. import signature
from ..errors import JobError
from ..wire import Message
from . import CPU, CUDA, GPU_PROVIDERS, TENSORRT, Bound, Setup

_DTYPES = {"float": "float32", "double": "float64"}
_GRAPH_OPTION = {CUDA: "enable_cuda_graph", TENSORRT: "trt_cuda_graph_enable"}
_TOO_NEW = {
    "IR version": r"IR version: (\d+), max supported IR version: (\d+)",
    "opset": r"(?s)Opset (\d+) is under development.*till opset (\d+)",
}


def try_provider(setup: Setup) -> Message | None:
    if setup.provider not in onnxruntime.get_available_providers():
        return None
    probe = pkgutil.get_data(__name__.rsplit(".", 2)[0], "probe.onnx")
    session = _open(probe, setup)
    # x86 without VNNI adds pairs of 8-bit products in 16 bits, which overflows here.
    total = session.run(None, {"x": np.full((1, 64), 255, np.uint8)})[0].item() if setup.provider == CPU else None
    return {"version": onnxruntime.__version__, "int8_saturates": total not in (None, 64 * 255 * 127)}


class OnnxRunner:
    def __init__(self, path: str, setup: Setup) -> None:
        self._path, self._setup = path, setup
        self._session = _open(path, setup)
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        if len(inputs) != 1:
            raise JobError(f"The file has {len(inputs)} inputs, and a classifier must have one: the images.")
        self._input = inputs[0].name
        # Some converters put the winning label first, and the scores after it.
        self._output = next((output for output in outputs if "float" in output.type), outputs[0]).name
        element = inputs[0].type[len("tensor(") : -1]
        self.signature = signature.infer(inputs[0].shape, _DTYPES.get(element, element))

    def predict(self, images: Any) -> Any:
        return self._session.run([self._output], {self._input: images})[0]

    def bind(self, images: Any) -> Bound:
        if self._setup.provider not in GPU_PROVIDERS:
            return Bound(partial(self._session.run, [self._output], {self._input: images}), None, self._options())
        scores = self.predict(images)
        plain = self._session
        try:
            self._session = _open(self._path, self._setup, cuda_graph=True)
            return self._bind_on_gpu(images, scores)
        except Exception:  # Not every graph can be captured. The recorded options say which way it ran.
            self._session = plain
            return self._bind_on_gpu(images, scores)

    def _bind_on_gpu(self, images: Any, scores: Any) -> Bound:
        source, result = (
            onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda", self._setup.gpu_index) for array in (images, scores)
        )
        session, binding = self._session, self._session.io_binding()
        binding.bind_ortvalue_input(self._input, source)
        binding.bind_ortvalue_output(self._output, result)

        def call() -> None:
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()

        def copy() -> None:
            source.update_inplace(images)
            result.numpy()

        call()  # The first call captures the graph.
        return Bound(call, copy, self._options())

    def _options(self) -> Message:
        options = self._session.get_provider_options().get(self._setup.provider, {})
        return {name: value for name, value in options.items() if not name.endswith("_cache_path")}  # Private paths.

    def layers(self, images: Any, calls: int) -> list[Message]:
        with tempfile.TemporaryDirectory() as folder:
            session = _open(self._path, self._setup, profile_prefix=Path(folder, "profile"))
            for _ in range(calls):
                session.run([self._output], {self._input: images})
            events = json.loads(Path(session.end_profiling()).read_bytes())
        durations_us = defaultdict(list)
        for event in events:
            if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                name, details = event["name"][: -len("_kernel_time")], event["args"]
                durations_us[name, details["op_name"], details["provider"]].append(event["dur"])
        return [
            {"name": name, "op": op, "provider": provider, "time_ms": float(np.median(durations)) / 1e3}
            for (name, op, provider), durations in durations_us.items()
        ]


def _open(model: str | bytes | None, setup: Setup, cuda_graph: bool = False, profile_prefix: Path | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads  # Left at 0, the threads escape the process's affinity mask.
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle pools would slow the next file.
    options.log_severity_level = 3
    if profile_prefix:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_prefix)
    if setup.provider in GPU_PROVIDERS and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()  # Finds the CUDA libraries that pip installed for PyTorch.
    try:
        session = onnxruntime.InferenceSession(model, options, providers=_providers(setup, cuda_graph))
    except Exception as error:  # ONNX Runtime's errors have no common base.
        raise JobError(_explain(str(error))) from error
    session.disable_fallback()
    obtained = session.get_providers()[0]
    if obtained != setup.provider:
        raise JobError(
            f"{setup.provider} did not start, and ONNX Runtime chose {obtained} instead. Check the provider's "
            "options, and that its libraries match this build of ONNX Runtime; or measure with --device cpu."
        )
    return session


def _providers(setup: Setup, cuda_graph: bool) -> list[tuple[str, Message]]:
    if setup.provider not in _GRAPH_OPTION:
        return [(setup.provider, setup.options)]
    gpu = {"device_id": setup.gpu_index}
    options = {**setup.options, **gpu}
    # Captured calls need bound buffers, so only those get a graph. A device file can switch it off, but not on.
    allowed = str(options.pop(_GRAPH_OPTION[setup.provider], True)).lower() not in ("0", "false")
    if setup.provider == CUDA:
        return [(CUDA, {**options, "enable_cuda_graph": int(cuda_graph and allowed)})]
    defaults: Message = {"trt_fp16_enable": setup.precision != "float32", "trt_int8_enable": setup.precision == "int8"}
    if cuda_graph and allowed:
        defaults[_GRAPH_OPTION[TENSORRT]] = True
    if setup.engine_folder:
        defaults.update(trt_engine_cache_enable=True, trt_engine_cache_path=str(setup.engine_folder))
    # Variants share most of their layers, whose best kernels need finding only once. Old versions refuse these keys.
    if setup.tactics_folder and [int(part) for part in onnxruntime.__version__.split(".")[:2]] >= [1, 17]:
        defaults.update(trt_timing_cache_enable=True, trt_timing_cache_path=str(setup.tactics_folder))
    return [(TENSORRT, {**defaults, **options}), (CUDA, gpu)]


def _explain(error: str) -> str:
    for what, pattern in _TOO_NEW.items():
        versions = re.search(pattern, error)
        if versions:
            return (
                f"The file has {what} {versions[1]}, and ONNX Runtime {onnxruntime.__version__} reads up to "
                f"{versions[2]}. Export it for {what} {versions[2]} or lower, or upgrade ONNX Runtime on the device."
            )
    return f"ONNX Runtime cannot load the file: {error.strip()[:500]}"
