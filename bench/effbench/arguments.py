"""The arguments that every measuring command shares, checked and put in order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

from effbench.errors import InputError
from effbench.progress import Progress
from effbench_devices import device as devices
from effbench_devices.device import Device
from effbench_devices.station import Condition, Station, connect

_MAX_BATCH = 4096
_MAX_CALLS = 1_000_000
_MAX_SIDE = 8192
_FPS_RANGE = (0.5, 10_000)


@dataclass(frozen=True, slots=True, kw_only=True)
class Measuring:
    """Where and how files are measured. A list makes a sweep."""

    device: str | Sequence[str] = "cpu"
    host: str | None = None
    ssh_config: str | Path | None = None
    remote_python: str | None = None
    meter: str | None = None
    batch: int | Sequence[int] | None = None  # None: 1, or the size that the files are fixed at.
    threads: int | Sequence[int] = 1
    fps: float | Sequence[float] | None = None
    min_calls: int = 0
    remeasure: bool = False  # Replace the timings and energies in the folder.

    def __post_init__(self) -> None:
        if not all(isinstance(size, int) and 1 <= size <= _MAX_BATCH for size in listed(self.batch)):
            raise InputError(f"--batch takes whole numbers from 1 to {_MAX_BATCH}.")
        if not all(isinstance(count, int) and count >= 1 for count in listed(self.threads)):
            raise InputError("--threads takes whole numbers from 1 up.")
        if not 0 <= self.min_calls <= _MAX_CALLS:
            raise InputError(f"--min-calls takes a number from 0 to {_MAX_CALLS:,}.")
        if not all(_FPS_RANGE[0] <= rate <= _FPS_RANGE[1] for rate in listed(self.fps)):
            raise InputError(f"--fps takes rates from {_FPS_RANGE[0]} to {_FPS_RANGE[1]:,}.")

    def devices(self) -> list[Device]:
        found = [devices.find(str(name)) for name in dict.fromkeys(listed(self.device) or ["cpu"])]
        if len({device.name for device in found}) < len(found):
            raise InputError("Two of the devices have the same name. Give each device file a name of its own.")
        if self.host is not None and all(device.ssh for device in found):
            raise InputError(f"{found[0].name} has an address of its own. Leave out --host.")
        if (self.ssh_config or self.remote_python) and self.host is None and not any(device.ssh for device in found):
            raise InputError("--ssh-config and --remote-python are for boards. Name one with --host user@board.")
        return [
            replace(
                device,
                ssh=device.ssh or self.host,
                ssh_config=str(self.ssh_config) if self.ssh_config else device.ssh_config,
                python=self.remote_python or device.python,
                meter=self.meter or device.meter,
            )
            for device in found
        ]

    def conditions(self, batch: int = 1, resolution: tuple[int, int] | None = None) -> list[Condition]:
        rates: Sequence[float | None] = [float(rate) for rate in listed(self.fps)] or [None]
        combinations = dict.fromkeys(product(listed(self.batch) or [batch], listed(self.threads) or [1], rates))
        return [
            Condition(batch=b, threads=t, fps=f, resolution=resolution, min_calls=self.min_calls)
            for b, t, f in combinations
        ]

    @contextmanager
    def stations(self, progress: Progress) -> Iterator[list[Station]]:
        """Reach every device, and check that it can do what is asked."""
        meanwhile = partial(import_module, "effbench.reports")
        with ExitStack() as stack:
            stations = [stack.enter_context(connect(device, progress.status, meanwhile)) for device in self.devices()]
            for station, condition in product(stations, self.conditions()):
                station.check(condition)
            yield stations


def listed(value: object) -> list[Any]:
    """None, one value or several, as a list."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def image_size(size: int | Sequence[int] | None, option: str) -> tuple[int, int] | None:
    """Height and width, from one side or from a width and a height."""
    sides = listed(size)
    if len(sides) > 2 or not all(isinstance(side, int) and 1 <= side <= _MAX_SIDE for side in sides):
        raise InputError(f"{option} takes a side or WIDTHxHEIGHT, from 1 to {_MAX_SIDE} pixels.")
    return (sides[-1], sides[0]) if sides else None


def channel_values(values: float | Sequence[float] | None, option: str, channels: int) -> tuple[float, ...] | None:
    numbers = tuple(float(value) for value in listed(values))
    if len(numbers) not in (0, 1, channels):
        raise InputError(f"{option} has {len(numbers)} values, and the images have {channels} channel(s).")
    if not all(math.isfinite(number) and (number > 0 or option == "--mean") for number in numbers):
        raise InputError(f"{option} takes finite numbers{'' if option == '--mean' else ' above 0'}.")
    return numbers or None
