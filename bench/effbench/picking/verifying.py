"""Measures a chosen file again.

A run's folder may come from anyone. It supplies only a device's name, which must be a built-in one or in the user's own
list. Addresses, meters and programs come from there and from the command line.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from effbench.arguments import Measuring, image_size
from effbench.errors import InputError
from effbench.picking import shipping
from effbench.picking.limits import CALLS_TO_BOUND_P99
from effbench.points import Point, costs
from effbench.progress import Progress
from effbench.records import EnergyRecord, Setting
from effbench.wording import one_line
from effbench_devices import device as devices
from effbench_devices.errors import JobFailedError
from effbench_devices.measuring import time_files
from effbench_devices.station import Condition, Station, connect

_OR_SKIP = "or skip the new measurement with --no-verify."


@dataclass(frozen=True, slots=True)
class Verifier:
    station: Station
    condition: Condition
    with_energy: bool
    progress: Progress

    def measure(self, point: Point, reference: Point) -> tuple[Point, Point]:
        """Both with new costs, from the same rounds. Without a meter, the point keeps the run's energy."""
        pair = list(dict.fromkeys([reference, point]))
        files, fresh = [shipping.checked(member) for member in pair], []
        with self.progress.stage(one_line(f"Measuring {point.variant} again on {self.station.device.name}")):
            timings = dict(time_files(self.station, files, self.condition))
            for index, member in enumerate(pair):
                if isinstance(timing := timings[index], JobFailedError):
                    raise timing
                energy = None
                if self.with_energy and member is point:
                    energy = msgspec.convert(self.station.run("energy", files[-1:], self.condition), EnergyRecord)
                now = replace(member, **costs(timing, energy, self.condition))
                fresh.append(now if energy else replace(now, energy_mj=member.energy_mj, power_w=member.power_w))
        return fresh[-1].beside(fresh[0]), fresh[0]


@contextmanager
def verifier(
    setting: Setting, reaching: Mapping[str, Any], limited: set[str], trust: bool, progress: Progress
) -> Iterator[Verifier]:
    """`reaching` has the user's device, host and so on, and `limited` the names of the quantities with a limit."""
    if "pytorch" in setting.runtime and not trust:
        raise InputError(
            f"Loading a .pt2 program can run any code. If you made this run or trust its maker, add --trust; {_OR_SKIP}"
        )
    name, stored = reaching["device"] or setting.device, setting.condition
    if not (
        reaching["device"]
        or re.fullmatch(r"cuda:\d+", name)
        or (name in devices.names() and ".toml" not in name.lower())
    ):
        raise InputError(
            f"The run was measured on {name!r}, which is not among your devices. Name its TOML file with --device, add "
            f"it with bench devices add, {_OR_SKIP}"
        )
    min_calls = CALLS_TO_BOUND_P99 if "p99" in limited else 0
    how = Measuring(**{**reaching, "device": name}, batch=stored.batch, threads=stored.threads, fps=stored.fps)
    (device,) = how.devices()
    if setting.host and not device.ssh:
        raise InputError(
            f"The run reached its device through ssh, as {setting.host!r}. effbench takes no address from a run's "
            f"folder: name the board with --host, {_OR_SKIP}"
        )
    resolution = image_size(stored.resolution and stored.resolution[::-1], "The run's resolution")
    condition = replace(stored, resolution=resolution, min_calls=min_calls)
    with connect(device, progress.status) as station:
        station.check(condition)
        _require_same(station, setting)
        same_meter = station.meter is not None and station.meter["scope"] == setting.meter_scope
        if "energy" in limited and not same_meter:
            raise InputError(
                f"The run's energies cover {one_line(setting.meter_scope)}, and no such meter was found. Name it with "
                f"--meter, {_OR_SKIP}"
            )
        yield Verifier(station, condition, same_meter, progress)


def _require_same(station: Station, setting: Setting) -> None:
    def without_version(runtime: str) -> str:
        return " ".join(runtime.split()[::2])

    pairs = [
        (setting.hardware, station.hardware),
        (without_version(setting.runtime), without_version(station.runtime_name)),
        (
            f"power mode {setting.machine['board']['power_mode']}",
            f"power mode {station.machine['board']['power_mode']}",
        ),
    ]
    for then, now in pairs:
        if then != now:
            raise InputError(
                f"The run was measured with {one_line(then)}, and {station.device.name} now has {now}. Verify on the "
                f"same kind of device, {_OR_SKIP}"
            )
