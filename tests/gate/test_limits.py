"""The verdicts on two files, with a controlled clock."""

import itertools
import json

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import effbench
from effbench import graph
from effbench.data import open_dataset
from effbench.gate import outputs
from effbench.gate.findings import Limit
from effbench.gate.sequential import Decision, error_at
from effbench_devices.files import HashedFile
from effbench_devices.statistics import Estimate
from tests.bench.support import bench, encode, write_parquet
from tests.devices import models


def outcomes(verdict):
    return {finding.limit.metric: finding.outcome for finding in verdict.findings}


@pytest.mark.parametrize(
    ("new_ms", "options", "code"),
    [(10, [], 0), (10.4, [], 0), (11, [], 1), (6, ["--min-speedup", 1.5], 0), (7, ["--min-speedup", 1.5], 1)],
)
def test_the_exit_code_says_on_which_side_of_the_limit_the_ratio_lies(runner, new_ms, options, code):
    result = bench("check", runner.file("new.onnx", new_ms), "--against", runner.file("old.onnx", 10), *options)

    assert result.exit_code == code
    assert f"speed-up {10 / new_ms:.3f}x" in result.stdout
    assert runner.workers == 4


@pytest.mark.parametrize(("policy", "code"), [([], 3), (["pass"], 0), (["fail"], 1)])
def test_a_ratio_too_near_the_limit_is_inconclusive_when_time_is_up(runner, policy, code):
    new = runner.file("new.onnx", lambda: 10 * (1.1 if runner.workers % 2 else 1 / 1.1))
    options = ["--min-speedup", 1, "--max-time", "5s", *(["--on-inconclusive", *policy] if policy else [])]

    result = bench("check", new, "--against", runner.file("old.onnx", 10), *options)

    assert result.exit_code == code
    assert "inconclusive: new.onnx" in result.stdout
    assert 5 <= runner.clock.perf_counter() < 5.2


def test_too_few_workers_give_no_verdict_however_well_they_agree(runner):
    verdict = effbench.check(runner.file("new.onnx", 1), against=runner.file("old.onnx", 10), max_time=0)
    assert (verdict.outcome, runner.workers, bool(verdict)) == ("inconclusive", 2, False)


@pytest.mark.parametrize(
    ("new_ms", "new_mj", "speed", "energy"),
    [(8, 8, "passed", "passed"), (12.5, 10, "failed", "passed"), (10, 12.5, "passed", "failed")],
)
def test_each_metric_has_its_own_direction(runner, new_ms, new_mj, speed, energy):
    runner.add_meter()
    new, old = runner.file("new.onnx", new_ms, new_mj), runner.file("old.onnx", 10, 10)

    verdict = effbench.check(new, against=old, min_speedup=0.9, max_energy_ratio=1.1, max_p99="11ms")

    assert outcomes(verdict) == {"speedup": speed, "energy_ratio": energy, "p99_ms": speed}
    assert bool(verdict) == (speed == energy)
    assert verdict.table["value"].tolist() == pytest.approx([10 / new_ms, new_mj / 10, new_ms])
    assert verdict.comparisons[0].readings[1].energy_mj == pytest.approx(new_mj)


@pytest.mark.parametrize(
    ("new_ms", "limit", "expected"), [(10, 0.9, "passed"), (10, 1.1, "failed"), (13, 0.9, "failed")]
)
def test_a_runner_that_halves_its_speed_at_any_moment_changes_no_verdict(runner, new_ms, limit, expected):
    new, old = runner.file("new.onnx", new_ms), runner.file("old.onnx", 10)
    for moment_s in (0.005, 0.025, 0.135, 0.25, 0.3):
        runner.clock.now_ns = 0
        runner.slowdown = lambda now_s, moment_s=moment_s: 2 if now_s > moment_s else 1

        verdict = effbench.check(new, against=old, min_speedup=limit)

        assert verdict.outcome == expected
        assert verdict.findings[0].estimate.value == pytest.approx(10 / new_ms)
    latency_ms = verdict.comparisons[0].readings[0].latency_ms
    assert latency_ms.low < 11 < 19 < latency_ms.high
    assert f"({latency_ms.low:#.3g} to {latency_ms.high:#.3g})" in outputs.text(verdict)


def test_a_file_with_half_the_multiply_adds_fails_if_it_is_slower(runner):
    new, old = runner.file("new.onnx", 30, width=45), runner.file("old.onnx", 10, width=64)
    new_macs, old_macs = (graph.census(onnx.load(path), (1, 1, 28, 28)).macs for path in (new, old))

    result = bench("check", new, "--against", old, "--min-speedup", 1)

    assert new_macs / old_macs == pytest.approx(0.5, abs=0.01)
    assert result.exit_code == 1
    assert "speed-up 0.333x" in result.stdout


def test_repeated_looks_give_a_wrong_verdict_no_more_often_than_claimed():
    rng, decision = np.random.default_rng(0), Decision(Limit("speedup", "at least", 1))

    def ever_decides(ratios):
        return any(decision.is_reached(ratios[:count]) for count in range(1, len(ratios) + 1))

    assert np.mean([ever_decides(np.exp(rng.normal(0, 0.03, 30))) for _ in range(400)]) <= 0.05
    assert np.mean([ever_decides(np.exp(rng.normal(0.05, 0.03, 30))) for _ in range(50)]) == 1
    assert 0.049 < sum(3 * error_at(look, rivals=3) for look in range(1000)) <= 0.05


@given(st.lists(st.floats(0.1, 10), min_size=4, max_size=4))
def test_only_an_interval_wholly_on_one_side_gives_a_verdict(numbers):
    limit, low, value, high = numbers[0], *sorted(numbers[1:])
    at_least, at_most = (Limit("speedup", b, limit).judge(Estimate(value, low, high)) for b in ("at least", "at most"))
    assert (at_least == "passed", at_least == "failed") == (low >= limit, high < limit)
    assert (at_most == "passed", at_most == "failed") == (high <= limit, low > limit)


@pytest.mark.parametrize(
    ("slow_every", "warnings", "expected"),
    [(1000, [], "passed"), (20, [], "failed"), (20, ["Other processes were using the CPU."], "inconclusive")],
)
def test_a_tail_fails_a_file_only_on_a_calm_machine(runner, slow_every, warnings, expected):
    calls, runner.warnings = itertools.count(1), warnings
    new = runner.file("new.onnx", lambda: 1 if next(calls) % slow_every else 9)

    verdict = effbench.check(new, against=runner.file("old.onnx", 5), max_p99="2ms", max_time="10s")

    assert outcomes(verdict) == {"speedup": "passed", "p99_ms": expected}


def test_a_limit_that_was_not_measured_never_passes(runner):
    pair = [runner.file("new.onnx", 100), "--against", runner.file("old.onnx", 100), "--on-inconclusive", "pass"]

    too_few_calls = bench("check", *pair, "--max-p99", "9s", "--max-time", "12s")
    no_meter = bench("check", *pair, "--max-energy-ratio", 100)
    no_images = bench("check", *pair, "--max-accuracy-drop", 100)

    assert [result.exit_code for result in (too_few_calls, no_meter, no_images)] == [3, 2, 2]
    assert "a p99 takes 300" in too_few_calls.stdout
    assert "No energy meter" in no_meter.stderr
    assert "--data" in no_images.stderr


def test_the_size_includes_weights_that_lie_beside_the_file(runner, tmp_path):
    old = runner.cost(models.heavy(tmp_path / "old.onnx", 1), 1)
    onnx.save(onnx.load(old), "new.onnx", save_as_external_data=True, location="new.data")
    new = runner.cost(HashedFile.read(tmp_path / "new.onnx", ("new.data",)), 1)
    size_bytes = new.stat().st_size + (tmp_path / "new.data").stat().st_size

    assert effbench.check(new, against=old, max_size=size_bytes).outcome == "passed"
    assert effbench.check(new, against=old, max_size=size_bytes - 1).outcome == "failed"


def brightest_channel(runner, path, blue_bias):
    text = """net (float[N, 3, 2, 2] x) => (float[N, 3] scores) {
        means = ReduceMean <axes = [2, 3], keepdims = 0> (x)
        scores = Add (means, bias)
    }"""
    return runner.cost(models.save(path, text, bias=np.array([0, 0, blue_bias], np.float32)), 1)


@pytest.mark.parametrize(
    ("blue_bias", "limit", "expected", "drop_pct"),
    [(0, 0, "passed", 0), (-0.1, 3, "failed", 10), (-0.1, 9, "inconclusive", 10), (-0.1, "15%", "passed", 10)],
)
def test_accuracy_is_compared_image_by_image(runner, tmp_path, blue_bias, limit, expected, drop_pct):
    labels = [0, 1, 2] * 100
    margins = [10 if label == 2 and row < 90 else 100 for row, label in enumerate(labels)]  # 30 are barely blue.
    pictures = [
        np.full((2, 2, 3), 100 + margin * np.eye(3)[label], np.uint8)
        for label, margin in zip(labels, margins, strict=True)
    ]
    write_parquet(tmp_path / "images" / "test.parquet", pictures, labels)
    new, old = (
        brightest_channel(runner, tmp_path / "new.onnx", blue_bias),
        brightest_channel(runner, tmp_path / "old.onnx", 0),
    )

    verdict = effbench.check(new, against=old, data="images", max_accuracy_drop=limit, json="out.json")

    (finding,) = (
        f
        for f in json.loads((tmp_path / "out.json").read_text())["comparisons"][0]["findings"]
        if f["limit"]["metric"] != "speedup"
    )
    assert (verdict.outcome, finding["estimate"]["value"]) == (expected, pytest.approx(drop_pct))


def test_images_that_a_run_trained_on_are_not_scored(runner, tmp_path):
    for row in range(40):
        path = tmp_path / "photos" / "abc"[row % 3] / f"{row}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(np.full((2, 2, 3), 100 + (50 + row) * np.eye(3)[row % 3], np.uint8)))
    model = onnx.load(brightest_channel(runner, tmp_path / "a.onnx", 0))
    model.producer_name = "effbench"
    origin = {"data": "photos", **open_dataset("photos", pretrained=False, trains=True).provenance}
    onnx.helper.set_model_props(model, {"origin": json.dumps(origin)})
    onnx.save(model, "a.onnx")
    trained = runner.cost(HashedFile.read(tmp_path / "a.onnx"), 1)
    other = brightest_channel(runner, tmp_path / "b.onnx", 0)

    held_out, every = (
        effbench.check(path, against=path, data="photos", max_accuracy_drop=0).findings[1] for path in (trained, other)
    )

    assert every.estimate.high == pytest.approx(100 * 1.96 / (40 + 2), rel=0.001)
    assert held_out.estimate.high > 2 * every.estimate.high


def test_a_list_of_conditions_is_checked_one_by_one(runner):
    verdict = effbench.check(runner.file("new.onnx", 1), against=runner.file("old.onnx", 2), batch=[1, 4], threads=2)
    assert [each.place.split(", ", 2)[2] for each in verdict.comparisons] == [
        "batch 1, 2 threads)",
        "batch 4, 2 threads)",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("new.onnx", "--against OLD.onnx"),
        ("absent.onnx --against old.onnx", "absent.onnx does not exist"),
        ("new.onnx --against absent.onnx", "absent.onnx does not exist"),
        ("new.onnx --against empty.onnx", "not an ONNX file"),
        ("notes.txt --against old.onnx", "notes.txt cannot be measured"),
        (". --against old.onnx", "is a folder"),
        (". --baseline b.json", "holds no finished run"),
        ("new.onnx --against old.onnx --baseline b.json", "only one of"),
        ("new.onnx --against old.onnx --min-speedup 0", "above 0"),
        ("new.onnx --against old.onnx --min-speedup nan", "above 0"),
        ("new.onnx --against old.onnx --max-p99 5", "with a unit"),
        ("new.onnx --against old.onnx --on-inconclusive maybe", "pass or fail"),
        ("new.onnx --against old.onnx --threads 99", "--threads 2 or fewer"),
        ("new.onnx --against old.onnx --json old.onnx", "would overwrite"),
        ("new.onnx --against old.onnx --json a --junit ./a", "would overwrite"),
        (". --baseline b.json --json b.json", "would overwrite"),
        (". --save-baseline b.json --max-size 1MB", "judges nothing"),
    ],
)
def test_bad_input_is_refused_before_any_timing(runner, tmp_path, arguments, message):
    runner.file("new.onnx", 1), runner.file("old.onnx", 1)
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "notes.txt").write_text("some words")

    result = bench("check", *arguments.split())

    assert (result.exit_code, runner.workers) == (2, 0)
    assert message in result.stderr
