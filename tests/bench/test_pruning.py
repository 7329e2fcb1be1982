"""The pruning suite and its plots."""

import shutil
from dataclasses import replace

import pytest

import effbench
from effbench import suites
from effbench.folder import RunFolder
from effbench.points import read_point
from effbench.reports import style
from effbench.reports.techniques import pruning
from effbench.results import Section
from effbench.verdict import recommended
from effbench_devices import measuring
from effbench_devices.measuring import Timing
from effbench_methods.pruning import Pruning
from tests.bench.support import bench, by_variant, small_fashion
from tests.methods import support

SUITE = """
[[candidates]]
name = "sparse"
method = "pruning"

[[candidates]]
name = "slim"
method = "pruning"
after = "dense"
precisions = ["float32"]
options = { granularity = "channels", channel_multiple = 1 }
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pruning")
    (folder / "suite.toml").write_text(SUITE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measuring, "_BUDGET_S", 0)
        patch.setattr(measuring, "_MIN_WORKERS", 3)
        data = small_fashion(folder / "data")
        return effbench.run(folder / "suite.toml", data=data, effort="smoke", epochs=2, out=folder / "out", quiet=True)


def test_sparse_files_are_small_and_say_that_they_save_size_only(run):
    rows = by_variant(run.folder)

    assert {rows[name]["method"] for name in ("sparse", "sparse-int8", "slim")} == {"pruning"}
    assert float(rows["sparse"]["sparsity_pct"]) == pytest.approx(90, abs=0.5)
    assert int(rows["sparse"]["size_bytes"]) < int(rows["dense"]["size_bytes"]) / 3
    assert int(rows["sparse-int8"]["size_bytes"]) < int(rows["dense-int8"]["size_bytes"]) / 2
    assert rows["sparse"]["macs"] == rows["dense"]["macs"]
    assert "saves size only" in (run.folder / "summary.md").read_text(encoding="utf-8")


def test_the_plots_show_the_figures_of_the_run(run):
    with style.styled():
        figures = {chart.name: chart.figure for chart in pruning.charts(run)}
    sparse = next(point for point in run.sections[0].points if point.variant == "sparse")
    history = dict(run.trainings)["sparse"].history

    def drawn(name, label):
        return next(line for line in figures[name].axes[0].lines if line.get_label() == label).get_xydata().tolist()

    assert drawn("pruning-sparsity", "feedback") == [[pytest.approx(10), sparse.top1_pct.value]]
    assert drawn("pruning-size", "feedback") == [[sparse.path.stat().st_size / 1e3, sparse.top1_pct.value]]
    assert drawn("pruning-training", "sparse") == [[n, epoch["pruning_error"]] for n, epoch in enumerate(history, 1)]
    assert figures["pruning-layers"].axes[0].images[0].get_array().shape == (2, 15)
    assert {path.stem for path in (run.folder / "plots").glob("pruning-*.png")} == set(figures)


def test_a_run_without_pruning_has_no_pruning_plots(run):
    (section,) = run.sections
    dense = replace(section, points=[point for point in section.points if point.file.method == "dense"])

    assert pruning.charts(replace(run, sections=[dense])) == []


def test_half_the_multiply_adds_at_three_times_the_latency_is_a_slowdown(run, tmp_path, monkeypatch):
    folder = RunFolder(shutil.copytree(run.folder, tmp_path / "copy"))
    (sheet,), record = folder.manifest().sheets, RunFolder.record

    def timed_at(name, time_ns, reference=None):
        def retimed(self, kind, key):
            found = record(self, kind, key)
            if kind is not Timing:
                return found
            bursts_ns = [[[time_ns] * len(burst) for burst in worker] for worker in found.bursts_ns]
            return replace(found, bursts_ns=bursts_ns, reference_ns=[[10e6] * len(worker) for worker in bursts_ns])

        monkeypatch.setattr(RunFolder, "record", retimed)
        points = (read_point(folder, entry, sheet.setting.condition, reference) for entry in sheet.entries)
        return next(point for point in points if point.variant == name)

    dense = timed_at("dense", 10_000_000)
    slim = timed_at("slim", 30_000_000, dense)
    slim.val_top1_pct = dense.val_top1_pct

    assert slim.file.macs / dense.file.macs == pytest.approx(0.5, abs=0.1)
    assert (slim.latency_ms.value, slim.speedup.value) == pytest.approx((30, 1 / 3))
    assert slim.speedup.high < 1
    assert recommended(Section(sheet.setting, None, [dense, slim])) is dense


@pytest.mark.parametrize("multiple", [8, 16])
@pytest.mark.parametrize("effort", ["quick", "paper"])
def test_every_candidate_of_the_suite_can_be_built_and_has_the_same_budget(effort, multiple):
    dense, *candidates = suites.resolve("pruning", effort, {}, facts={"channel_multiple": multiple}).candidates

    for candidate in candidates:
        Pruning(**candidate.options).build(support.fresh())
        assert replace(candidate.recipe, teacher_share=0) == dense.recipe


@pytest.mark.parametrize(("sparsity", "message"), [(1.5, "share from 0 to below 1"), (0.9999, "would empty a layer")])
def test_a_bad_sparsity_stops_the_run_before_any_training(sparsity, message, tmp_path):
    suite = tmp_path / "bad.toml"
    suite.write_text(f'candidates = [{{ name = "a", method = "pruning", options = {{ sparsity = {sparsity} }} }}]')

    result = bench("run", "--suite", suite, "--out", "out")

    assert result.exit_code == 2
    assert message in " ".join(result.stderr.split())
    assert not list(tmp_path.glob("out/checkpoints/*"))
