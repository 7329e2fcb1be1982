"""NVIDIA GPUs through NVML: the energy counter, or sampled power on GPUs without one."""

from __future__ import annotations

import ctypes
import os
import uuid
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from .. import sysfs
from .contract import EnergyCounter, Meter, MeterError, PowerSensor, Timing

_THROTTLE_BITS = {
    0x4: "The GPU was held back by its power limit.",
    0x20 | 0x40: "The GPU was throttled by heat.",
    0x8 | 0x80: "The GPU's hardware protection cut its clocks.",
}
_DRIVER_FIX = "Check that `nvidia-smi` lists the GPU here."


def describe_gpu(gpu_index: int) -> dict[str, str]:
    """The name, UUID and driver of a CUDA device. Starts CUDA, which a process forked later cannot use."""
    uuid = _cuda_uuid(gpu_index)
    try:
        with closing(_Gpu(gpu_index)) as gpu:
            return {"name": gpu.name, "uuid": uuid, "driver": gpu.driver}
    except MeterError:  # Latency can be measured without NVML, and the meter will say what is wrong with it.
        return {"name": uuid, "uuid": uuid, "driver": "unknown"}


def open_nvml(root: Path, gpu_index: int) -> Meter:
    with ExitStack() as stack:
        gpu = stack.enter_context(closing(_Gpu(gpu_index)))
        counts_energy = gpu.ask_if_supported("TotalEnergyConsumption") is not None
        if not counts_energy and gpu.ask_if_supported("PowerUsage") is None:
            raise MeterError(
                f"NVML reports neither energy nor power for {gpu.name}, as is usual for virtual GPUs. "
                "Use an external meter with --meter command:<command line>."
            )
        meter = NvmlCounter(gpu, root) if counts_energy else NvmlSensor(gpu, root)
        stack.pop_all()
    return meter


class _Gpu:
    """NVML, started and pointed at one CUDA device."""

    def __init__(self, gpu_index: int) -> None:
        self.uuid = _cuda_uuid(gpu_index)
        try:
            import pynvml
        except ImportError:
            raise MeterError("pynvml is missing on the measured machine. Run `pip install nvidia-ml-py`.") from None
        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(self.uuid.encode())
            # Old bindings return bytes.
            self.name = os.fsdecode(pynvml.nvmlDeviceGetName(self._handle))
            self.driver = os.fsdecode(pynvml.nvmlSystemGetDriverVersion())
        except pynvml.NVMLError as error:
            self.close()
            raise MeterError(f"NVML cannot reach cuda:{gpu_index} ({error}). {_DRIVER_FIX}") from None

    def ask(self, quantity: str) -> Any:
        try:
            return getattr(self._nvml, f"nvmlDeviceGet{quantity}")(self._handle)
        except self._nvml.NVMLError as error:
            raise MeterError(f"NVML stopped answering for {self.name} ({error}). {_DRIVER_FIX}") from None

    def ask_if_supported(self, quantity: str) -> Any:
        """None when the GPU, the driver or the bindings lack it."""
        try:
            return self.ask(quantity)
        except (MeterError, AttributeError):
            return None

    def close(self) -> None:
        with suppress(self._nvml.NVMLError):
            self._nvml.nvmlShutdown()


class _NvmlMeter(Meter):
    def __init__(self, gpu: _Gpu, root: Path) -> None:
        self._gpu = gpu
        self._own_pids = _lineage(root)
        self.scope = f"GPU board: {gpu.name}, {gpu.uuid}"

    def warnings(self) -> list[str]:
        ask = self._gpu.ask_if_supported
        reasons = ask("CurrentClocksEventReasons")
        if reasons is None:
            reasons = ask("CurrentClocksThrottleReasons") or 0
        found = [sentence for bits, sentence in _THROTTLE_BITS.items() if reasons & bits]
        pids = {process.pid for kind in ("Compute", "Graphics") for process in ask(f"{kind}RunningProcesses") or ()}
        # A container is shown the host's process ids, so there one unknown id is this process.
        if len(pids - self._own_pids) > (0 if os.getpid() in pids else 1):
            found.append("Other processes had the GPU open, and whatever they drew is counted.")
        if (ask("MigMode") or [0])[0]:
            found.append("The GPU is split by MIG, and the energy of all its slices is counted.")
        return found

    def close(self) -> None:
        self._gpu.close()


class NvmlCounter(_NvmlMeter, EnergyCounter):
    name = "nvml"
    timing = Timing(refresh_s=0.1, settle_s=0.15, window_s=0.2, poll_s=0.1)

    def read_energy_j(self) -> dict[str, float]:
        return {"energy_j": self._gpu.ask("TotalEnergyConsumption") / 1e3}


class NvmlSensor(_NvmlMeter, PowerSensor):
    name = "nvml-sampled"
    # On some GPUs a reading is the mean of the last second.
    timing = Timing(refresh_s=1.0, settle_s=1.1, window_s=1.0, poll_s=0.05)

    def read_power_w(self) -> float:
        return float(self._gpu.ask("PowerUsage")) / 1e3


def _cuda_uuid(gpu_index: int) -> str:
    """NVML numbers GPUs in its own order and ignores CUDA_VISIBLE_DEVICES, so CUDA itself is asked."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise MeterError("No NVIDIA driver is here (libcuda.so.1 did not load). Install one.") from None
    device, raw_uuid = ctypes.c_int(), ctypes.create_string_buffer(16)
    status = (
        cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.pointer(device), gpu_index) or cuda.cuDeviceGetUuid(raw_uuid, device)
    )
    if status:
        raise MeterError(
            f"CUDA cannot open cuda:{gpu_index} (error {status}). {_DRIVER_FIX} Check CUDA_VISIBLE_DEVICES too."
        )
    return f"GPU-{uuid.UUID(bytes=raw_uuid.raw)}"


def _lineage(root: Path) -> set[int]:
    """This process and its ancestors, which may keep the GPU open after training but only wait."""
    pids: set[int] = set()
    pid = os.getpid()
    while pid and pid not in pids:
        pids.add(pid)
        fields = sysfs.text(root / f"proc/{pid}/stat").rpartition(")")[2].split()
        pid = int(fields[1]) if len(fields) > 1 else 0
    return pids
