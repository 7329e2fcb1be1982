"""The power monitors of Jetson modules: INA3221 under either of its drivers, and Thor's INA238."""

from __future__ import annotations

from pathlib import Path

from .. import sysfs
from .contract import MeterError, PowerSensor, Timing
from .hwmon import Channel, list_channels

# Rails feed one another, so only these exact sets add up to a whole. The first that is present is used.
_TOTALS = (
    ("ina3221", "module input", ("VDD_IN",)),  # TX2, Xavier NX, Orin Nano, Orin NX
    ("ina3221", "module input", ("POM_5V_IN",)),  # Nano
    ("ina3221", "module rails", ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0")),  # AGX Orin; the last feeds VDDQ
    ("ina3221", "module rails", ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V")),  # AGX Xavier
    ("ina3221", "module rails", ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0")),  # AGX Thor
    ("ina238", "module and carrier board", ("VIN",)),  # AGX Thor
)


class JetsonRails(PowerSensor):
    def __init__(self, root: Path) -> None:
        rails = _find_rails(root)
        if not rails:
            raise MeterError(
                f"No Jetson power monitor is listed under {root / 'sys/bus/i2c'}. A Nano 2GB has none, and a container "
                "may hide it. Measure outside the container, or with --meter command:<command line>."
            )
        total = next((total for total in _TOTALS if set(total[2]) <= set(rails)), None)
        if total is None:
            raise MeterError(
                f"It is not known which of this board's rails ({', '.join(rails)}) add up to its power. "
                "Name one with --meter hwmon:ina3221:<rail>."
            )
        self.name, covers, labels = total
        self._rails = [rails[label] for label in labels]
        self.scope = f"{covers} ({' + '.join(labels)})"
        self.timing = Timing.of_filter(max(rail.refresh_s for rail in self._rails))
        self.read_power_w()

    def read_power_w(self) -> float:
        return sum(rail.read() for rail in self._rails)


def _find_rails(root: Path) -> dict[str, Channel]:
    bus = root / "sys/bus/i2c"
    rails = []
    for path in sorted(bus.glob("drivers/ina3221x/*-*/iio:device*/rail_name_[0-2]")):  # JetPack 4
        number = int(path.name[-1])
        rails.append(Channel("power", number, sysfs.text(path), (path.with_name(f"in_power{number}_input"),), 1e-3))
    for folder in sorted(bus.glob("drivers/ina3221/*-*/hwmon/hwmon*")):
        rails += list_channels(folder)
    for folder in sorted(bus.glob("devices/*-*/hwmon/hwmon*")):
        if sysfs.text(folder / "name") == "ina238":
            rails += [channel for channel in list_channels(folder) if channel.kind == "power"]
    return {rail.label: rail for rail in rails if rail.label}
