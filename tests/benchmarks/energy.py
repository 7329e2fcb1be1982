"""The time to measure one file's latency and energy, and that energy beside a sustained 20 s window.

Arguments: an ONNX file, then a device that has a meter, such as cuda.
"""

import sys
import time
from pathlib import Path

from effbench_devices import device
from effbench_devices.files import HashedFile
from effbench_devices.measuring import time_files
from effbench_devices.station import Condition, connect

REFERENCE_S = 20


def energy_mj(windows):
    return 1000 * sum(window["energy_j"] for window in windows) / sum(window["calls"] for window in windows)


file = HashedFile.read(Path(sys.argv[1]))
with connect(device.find(sys.argv[2])) as station:
    if station.meter is None:
        sys.exit(station.meter_problem)
    reference_mj = energy_mj(station.run("energy", [file], window_s=REFERENCE_S / 3)["windows"])
    for _ in range(5):
        started_s = time.perf_counter()
        list(time_files(station, [file], Condition()))
        measured_mj = energy_mj(station.run("energy", [file])["windows"])
        error = measured_mj / reference_mj - 1
        print(f"{time.perf_counter() - started_s:.2f} s, {measured_mj:.4g} mJ, {error:+.2%} from the long window")
