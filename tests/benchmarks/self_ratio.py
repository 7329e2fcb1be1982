"""A file against a copy of itself, beside a busy neighbour: how near 1 the ratio is, and whether its interval covers 1.

Arguments: the number of tries, then the number of threads.
"""

import sys
import time

import numpy as np

from effbench_devices import device
from effbench_devices.files import HashedFile
from effbench_devices.measuring import time_files
from effbench_devices.station import Condition, connect
from effbench_methods.export import Exporter
from effbench_methods.plain import FileFormat
from tests.benchmarks.neighbour import neighbour
from tests.benchmarks.support import scratch
from tests.methods import support

FILES = {
    "small-resnet, float32": ("small-resnet", FileFormat()),
    "small-resnet, int8": ("small-resnet", FileFormat(precision="int8", int8_scheme="u8s8")),
    "resnet56, float32": ("resnet56", FileFormat()),
}

tries, threads = map(int, sys.argv[1:] or (120, 1))
with scratch() as folder, connect(device.find("cpu")) as station:
    files = {}
    for name, (model, form) in FILES.items():
        content = Exporter(support.fresh(model), support.FASHION, support.pixels(), {}).file(form)
        for copy in "ab":
            (folder / f"{name} {copy}.onnx").write_bytes(content)
        files[name] = [HashedFile.read(folder / f"{name} {copy}.onnx") for copy in "ab"]
    outcomes = {name: [] for name in files}
    with neighbour():
        for name in list(files) * (tries // len(files)):
            started_s = time.perf_counter()
            ratio = dict(time_files(station, files[name], Condition(threads=threads)))[1].speedup
            outcomes[name].append((abs(ratio.value - 1), ratio.covers(1), (time.perf_counter() - started_s) / 2))
outcomes["all"] = [row for rows in outcomes.values() for row in rows]
for name, rows in outcomes.items():
    errors, covered, each_s = np.array(rows).T
    print(
        f"{name}: {len(rows)} tries, {np.mean(errors <= 0.02):.1%} within 2% (worst {errors.max():.2%}), "
        f"interval covers 1 in {covered.mean():.1%}, {each_s.mean():.2f} s a file"
    )
