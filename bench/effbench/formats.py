"""The kinds of file that suit a device."""

from importlib.metadata import version
from typing import cast

from effbench.errors import InputError
from effbench_devices.station import Station
from effbench_methods.plain import FileFormat, Int8Scheme


def formats_of(station: Station) -> list[FileFormat]:
    """The reference is float32 on every device."""
    if station.is_torch and "int8" in station.runtime.precisions:
        raise InputError(f"PyTorch programs are made in float32 and float16. Remove int8 from {station.device.name}.")
    if station.is_torch and _release(station.runtime_facts["version"]) < _release(version("torch")):
        raise InputError(
            f"{station.device.name} has PyTorch {station.runtime_facts['version']}, which may not load programs made "
            f"by {version('torch')}. Install onnxruntime-gpu there, or the same PyTorch on both machines."
        )
    return [
        FileFormat(
            container="pt2" if station.is_torch else "onnx",
            precision=precision,
            int8_scheme=cast(Int8Scheme, station.int8_scheme) if precision == "int8" else None,
        )
        for precision in dict.fromkeys(("float32", *station.runtime.precisions))
    ]


def suits(form: FileFormat, station: Station) -> bool:
    return not station.is_torch if form.is_learned else form in formats_of(station)


def _release(text: str) -> list[int]:
    return [int(part) for part in text.split(".")[:2]]
