"""Any sensor that Linux lists under hwmon, named by the user."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from .. import sysfs
from .contract import EnergyCounter, Meter, MeterError, PowerSensor, Timing, read_sensor_file

_KINDS = ("energy", "power", "curr")  # Best first.
_ASSUMED_REFRESH_S = 0.43  # What NVIDIA sets on its monitors, and slower than most chips' defaults.


@dataclass(frozen=True)
class Channel:
    """One quantity of a monitor chip: the product of the numbers in its files, scaled to joules or watts."""

    kind: str
    number: int
    label: str
    files: tuple[Path, ...]
    scale: float = 1e-6  # Suits microjoules, microwatts, and milliamps times millivolts.

    @property
    def name(self) -> str:
        return f"{self.kind}{self.number}"

    @property
    def folder(self) -> Path:
        return self.files[0].parent

    @property
    def refresh_s(self) -> float:
        interval_ms = sysfs.integer(self.folder / "update_interval")
        return interval_ms / 1e3 if interval_ms else _ASSUMED_REFRESH_S

    def read(self) -> float:
        value = self.scale
        for path in self.files:
            value *= read_sensor_file(path)
        return abs(value)  # The sign of a current only tells which way round the meter is plugged.


def list_channels(folder: Path) -> list[Channel]:
    """The energy, power and current channels in one hwmon folder. Reads no measurement."""
    chip = sysfs.text(folder / "name")
    channels = {}
    for path in sorted(folder.glob("*_average")) + sorted(folder.glob("*_input")):
        match = re.match(rf"({'|'.join(_KINDS)})(\d+)_", path.name)
        if not match:
            continue
        kind, number = match[1], int(match[2])
        files, labels = [path], [f"{kind}{number}_label"]
        if kind == "curr":
            # A POWER-Z has its bus on in0. Past an INA3221's three rails come shunt voltages and a sum.
            voltage = "in0" if chip == "powerz" else f"in{number}"
            files.append(folder / f"{voltage}_input")
            labels.insert(0, f"{voltage}_label")
            if not files[-1].exists() or (chip == "ina3221" and number > 3):
                continue
        label = next(filter(None, (sysfs.text(folder / name) for name in [*labels, "label"])), "")
        if label != "NC":
            channels[kind, number] = Channel(kind, number, label, tuple(files))
    return list(channels.values())


class HwmonCounter(EnergyCounter):
    name = "hwmon"

    def __init__(self, channel: Channel, scope: str) -> None:
        self._channel = channel
        self.scope = scope
        tick_s = channel.refresh_s
        self.timing = Timing(refresh_s=tick_s, settle_s=max(1.5 * tick_s, 0.1), window_s=max(tick_s, 0.2), poll_s=0.1)

    def read_energy_j(self) -> dict[str, float]:
        return {"energy_j": self._channel.read()}


class HwmonSensor(PowerSensor):
    name = "hwmon-sampled"

    def __init__(self, channel: Channel, scope: str) -> None:
        self._channel = channel
        self.scope = scope
        self.timing = Timing.of_filter(channel.refresh_s)

    def read_power_w(self) -> float:
        return self._channel.read()


def open_hwmon(root: Path, name: str, wanted: str) -> Meter:
    """name is a chip's name or its folder, such as hwmon3; wanted is a label, a name such as power1, or empty."""
    chips = {folder: sysfs.text(folder / "name") for folder in sorted(root.glob("sys/class/hwmon/hwmon*"))}
    offered = [channel for folder in chips for channel in list_channels(folder)]
    matches = [
        channel
        for channel in offered
        if name in (chips[channel.folder], channel.folder.name) and wanted in ("", channel.name, channel.label)
    ]
    if not matches:
        raise MeterError(
            f"No hwmon sensor of power or energy matches {f'{name}:{wanted}' if wanted else name}. "
            + (f"Choose from {_describe(offered, chips)}." if offered else "There is none here: check its driver.")
        )
    # Kinds on one chip are views of the same thing, so take the best. Anything else is the user's choice.
    channel = min(matches, key=lambda match: _KINDS.index(match.kind))
    if any(other != channel and (other.kind == channel.kind or other.folder != channel.folder) for other in matches):
        raise MeterError(f"hwmon:{name} has several channels. Choose from {_describe(matches, chips)}.")
    channel.read()
    scope = f"hwmon sensor {chips[channel.folder]} ({channel.label or channel.name})"
    return HwmonCounter(channel, scope) if channel.kind == "energy" else HwmonSensor(channel, scope)


def _describe(channels: list[Channel], chips: dict[Path, str]) -> str:
    return ", ".join(
        f"hwmon:{channel.folder.name}:{channel.name} ({f'{chips[channel.folder]} {channel.label}'.strip()})"
        for channel in channels
    )
