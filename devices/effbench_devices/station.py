"""A device that has been reached and checked, ready to run jobs."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from effbench_devices import device as devices
from effbench_devices.connection import Connection
from effbench_devices.device import Device, Runtime
from effbench_devices.errors import DeviceError, JobFailedError
from effbench_devices.files import HashedFile
from effbench_devices.worker.runtimes import CPU, TORCH_PROVIDERS
from effbench_devices.worker.wire import Message

_BOARDS = {"jetson": "a Jetson", "raspberry-pi": "a Raspberry Pi", "arm": "an ARM machine"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Condition:
    """How a file is called."""

    batch: int = 1
    threads: int = 1
    fps: float | None = None  # Calls are paced at this rate, else back to back.
    resolution: tuple[int, int] | None = None  # Height and width, for files that take any size.
    min_calls: int = 0  # Timed calls of each file, where a tail matters more than the wait.


class Station:
    def __init__(self, device: Device, connection: Connection, meanwhile: Callable[[], object]) -> None:
        self._connection = connection
        self.machine: Message = connection.request("machine")
        kinds = _kinds(self.machine)
        if device.requires and device.requires not in kinds:
            raise DeviceError(_wrong_board(device, self.machine))
        self.device = device if device.runtimes else replace(device, runtimes=devices.find(kinds[0]).runtimes)
        connection.preload(_libraries(self.device.runtimes[0]))
        meanwhile()
        self.runtime_facts: Message = {}
        self.runtime, self.runtime_facts = self._first_working_runtime()
        self.meter, self.meter_problem = self._find_meter()

    @property
    def is_torch(self) -> bool:
        return self.runtime.provider in TORCH_PROVIDERS

    @property
    def hardware(self) -> str:
        gpu = self.runtime_facts["gpu"]
        return str(gpu["name"] if gpu else self.machine["board"]["model"] or self.machine["processor"])

    @property
    def runtime_name(self) -> str:
        library = "pytorch" if self.is_torch else "onnxruntime"
        return f"{library} {self.runtime_facts['version']} {self.runtime.provider.removeprefix('torch-')}"

    @property
    def int8_scheme(self) -> str:
        """The kind of int8 that is both fast and exact here."""
        if self.runtime.provider != CPU:
            return "s8s8-symmetric"
        if "arm" in _kinds(self.machine):
            return "s8s8"
        return "u8s7" if self.runtime_facts["int8_saturates"] else "u8s8"

    @property
    def channel_multiple(self) -> int:
        """Kernels work on blocks of this many channels, so a narrower layer saves no time until it frees a block."""
        return 16 if self.runtime.provider == CPU and self.machine["avx512"] else 8

    @property
    def kernels(self) -> Message:
        """All that decides which numbers a file computes here."""
        processor = {name: self.machine[name] for name in ("architecture", "processor", "features_id")}
        gpu = self.runtime_facts["gpu"] and self.runtime_facts["gpu"]["name"]
        return {"runtime": self.runtime_name, "options": self.runtime.options, "gpu": gpu, **processor}

    @property
    def identity(self) -> Message:
        """All that a timing here depends on."""
        return {"machine": self.machine, "kernels": self.kernels, "gpu": self.runtime_facts["gpu"]}

    def _find_meter(self) -> tuple[Message | None, str | None]:
        """The meter's `name`, `scope` and present `power_w`; or else why there is none."""
        if self.device.meter == "none":
            return None, "The meter is switched off."
        try:
            return self.run("meter"), None
        except JobFailedError as error:
            if self.device.meter != "auto":  # Whoever names a meter wants its figures.
                raise DeviceError(f"The meter {self.device.meter} cannot be used. {error}") from error
            return None, str(error)

    def refresh(self) -> None:
        """Read the machine's settings again, such as its power mode, which may have changed during a training."""
        self.machine = self._connection.request("machine")

    def check(self, condition: Condition) -> None:
        usable = self.machine["usable_cpus"]
        if condition.threads > usable:
            raise DeviceError(
                f"{self.device.name} may use {usable} CPU(s), so {condition.threads} threads would only queue for "
                f"them. Use --threads {usable} or fewer."
            )

    def run(
        self,
        job: str,
        files: Sequence[HashedFile] = (),
        condition: Condition | None = None,
        runtime: Runtime | None = None,
        **details: Any,
    ) -> Any:
        """Run one of the worker's jobs, by default in the device's own runtime."""
        runtime, condition = runtime or self.runtime, condition or Condition()
        setup = {"provider": runtime.provider, "options": runtime.options, "gpu_index": self.device.gpu_index}
        return self._connection.request(
            job,
            files,
            libraries=_libraries(runtime),
            setup={**setup, "threads": condition.threads},
            batch=condition.batch,
            fps=condition.fps,
            resolution=condition.resolution,
            meter=self.device.meter,
            runtime=self.runtime_facts,
            **details,
        )

    def _first_working_runtime(self) -> tuple[Runtime, Message]:
        problem = None
        for runtime in self.device.runtimes:
            if problem and runtime.provider in TORCH_PROVIDERS:
                break  # PyTorch stands in for a provider that is not installed, not for one that is broken.
            try:
                if facts := self.run("runtime", runtime=runtime):
                    return runtime, facts
            except JobFailedError as error:
                problem = str(error)
        wanted = ", ".join(runtime.provider for runtime in self.device.runtimes)
        where = "the environment that --remote-python names" if self.device.ssh else "this environment"
        missing = f"None of its runtimes is installed ({wanted}). Install NumPy and one of them in {where}."
        raise DeviceError(f"{self.device.name} cannot be used. {problem or missing}")


@contextmanager
def connect(
    device: Device, on_status: Callable[[str], None] = lambda text: None, meanwhile: Callable[[], object] = lambda: None
) -> Iterator[Station]:
    """`meanwhile` runs once the machine is known to be the right one, while the worker imports its libraries."""
    with closing(Connection(device, on_status)) as connection:
        yield Station(device, connection, meanwhile)


def _libraries(runtime: Runtime) -> list[str]:
    worker = "effbench_devices.worker"
    if runtime.provider in TORCH_PROVIDERS:
        # Loading a program would import the last in every job. None starts CUDA, which does not survive a fork.
        return [f"{worker}.jobs", f"{worker}.runtimes.pytorch", "torch._dynamo"]
    return [f"{worker}.jobs", f"{worker}.runtimes.onnx_runtime"]


def _kinds(machine: Message) -> list[str]:
    """The built-in devices that the machine is, the most specific first."""
    family = machine["board"]["family"]
    arm = re.match("arm|aarch64", machine["architecture"])
    return [*([family] if family else []), *(["arm"] if arm else []), "cpu"]


def _wrong_board(device: Device, machine: Message) -> str:
    found = machine["board"]["model"] or machine["architecture"]
    problem = f"{device.ssh or 'This machine'} ({found}) is not {_BOARDS[str(device.requires)]}."
    if device.ssh:
        return f"{problem} Check the address, or choose another --device."
    return f"{problem} Run on the board itself, or reach it with --host user@board."
