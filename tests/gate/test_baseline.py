"""A run's folder against its reference and against a baseline, with a controlled clock."""

import json
import shutil
from pathlib import Path

import pytest

import effbench
from effbench.gate import baseline, checking
from effbench_devices import measuring
from tests.bench.support import bench, small_fashion

SAMPLE = Path(__file__).parents[1] / "samples" / "baseline-1.json"


def outcomes(verdict):
    return {finding.name: finding.outcome for finding in verdict.findings}


@pytest.fixture
def saved(runner):
    assert bench("check", runner.run(dense=10, half=5, quarter=2.5), "--save-baseline", "b.json").exit_code == 0
    return Path("b.json")


def test_a_baseline_guards_ratios_so_a_slower_runner_passes_and_a_slower_variant_fails(runner, saved):
    retrained = effbench.check(runner.run("next", dense=10, half=5.1, quarter=2.75), baseline=saved)
    elsewhere = effbench.check(runner.run("elsewhere", dense=14, half=7, quarter=5), baseline=saved)

    assert outcomes(retrained) == outcomes(elsewhere) == {"half": "passed", "quarter": "failed"}
    assert retrained.findings[1].estimate.value == pytest.approx(1 / 1.1)


@pytest.mark.parametrize(("free_every", "expected"), [(3, "passed"), (10**9, "inconclusive")])
def test_a_shared_core_that_hinders_one_file_more_than_another_fails_nothing(runner, saved, free_every, expected):
    def costing(free_ms, shared_ms):
        return lambda: shared_ms if runner.workers % free_every else free_ms

    run = runner.run("shared", dense=costing(10, 12.5), half=costing(5, 7.5), quarter=costing(2.5, 3.125))

    assert outcomes(effbench.check(run, baseline=saved)) == {"half": expected, "quarter": "passed"}
    assert runner.workers < 60


def test_another_processor_cannot_be_compared_until_it_has_an_entry_of_its_own(runner, saved):
    first = runner.station.machine["processor"]
    runner.station.machine["processor"] = "Other CPU"

    unknown = bench("check", "run", "--baseline", saved)

    assert unknown.exit_code == 3
    assert f"processor is Other CPU here and {first} in the baseline" in unknown.stdout
    assert "--save-baseline" in unknown.stdout
    assert [bench("check", "run", "--baseline", saved, "--on-inconclusive", p).exit_code for p in ("pass", "fail")] == [
        0,
        1,
    ]
    assert outcomes(effbench.check("run", min_speedup=3)) == {"half": "failed", "quarter": "passed"}
    for _ in range(2):
        effbench.check("run", save_baseline=saved)
    assert [entry.key.processor for entry in baseline.read(saved).entries] == [first, "Other CPU"]
    assert effbench.check("run", baseline=saved)


def test_whatever_else_differs_or_is_missing_is_named(runner, saved, monkeypatch):
    def why(folder="run", **keywords):
        verdict = effbench.check(folder, **{"baseline": saved, **keywords})
        assert verdict.outcome == "cannot compare"
        return verdict.findings[-1].detail

    assert "batch is 8 here and 1 in the baseline" in why(batch=8)
    assert "absent.json does not exist" in why(baseline="absent.json")
    assert "lacks this variant" in why(runner.run("more", dense=10, half=5, quarter=2.5, eighth=1))
    runner.file("more/models/0.onnx", 5, width=8)
    assert "reference is another network" in why("more")
    monkeypatch.setitem(runner.station.runtime_facts, "version", "99.0")
    assert "runtime is onnxruntime 99.0" in why()


def test_a_variant_that_has_gone_fails_unless_others_were_chosen(runner, saved):
    fewer = runner.run("fewer", dense=10, half=5)
    assert outcomes(effbench.check(fewer, baseline=saved)) == {"half": "passed", "quarter": "failed"}
    assert outcomes(effbench.check(fewer, baseline=saved, variant="half")) == {"half": "passed"}


def test_saving_one_variant_keeps_the_others(runner, saved):
    effbench.check(runner.run("next", dense=10, half=4, quarter=1), save_baseline=saved, variant="half")
    (entry,) = baseline.read(saved).entries
    assert {name: stored.speedup[0] for name, stored in entry.variants.items()} == {"half": 2.5, "quarter": 4}


def test_energy_and_accuracy_are_held_to_the_baseline_only_if_it_has_them(runner, tmp_path):
    runner.add_meter()
    run, data = runner.run(dense=(10, 10), half=(5, 4)), small_fashion(tmp_path / "data", test=40)
    limits = {"max_energy_ratio": 1.1, "max_accuracy_drop": 0, "data": data, "on_inconclusive": "pass"}
    effbench.check(run, save_baseline="bare.json")
    effbench.check(run, save_baseline="full.json", energy=True, data=data)

    bare, full = (effbench.check(run, baseline=name, **limits) for name in ("bare.json", "full.json"))
    runner.file("run/models/1.onnx", 5, mj=5, seed=1)
    hungrier = effbench.check(run, baseline="full.json", max_energy_ratio=1.1)

    assert sorted(finding.outcome for finding in bare.findings) == ["not measured", "not measured", "passed"]
    assert not bare
    assert [finding.outcome for finding in full.findings] == ["passed"] * 3
    assert hungrier.findings[1].estimate.value == pytest.approx(1.25)
    assert hungrier.findings[1].outcome != "passed"


def test_an_accuracy_limit_never_passes_for_want_of_a_baseline(runner, tmp_path):
    limit = {"data": small_fashion(tmp_path / "data"), "max_accuracy_drop": 0.5, "on_inconclusive": "pass"}
    assert effbench.check(runner.run(dense=10, half=5), baseline="mistyped.json", **limit).outcome == "not measured"


def test_a_vague_ratio_is_not_saved(runner):
    run = runner.run(dense=10, half=lambda: 5 * 1.05 ** (runner.workers % 20))
    result = bench("check", run, "--save-baseline", "b.json", "--max-time", "2s")
    assert (result.exit_code, Path("b.json").exists()) == (2, False)
    assert "too vaguely" in result.stderr


def test_every_group_of_a_large_run_gets_its_share_of_the_time(runner, monkeypatch):
    monkeypatch.setattr(measuring, "_GROUP_FILES", 2)
    run = runner.run(dense=10, **{name: lambda: 10 * 1.1 ** (runner.workers % 3 - 1) for name in "abc"})

    verdict = effbench.check(run, min_speedup=1, max_time="9s")

    assert [reading.workers for reading in verdict.comparisons[0].readings[1:]] == [pytest.approx(25, abs=1)] * 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("my notes", "not an effbench baseline"),
        ('{"name": "package"}', "not an effbench baseline"),
        ('{"format_version": 1, "content": {}}', "not an effbench baseline"),
        ('{"format_version": 2}', "format version 2"),
    ],
)
def test_a_file_that_is_no_baseline_is_neither_used_nor_overwritten(runner, content, message):
    run = runner.run(dense=10, half=5)
    Path("b.json").write_text(content)
    for option in ("--baseline", "--save-baseline"):
        result = bench("check", run, option, "b.json")
        assert (result.exit_code, runner.workers, Path("b.json").read_text()) == (2, 0, content)
        assert message in result.stderr


def test_a_baseline_of_format_1_opens_however_an_editor_saved_it():
    Path("b.json").write_text(SAMPLE.read_text(), encoding="utf-8-sig", newline="\r\n")
    (entry,) = baseline.read(Path("b.json")).entries
    assert (entry.key.batch, entry.variants["depth-TTT"].speedup[0] > 1) == (1, True)


def edit(path, change):
    document = json.loads(path.read_text())
    change(document["content"])
    path.write_text(json.dumps(document))


def test_a_folder_chooses_no_host_device_or_meter(runner, monkeypatch):
    run, reached, connect = runner.run(dense=10, half=5), [], checking.connect
    theirs = {"device": "theirs.toml", "host": "their-board", "meter_name": "command:touch ran"}
    edit(run / "manifest.json", lambda manifest: manifest["sheets"][0]["setting"].update(theirs))
    (run / "settings.json").write_text(json.dumps({"devices": [{"ssh": "their-board", "meter": "command:touch ran"}]}))
    monkeypatch.setattr(checking, "connect", lambda device, *rest: reached.append(device) or connect(device, *rest))

    assert effbench.check(run, energy=True)
    assert [(device.name, device.ssh, device.meter) for device in reached] == [("cpu", None, "auto")]


@pytest.mark.parametrize(
    ("path", "message"),
    [("../outside.onnx", "outside it"), ("models/1.pt2", "not an ONNX file"), ("models/gone.onnx", "Commit or fetch")],
)
def test_a_folder_supplies_only_onnx_files_inside_itself(runner, path, message):
    run = runner.run(dense=10, half=5)
    for copy in ("outside.onnx", "run/models/1.pt2"):
        shutil.copy("run/models/1.onnx", copy)
    for record in run.glob("records/*"):
        edit(record, lambda file: file.update(path=path))

    result = bench("check", run)

    assert (result.exit_code, runner.workers) == (2, 0)
    assert message in result.stderr
