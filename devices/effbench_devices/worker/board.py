"""Which board this is, what state it is in, and what disturbed it between two moments."""

from __future__ import annotations

import math
import os
import re
import subprocess
import time
from pathlib import Path, PurePosixPath
from typing import Any, Iterable

from . import sysfs

_CPUS = "sys/devices/system/cpu"
_JETPACK_OF_L4T = {32: 4, 34: 5, 35: 5, 36: 6, 38: 7, 39: 7}
_GPU_CLOCK_NAMES = ("gpu", "gp10b", "gv11b", "ga10b", "gpu-gpc-0")
_STAT_TICK_S = 0.01

_THROTTLE_COUNTERS = {
    "over_current": "The board cut its clocks because it drew too much current.",
    "cpu_thermal": "The CPU was throttled by heat.",
    "cpu_quota": "The container's CPU quota paused the measurement.",
}
_PI_BITS = {
    0x1: "The board's supply voltage was too low.",
    0x2 | 0x4: "The board's firmware throttled the CPU.",
    0x8: "The board reached its soft temperature limit.",
}


def model(root: Path) -> str:
    """The name in the device tree. Empty on machines without one."""
    return _device_tree(root, "model")


def family(root: Path) -> str | None:
    name = model(root)
    if "Jetson" in name or "nvidia,tegra" in _device_tree(root, "compatible") or _l4t_line(root):
        return "jetson"
    return "raspberry-pi" if name.startswith("Raspberry Pi") else None


def identify(root: Path) -> dict[str, Any]:
    """The board and its settings. None stands for unknown, or not a thing of this board."""
    kind = family(root)
    release = re.match(r"# R(\d+) .*?REVISION: ([\d.]+)", _l4t_line(root))
    return {
        "family": kind,
        "model": model(root) or None,
        "l4t": f"{release[1]}.{release[2]}" if release else None,
        "jetpack": _JETPACK_OF_L4T.get(int(release[1])) if release else None,
        "power_mode": _power_mode(root) if kind == "jetson" else None,
        "clocks_pinned": _clocks_pinned(root) if kind else None,
    }


def snapshot(root: Path) -> dict[str, Any]:
    """The machine's state, ready for JSON. What the machine does not tell is None or left empty."""
    kind = family(root)
    cpufreq = root / _CPUS / f"cpu{min(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else 0}/cpufreq"
    counters = {
        "over_current": _sum(root.glob("sys/class/hwmon/hwmon*/oc[1-3]_event_cnt")) if kind == "jetson" else None,
        "cpu_thermal": _thermal_throttle_count(root),
        "cpu_quota": _quota_throttle_count(root),
    }
    return {
        "temperatures_c": _temperatures_c(root),
        "cpu_frequency_khz": sysfs.integer(cpufreq / "scaling_cur_freq"),
        "governor": sysfs.text(cpufreq / "scaling_governor") or None,
        "throttle_counts": {name: count for name, count in counters.items() if count is not None},
        "clocks_cut_by_heat": _clocks_cut_by_heat(root) if kind == "jetson" else None,
        "pi_throttled": _pi_throttled() if kind == "raspberry-pi" else None,
        "cpu_time": _cpu_time(root),
    }


def disturbances(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """Throttling and other load between two snapshots by one process, in fixed sentences."""
    found = [
        _THROTTLE_COUNTERS[name]
        for name, count in after["throttle_counts"].items()
        if count > before["throttle_counts"].get(name, count)
    ]
    if before["clocks_cut_by_heat"] or after["clocks_cut_by_heat"]:
        found.append("The board cut its clocks because it was too hot.")
    old, new = before["pi_throttled"], after["pi_throttled"]
    if old is not None and new is not None:
        # The low bits tell the present. From bit 16 they repeat as "since boot", where only a new one is news.
        flags = old | new | (new & ~old) >> 16
        found += [sentence for bits, sentence in _PI_BITS.items() if flags & bits]
    if before["cpu_time"] and after["cpu_time"]:
        found += _other_load({key: value - before["cpu_time"][key] for key, value in after["cpu_time"].items()})
    return found


def ask(*command: str) -> str:
    """What one of the board's own tools prints, errors included. Empty when it is missing or hangs."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=5
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace").strip()


def _device_tree(root: Path, name: str) -> str:
    return sysfs.text(root / "proc/device-tree" / name) or sysfs.text(root / "sys/firmware/devicetree/base" / name)


def _l4t_line(root: Path) -> str:
    return sysfs.text(root / "etc/nv_tegra_release").partition("\n")[0]


def _power_mode(root: Path) -> str | None:
    """The mode's name where it can be had, since one number means different modes on different boards."""
    status = re.match(r"pmode:(\d+)", sysfs.text(root / "var/lib/nvpmodel/status"))
    number = int(status[1]) if status else None
    try:
        modes = (root / "etc/nvpmodel.conf").read_text(errors="replace")
    except OSError:
        modes = ""
    name = re.search(rf"^< *POWER_MODEL +ID={number} +NAME=([^\s>]+)", modes, re.MULTILINE) or re.search(
        r"NV Power Mode: *(\S+)", ask("nvpmodel", "-q")
    )
    if name:
        return name[1]
    return None if number is None else f"mode {number}"


def _clocks_pinned(root: Path) -> bool | None:
    prefixes = [f"{folder}/scaling_" for folder in root.glob(f"{_CPUS}/cpu[0-9]*/cpufreq")]
    prefixes += [f"{folder}/" for folder in root.glob("sys/class/devfreq/*") if folder.name.endswith(_GPU_CLOCK_NAMES)]
    limits = [[sysfs.integer(Path(f"{prefix}{end}_freq")) for end in ("min", "max")] for prefix in prefixes]
    pinned = [low == high for low, high in limits if low and high]
    return all(pinned) if pinned else None


def _temperatures_c(root: Path) -> dict[str, float]:
    found: dict[str, float] = {}
    for zone in sorted(root.glob("sys/class/thermal/thermal_zone*")):
        name, millidegrees = sysfs.text(zone / "type") or zone.name, sysfs.integer(zone / "temp")
        # A Jetson's PMIC-Die is fixed at 100 C, and a block that is powered off reads -256 C.
        if millidegrees is not None and millidegrees > -100_000 and name != "PMIC-Die":
            found[name] = max(millidegrees / 1e3, found.get(name, -math.inf))  # Sockets share a name.
    return found


def _sum(paths: Iterable[Path]) -> int | None:
    counts = [count for count in map(sysfs.integer, paths) if count is not None]
    return sum(counts) if counts else None


def _thermal_throttle_count(root: Path) -> int | None:
    if not (root / _CPUS / "cpu0/thermal_throttle").exists():
        return None
    return _sum(root.glob(f"{_CPUS}/cpu[0-9]*/thermal_throttle/*_throttle_count"))


def _quota_throttle_count(root: Path) -> int | None:
    """Summed up the tree of control groups, since the quota may be set on any ancestor."""
    groups = re.findall(r"^\d+:([^:]*):/(.*)$", sysfs.text(root / "proc/self/cgroup"), re.MULTILINE)
    counts = []
    for controllers, group in groups or [("", "")]:
        if not controllers or "cpu" in controllers.split(","):  # Version 2, or version 1's CPU controller.
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            for folder in (PurePosixPath(group), *PurePosixPath(group).parents):
                counts += re.findall(r"^nr_throttled (\d+)", sysfs.text(mount / folder / "cpu.stat"), re.MULTILINE)
    return sum(map(int, counts)) if counts else None


def _clocks_cut_by_heat(root: Path) -> bool:
    return any(
        re.search("cpufreq|devfreq", sysfs.text(device / "type")) and sysfs.integer(device / "cur_state")
        for device in root.glob("sys/class/thermal/cooling_device*")
    )


def _pi_throttled() -> int | None:
    match = re.search(r"throttled=(0x[0-9a-fA-F]+)", ask("vcgencmd", "get_throttled"))
    return int(match[1], 16) if match else None


def _cpu_time(root: Path) -> dict[str, float] | None:
    match = re.match("cpu" + r" +(\d+)" * 8, sysfs.text(root / "proc/stat"))
    if not match:
        return None
    # Interrupts are left out: our own GPU or network traffic causes them, and no process is charged.
    user, nice, system, _idle, _iowait, _irq, _softirq, steal = map(int, match.groups())
    times = os.times()
    return {
        "clock_s": time.monotonic(),
        "machine_s": (user + nice + system) * _STAT_TICK_S,
        "stolen_s": steal * _STAT_TICK_S,
        "process_s": time.process_time() + times.children_user + times.children_system,
    }


def _other_load(spent: dict[str, float]) -> list[str]:
    elapsed_s = max(spent["clock_s"], _STAT_TICK_S)
    own_cores = math.ceil(spent["process_s"] / elapsed_s)
    # Each core that we keep busy may be charged a tick too many, and the sums are rounded to ticks as well.
    rounding_s = _STAT_TICK_S * (own_cores + 2)
    background_cores = max(0.25, 0.02 * (os.cpu_count() or 1))
    found = []
    if spent["machine_s"] - spent["process_s"] > background_cores * elapsed_s + rounding_s:
        found.append("Other processes were using the CPU.")
    if spent["stolen_s"] > 0.1 * max(own_cores, 1) * elapsed_s + rounding_s:
        found.append("The host of this virtual machine gave its CPU time to others.")
    return found
