"""What the measured machine is, and which of its processors may be used."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import math
import os
import platform
import random
import re
import threading
from pathlib import Path

from . import board, sysfs
from .wire import Message

_FAST_SHARE = 0.85  # Favoured cores of one kind differ by a few percent, and little cores by far more.


def sysroot() -> Path:
    return Path(os.environ.get("EFFBENCH_SYSROOT") or "/")


def describe() -> Message:
    root = sysroot()
    cpuinfo = sysfs.text(Path("/proc/cpuinfo"))
    model = re.search(r"^(?:model name|(CPU part))\s*: (.*)$", cpuinfo, re.MULTILINE)  # ARM has only a number.
    features = re.search(r"^(?:flags|Features)\s*: (.*)$", cpuinfo, re.MULTILINE)
    return {
        "host_id": _short_hash(platform.node()),  # Tells machines apart without naming them in shared records.
        "system": f"{platform.system()} {platform.release()}",
        "architecture": platform.machine(),
        "processor": " ".join(filter(None, model.groups())) if model else platform.processor(),
        "features_id": _short_hash(features.group(1) if features else ""),
        "avx512": bool(features and "avx512f" in features.group(1).split()),
        "usable_cpus": usable_cpu_count(Path("/")),
        "governor": sysfs.text(root / "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") or None,
        "python": platform.python_version(),
        "board": board.identify(root),
        "sysroot": os.environ.get("EFFBENCH_SYSROOT") or None,
    }


def allowed_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def usable_cpu_count(root: Path) -> int:
    """The affinity mask's size, capped by the tightest cgroup quota."""
    cgroups = root / "sys/fs/cgroup"
    own = re.search(r"^0::/(.*)$", sysfs.text(root / "proc/self/cgroup"), re.MULTILINE)
    group = Path(own.group(1) if own else "")
    quotas = [sysfs.text(cgroups / folder / "cpu.max").split() for folder in (group, *group.parents)]
    quotas.append([sysfs.text(cgroups / "cpu" / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")])
    shares = [int(quota[0]) / int(quota[1]) for quota in quotas if len(quota) == 2 and quota[0].isdigit()]
    return max(1, math.floor(min([len(allowed_cpus()), *shares])))


def fast_cpus(root: Path, cpus: list[int]) -> list[int]:
    for name in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        speeds = [sysfs.integer(root / f"sys/devices/system/cpu/cpu{cpu}" / name) or 0 for cpu in cpus]
        if all(speeds):
            return [cpu for cpu, speed in zip(cpus, speeds) if speed >= _FAST_SHARE * max(speeds)]
    return cpus


def pin(threads: int) -> list[int]:
    """Keep this process off the little cores if the big ones suffice, and return the cores that it may use."""
    cpus = allowed_cpus()
    fast = fast_cpus(sysroot(), cpus)
    if threads <= len(fast) < len(cpus):
        os.sched_setaffinity(0, fast)
        return fast
    return cpus


def keep_threads_apart(threads: int) -> None:
    """Give this thread and each thread of the runtimes' pools cores of their own, where cores are scarce.

    Beside a busy neighbour, Linux puts a pool's thread on its caller's core and leaves it there. That file then takes
    up to four times as long as one whose pool was luckier, in every round.
    """
    cpus = allowed_cpus()
    if not (hasattr(os, "sched_setaffinity") and 1 < threads <= len(cpus) <= 2 * threads):
        return
    shares = [cpus[first::threads] for first in range(threads)]
    random.Random().shuffle(shares)  # A core may be busy for good.
    # A pool's threads are started one after another, so taking the shares in turn parts them.
    others = sorted({int(task.name) for task in Path("/proc/self/task").iterdir()} - {threading.get_native_id()})
    for thread, share in zip(others, itertools.cycle(shares[1:])):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, share)
    os.sched_setaffinity(0, shares[0])


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
