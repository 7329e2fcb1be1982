"""On a worker's PYTHONPATH, this makes ONNX Runtime claim GPU providers, and compute on the CPU all the same.

FAKE_GPU_LISTED and FAKE_GPU_WORKING name providers. One that is listed but not working falls back, as real ones do.
With FAKE_GPU_OLD, TensorRT refuses CUDA graphs and leaves every node to the next provider.
"""

import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import onnxruntime

CPU = "CPUExecutionProvider"
LISTED, WORKING = (os.environ[f"FAKE_GPU_{name}"].split() for name in ("LISTED", "WORKING"))
from_numpy = onnxruntime.OrtValue.ortvalue_from_numpy


class Session(onnxruntime.InferenceSession):
    def __init__(self, model, options, providers):
        if os.environ.get("FAKE_GPU_OLD") and any("trt_cuda_graph_enable" in settings for _, settings in providers):
            raise RuntimeError("Invalid TensorRT EP option")
        super().__init__(model, options, providers=[CPU])
        self.started = {name: settings for name, settings in providers if name in WORKING} | {CPU: {}}
        if engines := next(iter(self.started.values())).get("trt_engine_cache_path"):
            Path(engines, "engine").write_text(str(model))

    def get_providers(self):
        return list(self.started)

    def get_provider_options(self):
        return self.started

    def end_profiling(self):
        path = Path(super().end_profiling())
        path.write_text(path.read_text().replace(CPU, self.get_providers()[bool(os.environ.get("FAKE_GPU_OLD"))]))
        return str(path)


onnxruntime.InferenceSession = Session
onnxruntime.get_available_providers = lambda: [*LISTED, CPU]
onnxruntime.preload_dlls = lambda: None
onnxruntime.OrtValue.ortvalue_from_numpy = lambda array, *_: from_numpy(array)
