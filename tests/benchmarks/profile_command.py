"""`bench profile` as a whole process: of one small file, and of three files here and through ssh on loopback."""

from statistics import median

import effbench
from effbench_devices.statistics import ratio
from tests.benchmarks.support import command_s, public_data, scratch
from tests.devices import sshd

names = ("mlperf-tiny-resnet8-float", "winml-cifar10-cnn", "mlperf-tiny-vww-qdq")
files = [public_data() / "onnx" / f"{name}.onnx" for name in names]

with scratch() as folder:
    print(f"one file: {median(command_s('profile', files[0], '--out', folder / f'one{n}') for n in range(5)):.2f} s")
    with sshd.serve(folder):
        remote = ["--host", "board", "--ssh-config", folder / "ssh_config", "--remote-python", sshd.BOARD_PYTHON]
        pairs_s = [
            [
                command_s("profile", *files, *how, "--out", folder / f"{where}{n}")
                for where, how in [("here", []), ("ssh", remote)]
            ]
            for n in range(3)
        ]
    print("three files, here and through ssh: " + "; ".join(f"{here:.2f} and {there:.2f} s" for here, there in pairs_s))
    for n in range(3):
        here, there = (effbench.load(folder / f"{where}{n}").sections[0].points[1:] for where in ("here", "ssh"))
        for a, b in zip(here, there, strict=True):
            shown = [f"{p.speedup.value:.3f} ({p.speedup.low:.3f} to {p.speedup.high:.3f})" for p in (a, b)]
            print(
                f"{a.variant}: {' and '.join(shown)}, {'agree' if ratio(a.speedup, b.speedup).covers(1) else 'differ'}"
            )
