"""RAPL, the energy counters of Intel and AMD processors, read from Linux powercap."""

from __future__ import annotations

from pathlib import Path

from .. import sysfs
from .contract import EnergyCounter, MeterError, Timing, read_sensor_file

_ACCESS_FIX = (
    "Run `sudo chmod a+r /sys/class/powercap/intel-rapl*/energy_uj`, which lasts until the next boot, "
    "or add the udev rule in docs/energy.md."
)


class _Zone:
    def __init__(self, folder: Path) -> None:
        self._counter = folder / "energy_uj"
        self._last_uj = read_sensor_file(self._counter, _ACCESS_FIX)
        self._range_uj = read_sensor_file(folder / "max_energy_range_uj")
        self._total_uj = 0

    def read_energy_j(self) -> float:
        now_uj = read_sensor_file(self._counter, _ACCESS_FIX)
        self._total_uj += now_uj - self._last_uj + (self._range_uj if now_uj < self._last_uj else 0)
        self._last_uj = now_uj
        return self._total_uj / 1e6


class RaplCounter(EnergyCounter):
    """Every package, plus memory where it has a zone. The other zones overlap these and are never added."""

    name = "rapl"
    timing = Timing(refresh_s=0.001, settle_s=0.04, window_s=0.09, poll_s=0.05)

    def __init__(self, root: Path) -> None:
        powercap = root / "sys/class/powercap"
        # The MMIO zones show the same packages again.
        folders = sorted(powercap.glob("intel-rapl:*")) or sorted(powercap.glob("intel-rapl-mmio:*"))
        names = {folder: sysfs.text(folder / "name") for folder in folders}
        self._packages = [_Zone(folder) for folder in _package_folders(root, names)]
        if not self._packages:
            raise MeterError(
                f"No energy meter: {powercap} has no RAPL package zone, as is usual in virtual machines, in containers "
                "and on ARM. On x86 hardware try `sudo modprobe intel_rapl_msr`; elsewhere name a sensor with "
                "--meter hwmon:<name> or --meter command:<command line>."
            )
        self._memory = [_Zone(folder) for folder, name in names.items() if name == "dram"]
        self._platform = [_Zone(folder) for folder, name in names.items() if name.startswith("psys")]
        self.scope = "CPU package and memory" if self._memory else "CPU package"

    def read_energy_j(self) -> dict[str, float]:
        figures = {
            key: sum(zone.read_energy_j() for zone in zones)
            for key, zones in (("energy_j", self._packages), ("memory_j", self._memory), ("platform_j", self._platform))
            if zones
        }
        figures["energy_j"] += figures.get("memory_j", 0.0)
        return figures


def _package_folders(root: Path, names: dict[Path, str]) -> list[Path]:
    packages = {name: folder for folder, name in names.items() if name.startswith("package-")}
    # AMD has one counter for a socket, which some kernels list once for each die.
    if any("-die-" in name for name in packages) and "AuthenticAMD" in sysfs.text(root / "proc/cpuinfo"):
        packages = {name.partition("-die-")[0]: folder for name, folder in packages.items()}
    return list(packages.values())
