"""Runs that choose later candidates by what they have measured, keep to a time, or repeat themselves."""

import json

import onnx
import pytest

import effbench
from effbench import shortlist
from effbench.folder import RunFolder
from effbench_methods.training.objective import Objective
from tests.bench.support import bench, bench_process, by_variant, stamps
from tests.methods.support import run_onnx


def test_all_four_techniques_and_their_chains_share_one_front(tiny, monkeypatch):
    # After two steps of training, accuracies are chance, and so is which variants deserve more.
    monkeypatch.setattr(shortlist, "why_hopeless", lambda *_: None)
    monkeypatch.setattr(
        shortlist, "spread", lambda prospects, _: [name for name in prospects if "-30" in name or name == "depth"]
    )
    monkeypatch.setattr(
        shortlist, "finalists", lambda found: [f.network for f in found[0] if f.method == "once-for-all+pruning"][:1]
    )

    results = effbench.run("all", **tiny)

    (section,), rows = results.sections, by_variant(tiny["out"])
    assert not results.failures
    assert {row["method"] for row in rows.values()} == {
        *("dense", "adaptive-depth", "once-for-all", "pruning", "quantization"),
        *("adaptive-depth+pruning", "once-for-all+pruning", "once-for-all+pruning+quantization"),
    }
    polished = next(name for name in rows if name.endswith("-polished"))
    pruned, subnet = polished.removesuffix("-polished"), polished.removesuffix("-channels-30-polished")
    assert int(rows[polished]["macs"]) == int(rows[pruned]["macs"]) <= 0.7 * int(rows[subnet]["macs"])
    inputs = [onnx.load(tiny["out"] / rows[name]["file"]).graph.input[0] for name in (subnet, polished)]
    assert inputs[0] == inputs[1]
    assert len(section.points) == len(rows)

    before = stamps(tiny["out"])
    arguments = ("--effort", "smoke", "--data", tiny["data"], "--out", tiny["out"])
    again = bench_process("run", "--suite", "all", *arguments, python_options=["-X", "importtime"])

    assert (again.returncode, stamps(tiny["out"]), by_variant(tiny["out"])) == (0, before, rows)
    assert not [line for line in again.stderr.splitlines() if line.endswith(" torch")]


def test_what_cannot_apply_or_is_no_faster_untrained_is_not_trained_and_the_report_says_so(tiny, tmp_path):
    (tmp_path / "mine.toml").write_text("""
        [[stages]]
        parents = "reference"
        screen = true
        candidates = [
          { name = "same", method = "pruning", options = { sparsity = 0.9 } },
          { name = "empty", method = "pruning", options = { granularity = "channels", sparsity = 0.999 } },
        ]
    """)
    with pytest.MonkeyPatch.context() as patch:
        # Three workers on a busy machine could, once in a while, find a copy faster than its original.
        patch.setattr(shortlist, "ratio", lambda a, b, ratio=shortlist.ratio: ratio(a, b).scaled(1 / 1.5))
        results = effbench.run("mine.toml", **tiny)

    summary = (tiny["out"] / "summary.md").read_text()
    assert list(results.table["variant"]) == ["dense", "dense-int8"]
    assert len(list(tiny["out"].glob("checkpoints/*.pt"))) == 1
    assert "Timed untrained, it is not clearly faster than dense" in summary
    assert "would empty a layer" in summary


def test_a_teacher_is_the_trained_reference(tiny, tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text(
        'candidates = [{ name = "pupil", method = "dense", training = { teacher_share = 1, shift_px = 0, seed = 1 } }]'
    )
    seen, losses = [], Objective.losses

    def watched(objective, images, labels):
        if objective.teacher_logits:
            seen.append((images, objective.teacher_logits()))
        return losses(objective, images, labels)

    monkeypatch.setattr(Objective, "losses", watched)
    reference = effbench.run("mine.toml", mean=0, std=1, **tiny).sections[0].points[0]

    images, logits = seen[0]
    expected = run_onnx(reference.path.read_bytes(), images.contiguous())
    assert len(seen) == 2
    assert (logits.float() - expected).abs().max() < 0.05 * expected.abs().max()


def test_repeats_are_the_runs_that_other_seeds_give(tiny, tmp_path):
    (tmp_path / "mine.toml").write_text('candidates = [{ name = "more", method = "polish", after = "dense" }]')
    results = effbench.run("mine.toml", repeats=2, **tiny)
    folder = RunFolder(tiny["out"])
    repeats = [entry.repeats for entry in folder.manifest().sheets[0].entries]
    checkpoints = stamps(tiny["out"], "checkpoints/*.pt")

    effbench.run("mine.toml", seed=1, **tiny)

    assert list(results.table["variant"]) == ["dense", "dense-int8", "more", "more-int8"]
    assert repeats == [(entry.accuracy,) for entry in folder.manifest().sheets[0].entries]
    assert (len(checkpoints), stamps(tiny["out"], "checkpoints/*.pt")) == (4, checkpoints)


def test_a_subnet_and_its_child_are_repeated_without_another_search(tiny, tmp_path):
    (tmp_path / "mine.toml").write_text("""
        [[candidates]]
        name = "ofa"
        method = "once-for-all"
        precisions = ["float32"]
        options.search = { finalists = 1, samples = 10, calibration_images = 64, evaluations = 400 }

        [[candidates]]
        name = "more"
        method = "polish"
        after = "ofa"
        choice = "smallest"
        precisions = ["float32"]
    """)
    results = effbench.run("mine.toml", repeats=2, **tiny)

    assert not results.failures
    assert {len(entry.repeats) for entry in RunFolder(tiny["out"]).manifest().sheets[0].entries} == {1}

    predictor = tiny["out"] / "search" / "ofa-predictor.safetensors"
    content = predictor.read_bytes()
    predictor.write_bytes(b"another run's")
    assert effbench.run("mine.toml", **tiny).table["file"].equals(results.table["file"])
    assert predictor.read_bytes() == content


def test_a_method_that_fails_on_its_real_parent_costs_only_its_own_candidate(tiny, tmp_path):
    (tmp_path / "mine.toml").write_text("""candidates = [
      { name = "sparse", method = "pruning", precisions = ["float32"] },
      { name = "more", method = "polish", after = "sparse" },
    ]""")
    results = effbench.run("mine.toml", **tiny)
    assert list(results.table["variant"]) == ["dense", "dense-int8", "sparse"]
    assert "would fill in the pruned weights" in str(results.failures)


@pytest.mark.usefixtures("no_training")
def test_files_that_no_device_can_run_are_refused_before_any_training(tiny, tmp_path):
    (tmp_path / "torch.toml").write_text('[[runtimes]]\nprovider = "torch-cpu"\nprecisions = ["float32"]')
    result = bench("run", "--suite", "quantization", "--device", "torch.toml", "--data", tiny["data"])
    assert (result.exit_code, "need ONNX Runtime" in result.stderr) == (2, True)


def test_a_budget_that_is_already_spent_still_gives_the_reference_and_a_repeat_keeps_to_its_decisions(tiny):
    arguments = ("run", "--suite", "adaptive-depth", "--data", tiny["data"], "--out", "out", "--time-budget", "1ms")
    result, before = bench(*arguments), stamps(tiny["out"])

    assert (result.exit_code, list(by_variant(tiny["out"]))) == (0, ["dense", "dense-int8"])
    assert "depth was left out. The time budget had no room" in (tiny["out"] / "summary.md").read_text()
    assert json.loads((tiny["out"] / "settings.json").read_text())["time_budget_s"] == 0.001
    assert (bench(*arguments).exit_code, stamps(tiny["out"])) == (0, before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--time-budget", "30"], "with a unit"),
        (["--time-budget", "0m"], "a time above 0"),
        (["--time-budget", "5m", "--epochs", 3], "Leave out --epochs"),
        (["--repeats", 0], "from 1 to 100"),
    ],
)
def test_bad_amounts_are_refused(arguments, message):
    result = bench("run", "--suite", "all", *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True)
