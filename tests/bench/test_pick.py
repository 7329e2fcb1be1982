"""`bench pick`: its choice on invented figures, and its measuring and its code on real files."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import effbench
from effbench.folder import RunFolder
from effbench.picking import limits, snippet
from effbench.picking.choice import Choice
from effbench_devices import measuring
from tests.bench.invented import Variant, crowd, dense, write_run
from tests.bench.support import bench, bench_process, small_fashion
from tests.devices import models
from tests.devices.fake_jetson import CUDA, TENSORRT, pretend_jetson

VARIANTS = [
    dense(10, test_pct=93, energy_mj=50, size_bytes=4_000_000, memory_mb=90),
    Variant("good", 4, test_pct=91, validation_pct=92.5, energy_mj=30, size_bytes=3_000_000, memory_mb=60),
    Variant("lucky", 4, test_pct=95, validation_pct=92, energy_mj=25, size_bytes=2_000_000, memory_mb=70),
    Variant("noisy", 3, test_pct=91, energy_mj=15, spread=0.3, size_bytes=2_500_000, memory_mb=50),
    Variant("tiny", 1, test_pct=70, energy_mj=5, size_bytes=100_000, memory_mb=30),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("invented"), VARIANTS)


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """A real profile of a slow file and of one with a tenth of its work, whose weights lie beside it."""
    folder = tmp_path_factory.mktemp("measured")
    slow, quick = (
        models.convolutions(folder / f"{name}.onnx", depth).path for name, depth in [("slow", 24), ("quick", 1)]
    )
    onnx.save(onnx.load(quick), quick, save_as_external_data=True, location="weights.bin")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measuring, "_BUDGET_S", 0)
        patch.setattr(measuring, "_MIN_WORKERS", 3)
        return effbench.profile([slow, quick], batch=2, out=folder / "out", quiet=True).folder


def edited(folder, copy, change, pattern="manifest.json"):
    """A copy of a run, as someone else might hand it over."""
    shutil.copytree(folder, copy, dirs_exist_ok=True)
    for path in copy.glob(pattern):
        record = json.loads(path.read_text())
        change(record.get("content", record))
        path.write_text(json.dumps(record))
    return copy


def scores_shape(code):
    process = subprocess.run([sys.executable, "-c", f"{code}print(*scores.shape)"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout.split()


@pytest.mark.parametrize(
    ("options", "winner"),
    [
        ("", "good|lucky"),
        ("--max-latency 20ms", "dense"),
        ("--max-latency 5ms", "good"),
        ("--max-latency 0.005s --max-size 2MB", "lucky"),
        ("--max-latency 3500us", "tiny"),
        ("--max-p99 4.5ms", "good"),
        ("--max-p99 3.5ms", "tiny"),
        ("--max-energy 26mJ", "lucky"),
        ("--max-energy 0.017J", "tiny"),
        ("--max-memory 55MB", "noisy"),
        ("--min-accuracy 60", "tiny"),
        ("--min-accuracy 90.5% --max-size 5MB --prefer size", "good"),
        ("--min-accuracy 91", "dense"),
        ("--prefer size", "lucky"),
    ],
)
def test_limits_are_held_against_the_cautious_end_and_validation_images(run, options, winner):
    result = bench("pick", run, *options.split(), "--no-verify", "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["verified"], found["figures"]["fits"]) == (0, False, True)
    assert found["variant"] in winner.split("|")


def test_a_file_that_could_not_be_scored_is_never_picked(run, tmp_path):
    folder = edited(run, tmp_path / "copy", lambda manifest: manifest["sheets"][0]["entries"][-1].update(accuracy=None))
    assert [bench("pick", each, "--max-latency", "2ms", "--no-verify").exit_code for each in (run, folder)] == [0, 1]


def test_accuracy_is_quoted_on_the_images_that_had_no_part_in_the_choice(run):
    assert "it scores 91.00% against 93.00%: -2.00 points" in str(effbench.pick(run, max_latency=5, verify=False))


def test_a_winner_that_scores_under_the_floor_on_the_other_images_is_not_hidden(tmp_path):
    run = write_run(tmp_path / "run", [dense(test_pct=95), Variant("flattered", 1, test_pct=85, validation_pct=95)])
    assert "under --min-accuracy" in str(effbench.pick(run, min_accuracy=90, verify=False))


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    results = effbench.load(write_run(tmp_path_factory.mktemp("crowd"), crowd(30, with_energy=True)))
    return results.sections[0], results.table


@given(st.floats(0.3, 12), st.floats(1, 50), st.none() | st.floats(80, 93))
def test_the_choice_agrees_with_a_search_of_the_csv(crowded, latency_ms, energy_mj, floor_pct):
    given_limits = limits.parse({"max_latency": latency_ms, "max_energy": energy_mj, "min_accuracy": floor_pct})
    section, table = crowded
    fitting = table[
        (table.latency_high_ms <= latency_ms)
        & (table.energy_high_mj <= energy_mj)
        & (table.val_top1_low_pct >= (floor_pct or 0))
    ].sort_values(["val_top1_pct", "latency_ms"], ascending=[False, True])

    best = Choice(section, given_limits, None).best()

    assert ([best.variant] if best else []) == fitting.variant.tolist()[:1]


def test_when_nothing_fits_it_names_the_nearest_miss_and_writes_nothing(run):
    result = bench("pick", run, "--max-latency", "3.9ms", "--min-accuracy", 90.5, "-o", "model.onnx")
    assert result.exit_code == 1
    assert "The nearest miss is good: its latency may be as high as 4." in result.stdout
    assert not Path("model.onnx").exists()
    assert not effbench.pick(run, max_size=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--max-latency 5", "with a unit"),
        ("--max-size 2ms", "with a unit"),
        ("--min-accuracy 0.9", "such as 90"),
        ("--min-accuracy 101", "up to 100"),
        ("--prefer luck", "--prefer takes one of"),
        ("--device jetson", "Nothing was measured with --device jetson. Choose from: cpu"),
        ("-o model.pt2", "Try -o model.onnx"),
    ],
)
def test_a_bad_option_is_refused_with_its_remedy(run, options, message):
    result = bench("pick", run, "--no-verify", *options.split())
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("options", ["--max-energy 1J", "--min-accuracy 50", "--prefer energy"])
def test_a_limit_on_what_was_not_measured_is_an_error_and_not_a_miss(measured, options):
    assert bench("pick", measured, *options.split()).exit_code == 2


def test_with_several_conditions_it_asks_for_just_the_options_that_tell_them_apart(tmp_path):
    run = write_run(tmp_path / "run", VARIANTS, ["cpu", "board"], [1, 8])

    assert "Choose one with --device (cpu, board) and --batch (1, 8)." in bench("pick", run).stderr
    assert "Choose one with --batch (1, 8)." in bench("pick", run, "--device", "board").stderr
    picks = [effbench.pick(run, device=name, batch=1, max_latency=5, verify=False) for name in ("cpu", "board")]
    assert [pick.variant for pick in picks] == ["good", "tiny"]


def test_the_output_replaces_an_earlier_pick_and_nothing_of_the_users(run):
    output, options = Path("app/model.onnx"), [run, "--no-verify", "-o", "app/model.onnx"]
    for limit, index in [("20ms", 0), ("2ms", 4)]:
        assert bench("pick", *options, "--max-latency", limit).exit_code == 0
        assert output.read_bytes() == (run / "models" / f"{index}.onnx").read_bytes()
    output.write_text("mine")

    assert "replace it with --force" in bench("pick", *options).stderr
    assert output.read_text() == "mine"
    assert bench("pick", *options, "--force").exit_code == 0
    assert "among the run's own files" in bench("pick", run, "-o", run / "models" / "0.onnx", "--force").stderr
    assert effbench.pick(run, max_latency=2, output="app", verify=False).file == Path("app/4.onnx")


def test_a_file_that_changed_since_it_was_measured_is_not_handed_over(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    shutil.copy(copy / "models" / "0.onnx", copy / "models" / "4.onnx")
    assert "has changed since it was measured" in bench("pick", copy, "--max-latency", "2ms", "--no-verify").stderr


def test_it_measures_again_and_hands_over_the_file_with_its_weights_and_code_that_runs(measured):
    Path("it's here").mkdir()
    process = bench_process(
        "pick", measured, "--max-size", "30kB", "-o", "it's here/m.onnx", python_options=["-Ximporttime"]
    )

    assert process.returncode == 0, process.stderr
    assert "Picked quick" in process.stdout
    assert "measured again just now" in process.stdout
    assert not {"torch", "matplotlib", "pandas"} & {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert scores_shape(process.stdout.partition("as it was measured:\n")[2]) == ["2", "10"]
    Path("it's here/weights.bin").write_text("mine")
    assert "weights.bin exists" in bench("pick", measured, "--max-size", "30kB", "-o", "it's here/n.onnx").stderr


def test_a_winner_that_has_become_slow_is_caught_by_the_new_measurement(measured, tmp_path):
    def flatter(timing):
        timing["bursts_ns"] = [[[10] * len(burst) for burst in worker] for worker in timing["bursts_ns"]]
        timing["reference_ns"] = [[10] * len(worker) for worker in timing["reference_ns"]]
        timing["reference_best_ns"] = []

    copy = edited(measured, tmp_path / "copy", flatter, "records/timing-*")

    result = effbench.pick(copy, max_latency="100ns", output="model.onnx", quiet=True)

    assert effbench.pick(copy, max_latency="100ns", verify=False)
    assert (result.found, result.verified, Path("model.onnx").exists()) == (False, True, False)
    assert str(result).count("Passed over") == 2
    assert (result.table["latency_ms"] > 0.001).all()


@pytest.mark.parametrize(("drift", "tried"), [(1.3, ["good", "noisy"]), (1, ["good", "lucky", "noisy"])])
def test_after_a_failed_measurement_it_tries_the_next_that_is_likely_to_fit(run, drift, tried):
    section, seen = effbench.load(run).sections[0], []
    section.points[3].latency_ms = section.points[3].latency_ms.scaled(0.5)

    def measure(point, reference):
        seen.append(point.variant)
        return point.slowed(1.3), reference.slowed(drift)

    winner, lines = Choice(section, limits.parse({"max_latency": 5}), None).verified(measure)

    assert (seen, winner.variant, len(lines)) == (tried, "noisy", len(tried) - 1)


def test_a_folder_from_elsewhere_cannot_name_a_command_a_host_or_a_device_file(measured, tmp_path, monkeypatch):
    trap, sprung = tmp_path / "bin" / "ssh", tmp_path / "sprung"
    trap.parent.mkdir()
    trap.write_text(f"#!/bin/sh\n: > {sprung}\necho 5\n")
    trap.chmod(0o755)
    monkeypatch.setenv("PATH", str(trap.parent))
    Path("theirs.toml").write_text(f'meter = "command:{trap}"')

    def with_setting(**fields):
        return edited(measured, tmp_path / "copy", lambda manifest: manifest["sheets"][0]["setting"].update(fields))

    assert "takes no address from a run's folder" in bench("pick", with_setting(host="board")).stderr
    assert "not among your devices" in bench("pick", with_setting(device="theirs.toml")).stderr
    assert "can run any code" in bench("pick", with_setting(runtime=" pytorch 2.11 cpu")).stderr
    assert "measured with another chip" in bench("pick", with_setting(hardware="another chip")).stderr
    planted = {"meter": f"command:{trap}", "ssh": "board", "python": str(trap)}
    copy = edited(measured, tmp_path / "copy", lambda settings: settings["devices"][0].update(planted), "settings.json")
    assert bench("pick", copy).exit_code == 0
    assert not sprung.exists()


@pytest.mark.parametrize("fields", [{"path": "../mine.onnx"}, {"path": "/mine.onnx"}, {"companions": ["../.profile"]}])
def test_a_folder_from_elsewhere_cannot_name_a_file_outside_itself(run, tmp_path, fields):
    copy = edited(run, tmp_path / "copy", lambda file: file.update(fields), "records/file-*")
    assert "not one of a run's" in bench("pick", copy, "--no-verify", "-o", "model.onnx").stderr


def test_a_board_is_measured_again_once_the_user_names_it(board, tmp_path):
    effbench.profile(models.convolutions(tmp_path / "a.onnx").path, out="out", quiet=True, **board.arguments)
    shutil.rmtree(board.store)

    assert "name the board with --host" in bench("pick", "out").stderr
    assert not board.store.exists()
    result = effbench.pick("out", max_latency="1s", quiet=True, **board.arguments)
    assert (result.verified, result.figures["host"], board.store.exists()) == (True, "board", True)


def test_on_a_gpu_energy_is_metered_again_and_the_code_has_the_measured_options(tmp_path, monkeypatch):
    pretend_jetson(monkeypatch, tmp_path / "sysroot")
    Path("orin.toml").write_text(f'[[runtimes]]\nprovider = "{TENSORRT}"\noptions = {{ trt_dla_core = 1 }}')
    before = effbench.profile(models.convolutions(tmp_path / "a.onnx").path, device="orin.toml", out="out", quiet=True)

    result = effbench.pick("out", device="orin.toml", max_energy="10J", quiet=True)

    assert result.figures["energy_mj"] != before.table["energy_mj"][0]
    assert all(text in result.code for text in ("'trt_dla_core': 1", "'trt_cuda_graph_enable': True", CUDA))
    assert result.code.index("ort.preload_dlls()") < result.code.index("InferenceSession")
    assert scores_shape(result.code) == ["1", "10"]
    assert (
        "no such meter" in bench("pick", "out", "--device", "orin.toml", "--max-energy", "1J", "--meter", "none").stderr
    )


@pytest.mark.parametrize(("declared", "shape"), [("uint8[N, 4, 5, 3]", "(1, 4, 5, 3)"), ("float[1, 16]", "(1, 16)")])
def test_the_code_feeds_any_input_that_profile_takes(run, tmp_path, declared, shape):
    text = f"net ({declared} x) => (float[N, C] y) {{ f = Cast <to = 1> (x) \n y = Flatten (f) }}"
    path, section = models.save(tmp_path / "odd.onnx", text).path, effbench.load(run).sections[0]
    point = replace(
        section.points[0], folder=tmp_path, file=replace(section.points[0].file, path=path.name, method="supplied")
    )

    code, names = snippet.code(point, section.setting, path), {}
    exec(code, names)

    assert shape in code
    assert names["scores"].shape == (1, names["images"].size)


def test_the_code_for_a_trained_variant_runs(smoke_run):
    assert scores_shape(effbench.pick(smoke_run[0], verify=False).code) == ["1", "10"]


def test_a_program_is_loaded_only_with_trust_and_its_code_runs(tmp_path):
    import torch

    Path("eager.toml").write_text('[[runtimes]]\nprovider = "torch-cpu"')
    data = small_fashion(tmp_path / "data")
    effbench.run("dense", data=data, effort="smoke", device="eager.toml", out="out", quiet=True)
    assert "add --trust" in bench("pick", "out", "--device", "eager.toml").stderr

    result, names = effbench.pick("out", device="eager.toml", trust=True, output="model.pt2", quiet=True), {}
    threads = torch.get_num_threads()
    with torch.enable_grad():  # Which undoes the code's own setting afterwards.
        exec(result.code, names)
    torch.set_num_threads(threads)

    assert (result.verified, names["scores"].shape) == (True, (1, 10))


def test_a_large_runs_cached_figures_are_the_same_and_follow_its_records(tmp_path, monkeypatch):
    run = write_run(tmp_path / "run", crowd(40), timed=(3, 2, 2))
    first, record, read = effbench.load(run).table, RunFolder.record, []
    monkeypatch.setattr(RunFolder, "record", lambda self, kind, name: read.append(name) or record(self, kind, name))
    moved = run.rename(tmp_path / "moved")

    assert effbench.load(moved).table.equals(first)
    assert not any(name.startswith("timing") for name in read)
    entries = RunFolder(moved).manifest().sheets[0].entries
    shutil.copy(*(RunFolder(moved).record_path(entry.timing) for entry in entries[2:4]))
    assert np.ptp(effbench.load(moved).table["latency_ms"][2:4]) == 0
