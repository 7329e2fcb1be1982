import os
import random
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from effbench_devices import device, measuring, statistics
from effbench_devices.errors import DeviceError, JobFailedError
from effbench_devices.measuring import Timing, time_files
from effbench_devices.station import Condition, connect
from effbench_devices.worker import machine, timing
from tests.devices import models, processes
from tests.devices.clock import Clock


@pytest.fixture(autouse=True)
def least_budget(monkeypatch):
    monkeypatch.setattr(measuring, "_BUDGET_S", 0)


@pytest.fixture
def station():
    with connect(device.find("cpu")) as station:
        yield station


def test_the_measured_time_is_that_of_the_graph(station, tmp_path):
    deep, shallow = (models.convolutions(tmp_path / f"{depth}.onnx", depth) for depth in (16, 1))

    timings = dict(time_files(station, [deep, shallow, deep], Condition()))

    assert timings[0].speedup == statistics.Estimate(1, 1, 1)
    assert timings[1].speedup.value > 2
    assert 0.5 < timings[2].speedup.value < 2
    assert len(timings[1].bursts_ns) == len(timings[1].states) >= 6


def test_timing_goes_on_until_each_file_has_the_calls_that_were_asked_for(station, tmp_path):
    slow = models.convolutions(tmp_path / "a.onnx", depth=4, width=64)
    assert dict(time_files(station, [slow], Condition(min_calls=300)))[0].calls >= 300


def test_peak_memory_is_each_files_own(station, tmp_path):
    files = [models.heavy(tmp_path / "large.onnx", 60), models.heavy(tmp_path / "small.onnx", 1)]
    large, small = (station.run("probe", [file])["peak_memory_mb"] for file in files)
    assert 50 < large - small < 200


@pytest.mark.parametrize(("limit", "value"), [("_GROUP_FILES", 3), ("_GROUP_MEMORY_MB", 250)])
def test_files_are_timed_in_bounded_groups_each_with_the_reference(station, tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(measuring, limit, value)
    monkeypatch.setattr(measuring, "_MIN_WORKERS", 2)
    files = [models.convolutions(tmp_path / f"{seed}.onnx", seed=seed) for seed in range(6)]
    groups, run = set(), station.run

    def watch(job, members, condition):
        if job == "time":
            groups.add(tuple(files.index(member) for member in members))
        return run(job, members, condition) | {"peak_memory_mb": 80 + station.runtime_facts["memory_mb"]}

    monkeypatch.setattr(station, "run", watch)

    assert [index for index, _ in time_files(station, files, Condition())] == list(range(6))
    assert groups == {(0, 1, 2), (0, 3, 4), (0, 5)}


def test_a_hang_costs_that_file_alone_and_leaves_no_process(tmp_path):
    files = [models.convolutions(tmp_path / "a.onnx"), models.endless(tmp_path / "b.onnx")]
    with connect(replace(device.find("cpu"), timeout_s=2)) as station:
        outcomes = dict(time_files(station, [*files, files[0]], Condition()))

    assert "hung" in str(outcomes[1])
    assert outcomes[2].bursts_ns
    assert not processes.workers()


def test_a_crash_is_reported_and_the_next_job_runs(station, tmp_path):
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: processes.busy_job().send_signal(signal.SIGSEGV))
        with pytest.raises(JobFailedError, match=r"crashed \(SIGSEGV\)") as failure:
            station.run("time", [models.convolutions(tmp_path / "a.onnx"), models.endless(tmp_path / "b.onnx")])

    assert failure.value.file_index == 1
    assert station.run("probe", [models.convolutions(tmp_path / "a.onnx")])["peak_memory_mb"] > 0


def test_a_job_ends_when_its_worker_is_killed(station, tmp_path):
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: processes.busy_job().parent().kill())
        with pytest.raises(JobFailedError, match="Lost the worker"):
            station.run("probe", [models.endless(tmp_path / "a.onnx")])
    processes.eventually(lambda: not processes.workers())


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_threads_stay_within_the_processors_that_the_process_may_use(tmp_path):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with connect(device.find("cpu")) as station, ThreadPoolExecutor() as pool:
            with pytest.raises(DeviceError, match="Use --threads 1 or fewer"):
                station.check(Condition(threads=2))
            pool.submit(station.run, "probe", [models.endless(tmp_path / "a.onnx")], Condition(threads=3))
            job = processes.busy_job()
            masks = [os.sched_getaffinity(thread.id) for thread in job.threads()]
            job.kill()
    finally:
        os.sched_setaffinity(0, allowed)

    assert masks == [{min(allowed)}] * 4  # The three that were asked for, and the one that watches the worker.


@pytest.mark.skipif(
    not hasattr(os, "sched_setaffinity") or machine.usable_cpu_count(Path("/")) < 2, reason="needs 2 CPUs"
)
def test_a_timed_pool_never_shares_a_scarce_core_with_its_caller(tmp_path):
    allowed = os.sched_getaffinity(0)
    two = set(sorted(allowed)[:2])
    files = [models.convolutions(tmp_path / f"{name}.onnx") for name in "ab"]
    os.sched_setaffinity(0, two)
    try:
        with connect(device.find("cpu")) as station, ThreadPoolExecutor() as pool:
            pool.submit(station.run, "time", files, Condition(threads=2), burst_calls=10**8)
            job = processes.busy_job()
            processes.eventually(lambda: len(os.sched_getaffinity(job.pid)) == 1)
            caller, *others = (os.sched_getaffinity(thread.id) for thread in job.threads())
            job.kill()
    finally:
        os.sched_setaffinity(0, allowed)

    assert others == [two - caller] * 3  # One in each file's pool, and the one that watches the worker.


def test_a_loaded_file_uses_no_processor_while_another_runs(tmp_path):
    from effbench_devices.worker import runtimes

    before = {thread.id for thread in psutil.Process().threads()}
    setup = runtimes.Setup(runtimes.CPU, {}, 0, threads=2)
    idle = runtimes.load(str(models.convolutions(tmp_path / "a.onnx", width=64).path), setup)
    other = runtimes.load(str(models.convolutions(tmp_path / "b.onnx").path), setup._replace(threads=1))
    images = np.zeros((1, 1, 28, 28), np.float32)

    def pool_time_s():
        return sum(t.user_time + t.system_time for t in psutil.Process().threads() if t.id not in before)

    spun_s = 0
    for _ in range(10):
        idle.predict(images)
        started_s = pool_time_s()
        timing.burst(other.bind(images).call, 30_000_000)
        spun_s += pool_time_s() - started_s

    assert spun_s < 0.045


@pytest.mark.parametrize(
    ("versions", "message"),
    [
        ({"ir_version": 99}, r"has IR version 99, .* reads up to \d+\. Export it"),
        ({"opset": 99}, r"has opset 99, .* reads up to \d+\."),
    ],
)
def test_a_file_too_new_for_the_runtime_names_both_versions(station, tmp_path, versions, message):
    text = "net (float[N, 784] image) => (float[N, 784] logits) { logits = Relu (image) }"
    with pytest.raises(JobFailedError, match=message):
        station.run("probe", [models.save(tmp_path / "new.onnx", text, **versions)])


@pytest.mark.skipif(not shutil.which("qemu-x86_64") or os.uname().machine != "x86_64", reason="needs qemu-user on x86")
def test_a_processor_whose_int8_sums_saturate_gets_the_reduced_range(monkeypatch):
    from effbench_devices import transport

    command = transport.worker_command
    monkeypatch.setattr(
        transport, "worker_command", lambda device: ["qemu-x86_64", "-cpu", "Haswell", *command(device)]
    )
    with connect(replace(device.find("cpu"), meter="none")) as without_vnni:
        assert without_vnni.int8_scheme == "u8s7"


def test_a_processor_with_vnni_gets_the_full_range(station):
    with open("/proc/cpuinfo") as cpuinfo:  # noqa: PTH123
        if "vnni" not in cpuinfo.read():
            pytest.skip("needs VNNI")
    assert station.int8_scheme == "u8s8"


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "time", Clock())
    return timing.time


def test_warm_up_lasts_until_the_time_is_steady(clock):
    cold = iter([50, 16, 8, 4, 3])
    assert timing.warm_up(clock.call(lambda: next(cold, 2) * 1_000_000)) == 2_000_000


def test_rounds_are_shuffled_and_a_machine_that_slows_down_leaves_the_ratio_alone(clock):
    def costing(base_ns):
        return clock.call(lambda: base_ns * (2 if clock.now_ns > 200_000_000 else 1))

    turns = []
    workers = [
        timing.rounds([costing(100_000), costing(50_000), costing(100_000)], None, turns.append) for _ in range(6)
    ]
    reference, half, same = (statistics.round_medians(bursts) for bursts in zip(*workers, strict=True))

    orders = {tuple(turns[at : at + 3]) for at in range(0, len(turns), 3)}
    assert len(orders) > 1
    assert all(sorted(order) == [0, 1, 2] for order in orders)
    assert statistics.speedup(half, reference).value == pytest.approx(2)
    assert statistics.speedup(same, reference).value == pytest.approx(1)


@pytest.mark.parametrize(("call_ms", "gap_ms"), [(5, 20), (25, 40)])
def test_paced_calls_start_on_frames_and_the_wait_is_not_latency(clock, call_ms, gap_ms):
    starts_ns = []

    def duration_ns():
        starts_ns.append(clock.now_ns)
        return call_ms * 1_000_000

    times_ns = timing.burst(clock.call(duration_ns), 0, 4, timing.Pacer(50))

    assert times_ns == [call_ms * 1_000_000] * 4
    assert [round((b - a) / 1e6) for a, b in pairwise(starts_ns)] == [gap_ms] * 3


def test_intervals_cover_the_truth_as_often_as_they_claim_when_workers_differ():
    rng = np.random.default_rng(0)

    def rounds():
        return np.exp(rng.normal(0, 0.02, (6, 1)) + rng.normal(0, 0.01, (6, 20))).tolist()

    assert 0.93 <= np.mean([statistics.speedup(rounds(), rounds()).covers(1) for _ in range(1000)]) <= 0.97


def test_a_neighbour_that_strikes_most_calls_leaves_the_ratio_alone(clock, monkeypatch):
    rng, shuffler = np.random.default_rng(0), random.Random(0)
    monkeypatch.setattr(timing, "random", SimpleNamespace(Random=lambda: shuffler))

    def costing(base_ns):
        return clock.call(lambda: round(base_ns * (1 if rng.random() < 0.35 else rng.uniform(1.5, 4))))

    ours = Timing(probe={})
    for _ in range(6):
        theirs_ns, ours_ns = timing.rounds([costing(2_000_000), costing(2_200_000)], None, lambda _: None, threads=2)
        ours.bursts_ns.append(ours_ns)
        ours.reference_ns += statistics.round_medians([theirs_ns])
        ours.reference_best_ns.append(min(map(min, theirs_ns)))

    assert ours.worker_speedups == [pytest.approx(1 / 1.1)] * 6
    assert replace(ours, reference_best_ns=[]).speedup.relative_error > 0.05  # What pairs of rounds alone give.


def test_a_free_moment_that_reaches_one_file_alone_leaves_the_ratio_alone():
    ours = Timing(probe={}, bursts_ns=[[[150]] * 9 + [[100]]], reference_ns=[[150] * 10], reference_best_ns=[150])
    assert ours.worker_speedups == [1]


def test_one_wild_worker_in_six_moves_no_trimmed_estimate():
    estimate = statistics.geometric_mean([1.0, 1.01, 0.99, 1.02, 0.98, 4.0], trimmed=True)
    assert 0.95 < estimate.low < 1 < estimate.high < 1.06


def test_the_interval_of_a_p99_covers_the_truth_and_is_open_with_few_calls():
    rng = np.random.default_rng(0)
    assert 0.95 <= np.mean([statistics.p99_interval(rng.random(1000)).covers(0.99) for _ in range(500)]) < 1
    assert statistics.p99_interval(rng.random(300)).high == np.inf
    assert statistics.p99_interval(np.arange(1001.0)).value == 990
