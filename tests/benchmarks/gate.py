"""How often `bench check` is wrong, and how long it takes. The first argument chooses what to measure.

truth                        how much slower the slower files really are
rates RUNS [CONDITION...]    verdicts on a copy and on the slower file, RUNS of each in each condition, 0 to 7
command RUNS                 the time of the whole process
peer RUNS                    pytest-benchmark's own comparison of a file with its previous run
baseline RUNS DIR [NAME...]  verdicts on the variants of an unchanged run, against their own baseline
"""

import itertools
import re
import subprocess
import sys
import time
from collections import Counter
from statistics import median

import effbench
from effbench.gate import trials
from effbench.gate.rules import Rules
from effbench.gate.sequential import Budget, Decision, Survey
from effbench_devices import device
from effbench_devices.station import Condition, connect
from tests.benchmarks.neighbour import neighbour
from tests.benchmarks.support import BENCH, scratch
from tests.devices import models

SIZES = {"small": (32, 16), "large": (64, 26), "huge": (128, 44)}  # Channels, and pixels a side.
# Alike convolutions, which take nearly all the time. Two more in 19 add 10.5% to that part.
DEPTHS = {"old": 19, "copy": 19, "slower": 21}
CONDITIONS = list(itertools.product(("quiet", "busy"), ("small", "large"), (1, 2)))
MAX_TIME_S = 20  # A third of the default.

PEER_TEST = """
import numpy, onnxruntime, pytest

@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("size", ["small", "large"])
def test_file(benchmark, size, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(f"{size}-old.onnx", options, providers=["CPUExecutionProvider"])
    benchmark(session.run, None, {"x0": numpy.random.rand(1, *session.get_inputs()[0].shape[1:]).astype("float32")})
"""


def make(folder, size):
    return {
        name: models.convolutions(folder / f"{size}-{name}.onnx", depth, *SIZES[size]) for name, depth in DEPTHS.items()
    }


def timings(station, files, name, threads, goal):
    """The gate's own loop, without starting a process and a connection for each run."""
    allowance = Budget(MAX_TIME_S, 1).next_stage()
    return dict(
        trials.timings(
            station, [files["old"], files[name]], Condition(threads=threads), {1: trials.as_timed(goal)}, allowance
        )
    )


def truth(folder):
    with connect(device.find("cpu")) as station:
        for _, size, threads in CONDITIONS[:4]:
            timing = timings(station, make(folder, size), "slower", threads, Survey(samples=36, within=1))[1]
            value, low, high = (
                100 / end - 100 for end in (timing.speedup.value, timing.speedup.high, timing.speedup.low)
            )
            old_ms = median(map(median, timing.reference_ns)) / 1e6
            print(f"{size}, {threads} thread(s), {old_ms:.2f} ms: {value:.1f}% slower ({low:.1f} to {high:.1f})")


def rates(folder, runs, *chosen):
    decision = Decision(Rules.of().speedup)
    with connect(device.find("cpu")) as station:
        for load, size, threads in [CONDITIONS[int(index)] for index in chosen] or CONDITIONS:
            files = make(folder, size)
            for name in ("copy", "slower"):
                outcomes, times_s = Counter(), []
                with neighbour(load == "busy"):
                    for _ in range(int(runs)):
                        started_s = time.perf_counter()
                        speedups = timings(station, files, name, threads, decision)[1].worker_speedups
                        outcomes[decision.finding(name, speedups).outcome] += 1
                        times_s.append(time.perf_counter() - started_s)
                took = f"median {median(times_s):.1f} s, longest {max(times_s):.1f} s"
                print(f"{load}, {size}, {threads} thread(s), {name}: {dict(outcomes)}, {took}", flush=True)


def command(folder, runs):
    everything_s = []
    for load, size, threads in [*CONDITIONS, ("quiet", "huge", 1)]:
        files, times_s, codes = make(folder, size), [], []
        with neighbour(load == "busy"):
            for name in itertools.islice(itertools.cycle(["copy", "slower"]), 2 if size == "huge" else int(runs)):
                started_s = time.perf_counter()
                arguments = ["check", files[name].path, "--against", files["old"].path, "--threads", str(threads)]
                process = subprocess.run([BENCH, *arguments], capture_output=True, text=True)
                times_s.append(time.perf_counter() - started_s)
                codes.append(process.returncode)
        everything_s += times_s * (size != "huge")
        call = re.search(r"[\d.]+ ms", process.stdout)[0]
        print(
            f"{load}, {size} ({call}), {threads} thread(s): median {median(times_s):.2f} s, exits {codes}", flush=True
        )
    print(f"small and large together: median {median(everything_s):.2f} s")


def peer(folder, runs):
    for size in ("small", "large"):
        make(folder, size)
    (folder / "test_peer.py").write_text(PEER_TEST)
    for load in ("quiet", "busy"):
        pytest = [sys.executable, "-m", "pytest", "-q", "--benchmark-autosave", f"--benchmark-storage={load}"]
        comparing = [*pytest, "--benchmark-compare", "--benchmark-compare-fail=median:5%"]
        alarms = Counter()
        with neighbour(load == "busy"):
            subprocess.run(pytest, cwd=folder, capture_output=True, check=True)
            for _ in range(int(runs)):
                process = subprocess.run(comparing, cwd=folder, capture_output=True, text=True)
                assert "Comparing against" in process.stdout + process.stderr
                alarms.update(set(re.findall(r"test_file\[(\S+)\].* has failed", process.stdout + process.stderr)))
        print(f"{load}: false alarms in {runs} runs of each size and thread count: {dict(alarms)}", flush=True)


def baseline(folder, runs, run_folder, *variants):
    started_s = time.perf_counter()
    effbench.check(run_folder, save_baseline=folder / "baseline.json", variant=variants, max_time=MAX_TIME_S)
    print(f"saved {(folder / 'baseline.json').stat().st_size:,} bytes in {time.perf_counter() - started_s:.1f} s")
    for load in ("quiet", "busy") * int(runs):
        with neighbour(load == "busy"):
            started_s = time.perf_counter()
            verdict = effbench.check(
                run_folder, baseline=folder / "baseline.json", variant=variants, max_time=MAX_TIME_S
            )
        ratios = [finding.estimate.value for finding in verdict.findings]
        outcomes, took_s = Counter(finding.outcome for finding in verdict.findings), time.perf_counter() - started_s
        print(f"{load}: {dict(outcomes)}, {min(ratios):.3f} to {max(ratios):.3f}, {took_s:.1f} s", flush=True)


parts = {part.__name__: part for part in (truth, rates, command, peer, baseline)}
if len(sys.argv) < 2 or sys.argv[1] not in parts:
    sys.exit(__doc__)
with scratch() as scratch_folder:
    parts[sys.argv[1]](scratch_folder, *sys.argv[2:])
