"""GPUs behind the real pynvml's names and errors, and the part of libcuda that maps CUDA indices to them."""

import ctypes
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml


@dataclass
class FakeGpu:
    """A quantity left at None is not supported."""

    energy_mj: Callable[[], float] | None = None
    power_mw: Callable[[], float] | None = None
    throttle_reasons: Callable[[], int] | None = None
    pids: list[int] = field(default_factory=lambda: [os.getpid()])
    mig: bool = False
    id: uuid.UUID = field(default_factory=uuid.uuid4)


def install_gpus(monkeypatch, gpus):
    """gpus is in NVML's order. Returns an object whose `users` counts starts of NVML less shutdowns."""
    library = SimpleNamespace(users=0)

    def use(change):
        library.users += change

    def supported(read):
        if read is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return int(read())

    functions = {
        "nvmlInit": lambda: use(1),
        "nvmlShutdown": lambda: use(-1),
        "nvmlSystemGetDriverVersion": lambda: b"550.54",
        "nvmlDeviceGetHandleByUUID": lambda name: next(gpu for gpu in gpus if name == f"GPU-{gpu.id}".encode()),
        "nvmlDeviceGetName": lambda gpu: "Fake GPU",
        "nvmlDeviceGetTotalEnergyConsumption": lambda gpu: supported(gpu.energy_mj),
        "nvmlDeviceGetPowerUsage": lambda gpu: supported(gpu.power_mw),
        "nvmlDeviceGetCurrentClocksEventReasons": lambda gpu: supported(gpu.throttle_reasons),
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda gpu: supported(gpu.throttle_reasons),
        "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [SimpleNamespace(pid=pid) for pid in gpu.pids],
        "nvmlDeviceGetGraphicsRunningProcesses": lambda gpu: [],
        "nvmlDeviceGetMigMode": lambda gpu: [supported((lambda: 1) if gpu.mig else None)] * 2,
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)

    def device_get(device, index):
        chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
        visible = [int(number) for number in chosen.split(",")] if chosen else range(len(gpus))
        if index >= len(visible):
            return 101
        device.contents.value = visible[index]
        return 0

    def device_get_uuid(buffer, device):
        buffer.raw = gpus[device.value].id.bytes
        return 0

    cuda = SimpleNamespace(cuInit=lambda flags: 0, cuDeviceGet=device_get, cuDeviceGetUuid=device_get_uuid)
    load = ctypes.CDLL
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(ctypes, "CDLL", lambda name, *rest: cuda if name == "libcuda.so.1" else load(name, *rest))
    return library
