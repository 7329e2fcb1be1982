import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from effbench.errors import InputError
from effbench.gate import callables
from effbench.gate.callables import check_callables
from tests.devices import models
from tests.devices.fake_sysfs import live_rapl

TESTS = """
import time, pytest

def sleeping(ms):
    return lambda: time.sleep(ms / 1000)

def test_files(assert_speedup):
    assert_speedup("shallow.onnx", against="deep.onnx", min_speedup=1.5)

def test_slower(assert_speedup):
    assert_speedup(sleeping(5), against=lambda: None, energy=False)

def test_hurried(assert_speedup):
    assert_speedup(sleeping(1), against=sleeping(1), max_time=0, energy=False)
"""


def run_pytest(text, *options):
    Path("test_it.py").write_text(text)
    command = [sys.executable, "-m", "pytest", "-q", "-rs", "-p", "no:hypothesispytest", "-p", "no:xdist", *options]
    alone = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_XDIST")}
    return subprocess.run(command, env=alone, capture_output=True, text=True, check=False)


def test_the_fixture_asserts_and_its_samples_reach_the_table_and_the_saved_run(tmp_path, monkeypatch):
    pytest.importorskip("pytest_benchmark")
    for name, depth in {"shallow": 1, "deep": 40}.items():
        models.convolutions(tmp_path / f"{name}.onnx", depth)

    monkeypatch.setenv("EFFBENCH_SYSROOT", str(tmp_path))
    with live_rapl(tmp_path, watts=10):
        process = run_pytest(TESTS, "--benchmark-only", "--benchmark-json=saved.json")

    rows = {row["name"]: row for row in json.loads(Path("saved.json").read_text())["benchmarks"]}
    new = rows["test_files[new]"]
    assert "1 failed, 1 passed, 1 skipped in" in process.stdout
    assert all(f"\n{name} " in process.stdout for name in rows)
    assert len(rows) == 6
    assert new["extra_info"]["speedup"]["low"] > 1.5
    assert new["extra_info"]["energy_mj"] > 0
    assert new["extra_info"]["energy_ratio"]["value"] < 1
    assert new["stats"]["rounds"] == len(new["stats"]["data"]) >= 12
    assert rows["test_slower[new]"]["stats"]["min"] >= 0.005


@pytest.mark.parametrize(
    ("option", "message"), [("-pno:benchmark", "needs the pytest-benchmark"), ("--benchmark-disable", "1 skipped")]
)
def test_other_tests_import_nothing_for_it_and_it_never_passes_unmeasured(option, message):
    pytest.importorskip("pytest_benchmark")
    text = """
import sys

def test_other():
    assert sorted(name for name in sys.modules if name.startswith(("effbench", "numpy", "onnx"))) == [
        "effbench", "effbench.pytest_plugin", "effbench_devices"
    ]

def test_gated(assert_speedup):
    assert_speedup(int, against=int)
"""
    output = run_pytest(text, option).stdout
    assert "1 passed" in output
    assert message in output


@pytest.mark.parametrize(("new_ns", "old_ns"), [(2_000_000, 3_000_000), (2000, 3000), (10_000, 1_000_000)])
def test_callables_of_any_length_get_their_true_ratio_and_time(clock, new_ns, old_ns):
    verdict = check_callables(clock.call(lambda: new_ns), clock.call(lambda: old_ns), min_speedup=1.4)

    assert verdict.outcome == "passed"
    assert verdict.findings[0].estimate.value == pytest.approx(old_ns / new_ns)
    assert verdict.comparisons[0].readings[1].latency_ms.value == pytest.approx(new_ns / 1e6)


def test_callables_are_metered_where_there_is_a_meter_and_else_no_energy_limit_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("EFFBENCH_SYSROOT", str(tmp_path))
    short, long = (lambda ms=ms: callables.timing.time.sleep(ms / 1000) for ms in (1, 30))
    with pytest.raises(InputError, match="No energy meter"):
        check_callables(short, long, max_energy_ratio=100)
    with live_rapl(tmp_path, watts=10):
        verdict = check_callables(short, long, energy=True, max_time=0)
    assert verdict.comparisons[0].readings[1].energy_ratio.value < 0.7
