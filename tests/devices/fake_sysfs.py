"""Trees of sys/, proc/, etc/ and var/ that look like those of real machines."""

import os
import threading
import time
from contextlib import contextmanager

INTEL_RANGE_UJ = 262143328850


def write(folder, files):
    """Replace each file atomically, so that a reader in another process never sees half of one."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}")
        draft.write_text(f"{content}" if str(content).endswith("\0") else f"{content}\n")
        draft.replace(path)


def overwrite(path, number):
    """Much quicker than write, for when no reader can be running."""
    with path.open("r+") as file:
        file.write(f"{number:<20}\n")


def program(folder, monkeypatch, name, script):
    """Put a shell script first on the PATH."""
    write(folder / "bin", {name: f"#!/bin/sh\n{script}"})
    (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")


def rapl_zone(root, zone, name, energy_uj=0, range_uj=INTEL_RANGE_UJ):
    """Returns the counter's file."""
    folder = root / "sys/class/powercap" / zone
    write(folder, {"name": name, "energy_uj": energy_uj, "max_energy_range_uj": range_uj})
    return folder / "energy_uj"


@contextmanager
def live_rapl(root, watts, tick_s=0.005):
    """Keep one package's counter advancing in real time. It wraps after 0.2 s, and then every 10 s."""
    range_uj = round(watts * 10e6)
    start_s = time.perf_counter() - 9.8
    stop = threading.Event()

    def now_uj():
        return round(watts * 1e6 * (time.perf_counter() - start_s)) % range_uj

    def advance():
        while not stop.wait(tick_s):
            # Sized beforehand, as a file system may flush a new file when it replaces another.
            with draft.open("wb", buffering=0) as file:
                os.posix_fallocate(file.fileno(), 0, 21)
                file.write(f"{now_uj():<20}\n".encode())
            draft.replace(counter)

    counter = rapl_zone(root, "intel-rapl:0", "package-0", now_uj(), range_uj)
    draft = counter.with_name(".draft")
    writer = threading.Thread(target=advance)
    writer.start()
    try:
        yield root
    finally:
        stop.set()
        writer.join()


def hwmon(root, name, files, parent="sys/devices/platform/sensor"):
    """Add a chip under parent, linked from sys/class/hwmon. Returns its folder."""
    links = root / "sys/class/hwmon"
    links.mkdir(parents=True, exist_ok=True)
    folder = root / parent / "hwmon" / f"hwmon{len(list(links.iterdir()))}"
    write(folder, {"name": name, **files})
    (links / folder.name).symlink_to(folder)
    return folder


def ina3221(root, address, rails, update_interval_ms=430):
    """rails holds (label, millivolts, milliamps) for each channel, or None for one that is unused."""
    files = {"samples": 512, "update_interval": update_interval_ms}
    # These look like a rail, but are a shunt voltage and a sum.
    files |= {"in4_input": 5000, "curr4_input": 1600, "in7_label": "sum of shunt voltages", "in7_input": 8000}
    for number, rail in enumerate(rails, 1):
        if rail:
            files |= dict(zip((f"in{number}_label", f"in{number}_input", f"curr{number}_input"), rail, strict=False))
    folder = hwmon(root, "ina3221", files, f"sys/bus/i2c/drivers/ina3221/{address}")
    for number in (1, 2, 3):
        for path in (folder / f"in{number}_input", folder / f"curr{number}_input"):
            if not path.exists():
                path.mkdir()  # An unused channel's files fail when read.
    return folder


def ina3221x(root, address, rails_mw):
    """The driver of JetPack 4."""
    files = {"crit_current_limit_0": "32760 ma"}
    for number, (label, power_mw) in enumerate(rails_mw.items()):
        files |= {f"rail_name_{number}": label, f"in_power{number}_input": power_mw}
    write(root / f"sys/bus/i2c/drivers/ina3221x/{address}/iio:device0", files)


JETSON_POWER_W = {"nano": 0.933, "xavier-nx": 5.080, "orin-nano": 7.785, "agx-orin": 6.708}

_JETSONS = {  # Model, SoC, L4T release and revision, power mode.
    "nano": ("NVIDIA Jetson Nano Developer Kit", 210, 32, "7.1", "MAXN"),
    "xavier-nx": ("NVIDIA Jetson Xavier NX Developer Kit", 194, 35, "4.1", "MODE_15W_2CORE"),
    "orin-nano": ("NVIDIA Jetson Orin Nano Engineering Reference Developer Kit Super", 234, 36, "4.3", "15W"),
    "agx-orin": ("NVIDIA Jetson AGX Orin Developer Kit", 234, 36, "4.3", "MAXN"),
}
_INA3221_RAILS = {
    "xavier-nx": {"7-0040": [("VDD_IN", 5080, 1000), ("VDD_CPU_GPU_CV", 5072, 320), ("VDD_SOC", 5072, 280)]},
    "orin-nano": {"1-0040": [("VDD_IN", 5016, 1552), ("VDD_CPU_GPU_CV", 5008, 400), ("VDD_SOC", 5008, 472)]},
    "agx-orin": {
        "1-0040": [("VDD_GPU_SOC", 19912, 120), ("VDD_CPU_CV", 19912, 40), ("VIN_SYS_5V0", 5032, 700)],
        "1-0041": [("NC",), ("VDDQ_VDD2_1V8AO", 5032, 60), None],
    },
}


def jetson_tree(root, board, update_interval_ms=430):
    """One of the boards in JETSON_POWER_W, drawing that power.

    A window takes 14 update intervals, so pass 20 for a quick test. The Nano's driver has no such setting.
    """
    model, soc, release, revision, mode = _JETSONS[board]
    write(
        root,
        {
            "proc/device-tree/model": f"{model}\0",
            "proc/device-tree/compatible": f"nvidia,devkit\0nvidia,tegra{soc}\0",
            "etc/nv_tegra_release": f"# R{release} (release), REVISION: {revision}, GCID: 1, BOARD: generic\n# KERNEL",
            "etc/nvpmodel.conf": f"< POWER_MODEL ID=1 NAME=OTHER >\n< POWER_MODEL ID=0 NAME={mode} >",
            "var/lib/nvpmodel/status": "pmode:0000 fmode:quiet",
        },
    )
    if board == "nano":
        ina3221x(root, "6-0040", {"POM_5V_IN": 933, "POM_5V_GPU": 0, "POM_5V_CPU": 84})
    for address, rails in _INA3221_RAILS.get(board, {}).items():
        ina3221(root, address, rails, update_interval_ms)
    return root


def pi_tree(root, model="Raspberry Pi 5 Model B Rev 1.0"):
    write(root, {"proc/device-tree/model": f"{model}\0"})
    return root
