"""`bench run`, from the command to the files that it leaves."""

import json
import sys
from itertools import product

import numpy as np
import onnx
import pytest
import torch

import effbench
from effbench import progress
from effbench.errors import InputError
from effbench.folder import RunFolder
from effbench_methods.training.loop import Trainer
from tests.bench.support import bench, bench_process, by_variant, read_rows, small_fashion, stamps
from tests.methods import support

COLUMNS = """variant method precision device runtime power_mode batch threads fps top1_pct top1_low_pct top1_high_pct
val_top1_pct accuracy_device latency_ms latency_low_ms latency_high_ms p99_ms speedup speedup_low speedup_high energy_mj
energy_low_mj energy_high_mj power_w energy_meter peak_memory_mb macs params sparsity_pct size_bytes on_front tied_with
source file"""
SMOKE = ("run", "--suite", "adaptive-depth", "--effort", "smoke")


def test_a_run_leaves_every_variant_in_every_report(smoke_run):
    folder, process = smoke_run
    rows = by_variant(folder)
    networks = ["dense", *(f"depth-{''.join(skips)}" for skips in product("FT", repeat=3))]

    assert set(rows) == {name + suffix for name in networks for suffix in ("", "-int8")}
    assert list(rows["dense"])[: len(COLUMNS.split())] == COLUMNS.split()
    assert (rows["dense"]["method"], rows["dense"]["precision"], rows["dense"]["speedup"]) == ("dense", "float32", "1")
    assert (rows["depth-TTT-int8"]["method"], rows["depth-TTT-int8"]["precision"]) == ("adaptive-depth", "int8")
    assert float(rows["depth-TTT"]["speedup"]) > 1.2
    for text in (process.stdout, (folder / "summary.md").read_text(), (folder / "report.html").read_text()):
        assert all(name in text for name in rows)
        assert "effort smoke" in text
    assert (folder / "pareto.png").read_bytes().startswith(b"\x89PNG")
    assert "plain int8" in (folder / "pareto.svg").read_text()
    assert json.loads((folder / "settings.json").read_text())["suite"]["candidates"][1]["recipe"]["epochs"] == 1
    assert "plain int8" in process.stdout.partition("\nVerdict")[2].lower()


def test_every_figure_has_its_interval_and_what_was_not_measured_is_empty(smoke_run):
    for row in read_rows(smoke_run[0]):
        for name, unit in [("top1", "_pct"), ("latency", "_ms"), ("speedup", "")]:
            assert float(row[f"{name}_low{unit}"]) <= float(row[name + unit]) <= float(row[f"{name}_high{unit}"])
        assert (row["energy_mj"], row["power_w"], row["energy_meter"]) == ("", "", "")
        assert (row["source"], row["threads"], row["batch"], row["accuracy_device"]) == ("measured", "1", "1", "cpu")
        assert row["on_front"] in ("true", "false")
    assert smoke_run[1].stdout.count("Energy was not measured") == 1


@pytest.mark.parametrize("variant", ["dense", "depth-TFT", "depth-TTT-int8"])
def test_accuracy_is_that_of_the_file_that_ships(moved_run, variant):
    row = by_variant(moved_run)[variant]
    content = (moved_run / row["file"]).read_bytes()

    for split, column in [("test", "top1_pct"), ("validation", "val_top1_pct")]:
        predicted = support.run_onnx(content, support.pixels(2000, split)).argmax(1).numpy()
        assert float(row[column]) == pytest.approx(100 * (predicted == support.fashion(split)[1]).mean())
    assert float(row["top1_pct"]) > 30
    assert int(row["size_bytes"]) == len(content)


def test_a_repeated_run_does_nothing_again_and_never_imports_torch(moved_run):
    before, table = stamps(moved_run), (moved_run / "results.csv").read_bytes()

    process = bench_process(*SMOKE, "--out", moved_run, python_options=["-X", "importtime"])

    assert process.returncode == 0
    assert (stamps(moved_run), (moved_run / "results.csv").read_bytes()) == (before, table)
    assert not [line for line in process.stderr.splitlines() if line.endswith(" torch")]


def test_only_what_is_missing_or_damaged_is_done_again(moved_run, caplog):
    rows = by_variant(moved_run)
    (moved_run / rows["depth-TFT-int8"]["file"]).write_bytes(b"overwritten")
    entry = RunFolder(moved_run).manifest().sheets[0].entries[4]
    damaged = moved_run / "records" / f"{entry.timing}.json"
    damaged.write_bytes(damaged.read_bytes()[:100])
    checkpoints, timings = stamps(moved_run, "checkpoints/*"), stamps(moved_run, "records/timing-*")

    assert bench(*SMOKE, "--out", moved_run).exit_code == 0

    assert str(damaged) in caplog.text
    assert stamps(moved_run, "checkpoints/*") == checkpoints
    assert {name for name, at in stamps(moved_run, "records/timing-*").items() if at != timings[name]} == {damaged.name}
    again = by_variant(moved_run)
    assert [(row["top1_pct"], row["file"]) for row in again.values()] == [
        (r["top1_pct"], r["file"]) for r in rows.values()
    ]
    onnx.checker.check_model(moved_run / again["depth-TFT-int8"]["file"])
    for row in again.values():
        assert float(row["latency_ms"]) * float(row["speedup"]) == pytest.approx(
            float(rows["dense"]["latency_ms"]), 1e-4
        )


def test_an_interrupted_run_goes_on_from_its_last_epoch_to_the_same_files(tiny, tmp_path, monkeypatch):
    whole = effbench.run("dense", epochs=3, **tiny | {"out": tmp_path / "whole"}).table
    epochs, run_epoch = [], Trainer._run_epoch

    def interrupted_once(trainer, epoch, *rest):
        epochs.append(epoch)
        if len(epochs) == 3:
            raise KeyboardInterrupt
        return run_epoch(trainer, epoch, *rest)

    monkeypatch.setattr(Trainer, "_run_epoch", interrupted_once)
    arguments = ("run", "--suite", "dense", "--effort", "smoke", "--epochs", 3, "--data", tiny["data"], "--out", "out")

    assert [bench(*arguments).exit_code for _ in range(2)] == [130, 0]
    assert epochs == [0, 1, 2, 2]
    assert list(effbench.load("out").table["file"]) == list(whole["file"])


def test_changed_settings_or_images_never_show_old_numbers(tiny):
    first = effbench.run("dense", **tiny).table
    longer = effbench.run("dense", epochs=2, **tiny).table
    small_fashion(tiny["data"], train=170)
    changed = effbench.run("dense", **tiny).table

    assert len(changed) == len(read_rows(tiny["out"])) == 2
    assert len({*first["file"], *longer["file"], *changed["file"]}) == 6


def test_a_supplied_checkpoint_is_the_reference_untouched_and_validates_on_a_fifth_of_the_test_split(tiny, tmp_path):
    network = support.scramble_norms(support.fresh().network).eval()
    torch.save(network.state_dict(), tmp_path / "weights.pt")

    results = effbench.run("dense", weights=tmp_path / "weights.pt", mean=0.4, std=0.2, **tiny)

    reference = results.sections[0].points[0]
    expected = network((support.pixels() - 0.4) / 0.2)
    torch.testing.assert_close(
        support.run_onnx(reference.path.read_bytes(), support.pixels()), expected, rtol=0, atol=1e-4
    )
    scores = reference.accuracy
    assert (scores.test.count, scores.validation.count, scores.held_out.count) == (50, 10, 40)


def test_a_candidate_that_diverges_is_reported_and_the_rest_go_on(tiny, tmp_path):
    (tmp_path / "mine.toml").write_text("""
        [[candidates]]
        name = "wild"
        method = "dense"
        training = { peak_rate = 1e30, epochs = 2 }

        [[candidates]]
        name = "tame"
        method = "dense"
        precisions = ["float32"]
        training = { seed = 1 }
    """)

    result = bench("run", "--suite", "mine.toml", "--effort", "smoke", "--data", tiny["data"])

    assert result.exit_code == 4
    assert "wild: Training diverged" in result.stdout
    assert list(by_variant(tmp_path / "results" / "mine")) == ["dense", "dense-int8", "tame"]


def test_a_candidate_can_start_from_anothers_variant(tiny, tmp_path):
    (tmp_path / "chain.toml").write_text("""
        [[candidates]]
        name = "depth"
        method = "adaptive-depth"
        precisions = []

        [[candidates]]
        name = "kept"
        method = "dense"
        after = "depth"
        choice = "TTT"
    """)
    table = effbench.run("chain.toml", **tiny).table.set_index("variant")

    assert list(table.index) == ["dense", "dense-int8", "kept", "kept-int8"]
    assert table.loc["kept", "method"] == "adaptive-depth+dense"
    assert table.loc["kept", "macs"] < 0.5 * table.loc["dense", "macs"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--suite", "deep"], "Unknown suite 'deep'. Choose from: adaptive-depth, all, dense"),
        (["--suite", "gone.toml"], "Cannot read gone.toml"),
        (["--model", "resnet21"], "Choose from: small-resnet, resnet20, resnet32, resnet44, resnet56"),
        (["--device", "tpu"], "Choose from: cpu, cuda, jetson, arm, raspberry-pi"),
        (["--device", "jetson"], "--host user@board"),
        (["--effort", "huge"], "Choose from: smoke, quick, standard, paper"),
        (["--data", "gone"], "The data gone does not exist. Name a folder or a file"),
        (["--data", "."], "holds no pictures"),
        (["--weights", "gone.pt"], "gone.pt do not exist"),
        (["--weights", sys.executable], "needs the --mean and --std"),
        (["--weights", __file__, "--mean", "0", "--std", "1"], "is damaged"),
        (["--mean", "0.5,0.5,0.5"], "3 values, and the images have 1 channel"),
        (["--std", "0"], "--std takes finite numbers above 0"),
        (["--epochs", "0"], "untrained network"),
        (["--epochs", "-1"], "epochs must be 0 or more"),
        (["--batch", "0"], "--batch takes whole numbers"),
        (["--batch", "two"], "'two' is not whole numbers"),
        (["--threads", "999"], "Use --threads"),
        (["--fps", "nan"], "--fps takes rates"),
        (["--resolution", "0"], "--resolution takes a side"),
        (["--meter", "rapl"], "The meter rapl cannot be used"),
        (["--remote-python", "python3"], "Name one with --host"),
        (["--out", __file__], "is a file"),
    ],
)
@pytest.mark.usefixtures("no_training")
def test_bad_input_gets_one_message_and_exit_code_2_before_any_training(arguments, message):
    result = bench(*SMOKE, *arguments)
    assert (result.exit_code, result.stderr.count("Error:")) == (2, 1)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('method = "deep"', "Unknown method 'deep'. Choose from: adaptive-depth, dense"),
        ('method = "adaptive-depth"\noptions = { temprature = 2 }', "Did you mean 'temperature'"),
        ('method = "adaptive-depth"\noptions = { feature_stages = [4] }', "must be from 1 to 3"),
        ('method = "dense"\ntraining = { epochs = "many" }', "Expected `int`, got `str` - at `epochs`"),
        ('method = "dense"\ntraining = { schedule = "flat" }', "one-cycle, steps"),
        ('method = "dense"\nafter = "nobody"', "must come after one of: dense"),
        ('method = "dense"\nafter = "dense"\nchoice = "TTT"', "choice must be one of"),
        ('method = "dense"\n[[candidates]]\nname = "x"\nmethod = "dense"', "Give each its own name"),
    ],
)
@pytest.mark.usefixtures("no_training")
def test_a_mistake_in_a_suite_file_is_named_before_any_training(tmp_path, entry, message):
    (tmp_path / "mine.toml").write_text(f'[[candidates]]\nname = "x"\n{entry}')
    result = bench("run", "--suite", "mine.toml")
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.usefixtures("no_training")
def test_a_full_disk_a_busy_folder_and_other_peoples_files_stop_a_run_before_it_trains(tiny, tmp_path, monkeypatch):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match=r"results\.csv is not effbench's"):
        effbench.run("dense", **tiny | {"out": tmp_path})
    assert (tmp_path / "results.csv").read_text() == "mine"

    with RunFolder(tiny["out"]).claimed(), pytest.raises(InputError, match="Another run is using"):
        effbench.run("dense", **tiny)

    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    with pytest.raises(InputError, match="Free some space"):
        effbench.run("dense", **tiny)


def test_help_imports_no_heavy_library():
    process = bench_process("--help", python_options=["-X", "importtime"])
    imported = {line.split()[-1] for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "onnxruntime", "matplotlib", "rich"}


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_the_time_left(monkeypatch, capsys, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    clock = iter(np.arange(0, 10_000, 5.0).tolist())
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    monkeypatch.setattr("rich.progress.Task.time_remaining", 95)

    with progress.Progress().stage("Training [x]") as advance:
        for step in range(10):
            advance(step, 10)

    shown = capsys.readouterr().err
    assert "Training [x]" in shown
    assert ("01:35" if terminal else "95 s left") in shown


@pytest.mark.parametrize(("model", "top1_pct"), [("resnet20", 91.73), ("resnet56", 93.39)])
def test_the_published_checkpoints_export_untouched(public_data, tmp_path, model, top1_pct):
    (tmp_path / "float.toml").write_text('[[runtimes]]\nprovider = "CPUExecutionProvider"')
    results = effbench.run(
        "dense",
        data=public_data / "cifar10",
        model=model,
        weights=public_data / "checkpoints" / f"{model}.safetensors",
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
        device="float.toml",
        quiet=True,
    )
    assert results.table["top1_pct"].tolist() == [pytest.approx(top1_pct, abs=0.011)]
