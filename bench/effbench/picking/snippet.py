"""Lines of Python that run a file as it was measured. What comes from a run's folder appears only as a literal."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from effbench.points import Point
from effbench.records import Setting
from effbench_devices.device import Runtime
from effbench_devices.station import Condition
from effbench_devices.worker.runtimes import CUDA, TENSORRT
from effbench_devices.worker.signature import infer

_GRAPHS = ("enable_cuda_graph", "trt_cuda_graph_enable")
_SWITCHES = ("trt_fp16_enable", "trt_int8_enable", *_GRAPHS)


class _Ends(NamedTuple):
    """An ONNX file's input and its scores. The arrays are Python's arguments for np.zeros."""

    input_name: str
    layout: str
    images: str
    output_name: str
    scores: str | None  # None if the file does not say their shape.


class _Device(msgspec.Struct):
    name: str
    runtimes: list[Runtime]
    gpu_index: int


class _Settings(msgspec.Struct):
    devices: list[_Device]


def code(point: Point, setting: Setting, path: Path) -> str:
    library, *_, provider = setting.runtime.split()
    gpu_index, options = _as_asked(point.folder, setting.device, provider)
    if library == "pytorch":
        lines = _program(point, setting, path, f"cuda:{gpu_index}" if provider == "cuda" else None)
    else:
        lines = _onnx(point, setting, path, provider, options)
    return "\n".join(lines) + "\n"


def _as_asked(folder: Path, device_name: str, provider: str) -> tuple[int, Mapping[str, Any]]:
    """The GPU, and the options of the device's file. The runtime lists dozens more, and refuses some of them back."""
    try:
        devices = msgspec.json.decode((folder / "settings.json").read_bytes(), type=_Settings).devices
    except (FileNotFoundError, msgspec.DecodeError):
        devices = []
    device = next((device for device in devices if device.name == device_name), _Device(device_name, [], 0))
    return device.gpu_index, next((r.options for r in device.runtimes if r.provider == provider), {})


def _onnx(point: Point, setting: Setting, path: Path, provider: str, asked: Mapping[str, Any]) -> list[str]:
    used, options = point.provider_options, dict(asked)
    ends = _ends(point, setting.condition)
    providers: list[tuple[str, dict[str, Any]]] = [(provider, options)]
    gpu, preload = 0, []
    if provider in (CUDA, TENSORRT):
        gpu = options["device_id"] = int(used.get("device_id", 0))
        # TensorRT reports its switches as 1 and 0, and takes them as True and False.
        switches = {name: str(used[name]).lower() in ("1", "true") for name in _SWITCHES if name in used}
        if ends.scores is None:  # A graph needs a buffer for them.
            switches = {name: on and name not in _GRAPHS for name, on in switches.items()}
        options |= {name: int(on) if provider == CUDA else on for name, on in switches.items()}
        providers += [(CUDA, {"device_id": gpu})] * (provider == TENSORRT)
        preload = ["if hasattr(ort, 'preload_dlls'): ort.preload_dlls()  # Finds the CUDA libraries from pip."]
    lines = [
        "import os",
        "os.environ['ORT_DISABLE_TELEMETRY'] = '1'",
        "import numpy as np, onnxruntime as ort",
        *preload,
        "options = ort.SessionOptions()",
        f"options.intra_op_num_threads = {setting.condition.threads}",
        f"session = ort.InferenceSession({str(path)!r}, options, providers={providers!r})",
        f"images = np.zeros({ends.images})  # {_comment(point, ends.layout)}",
    ]
    if not any(options.get(name) for name in _GRAPHS):
        return [*lines, f"(scores,) = session.run([{ends.output_name!r}], {{{ends.input_name!r}: images}})"]
    return [
        *lines,
        "# A CUDA graph needs fixed buffers. For new images, call source.update_inplace(images) and run again.",
        f"scores = np.zeros({ends.scores})",
        f"source, result = (ort.OrtValue.ortvalue_from_numpy(array, 'cuda', {gpu}) for array in (images, scores))",
        "binding = session.io_binding()",
        f"binding.bind_ortvalue_input({ends.input_name!r}, source)",
        f"binding.bind_ortvalue_output({ends.output_name!r}, result)",
        "session.run_with_iobinding(binding)",
        "scores = result.numpy()",
    ]


def _ends(point: Point, condition: Condition) -> _Ends:
    if point.file.method != "supplied":  # effbench's files are all alike, and importing onnx takes half a second.
        images, scores = (
            f"({condition.batch}, *session.get_{end}s()[0].shape[1:]), 'float32'" for end in ("input", "output")
        )
        return _Ends("image", "NCHW", images, "logits", scores)
    import onnx

    def described(value: onnx.ValueInfoProto) -> tuple[str, list[int], str]:
        kind = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name if kind.elem_type else ""
        return value.name, [side.dim_value for side in kind.shape.dim], dtype

    graph = onnx.load(point.path, format="protobuf", load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}  # Old exporters list them among the inputs.
    input_name, sizes, dtype = next(described(value) for value in graph.input if value.name not in weights)
    signature = infer(sizes, dtype)
    images = f"{signature.input_shape(condition.batch, condition.resolution)!r}, {dtype!r}"
    outputs = [described(value) for value in graph.output]
    output_name, sizes, dtype = next((output for output in outputs if "float" in output[2]), outputs[0])
    scores = f"{tuple(size or condition.batch for size in sizes)!r}, {dtype!r}"
    return _Ends(input_name, signature.layout, images, output_name, scores if sizes and all(sizes[1:]) else None)


def _program(point: Point, setting: Setting, path: Path, gpu: str | None) -> list[str]:
    shape = f"{setting.condition.batch}, *program.example_inputs[0][0].shape[1:]"
    lines = [
        "import torch",
        "torch.set_grad_enabled(False)",
        f"torch.set_num_threads({setting.condition.threads})",
        f"program = torch.export.load({str(path)!r})",
        f"images = torch.zeros({shape}{f', device={gpu!r}' if gpu else ''})  # {_comment(point, 'NCHW')}",
    ]
    if gpu is None:
        return [*lines, "scores = program.module()(images)"]
    return [
        *lines,
        "from torch.export.passes import move_to_device_pass",
        f"model = move_to_device_pass(program, {gpu!r}).module()",
        "scores = model(images)  # It was timed as a CUDA graph of this call: see torch.cuda.graph.",
    ]


def _comment(point: Point, layout: str) -> str:
    values = "prepared as the file expects" if point.file.method == "supplied" else "from 0 to 1"
    return f"Your images: {' x '.join(layout)}, {values}."
