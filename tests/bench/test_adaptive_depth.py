import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import effbench
from effbench import switching
from effbench.errors import InputError
from effbench.folder import RunFolder
from effbench.reports.techniques import adaptive_depth
from tests.bench.support import by_variant, small_fashion, stamps
from tests.methods import support

SAMPLE = Path(__file__).parents[1] / "samples" / "switchable-1.json"


def test_a_run_delivers_one_file_that_switches_between_its_variants(smoke_run):
    folder = smoke_run[0]
    (path,) = folder.glob("models/switchable/*.onnx")
    session, rows, images = support.session(path), by_variant(folder), support.pixels(3)

    for skips in ("FFF", "TFT", "FTT"):
        (logits,) = session.run(None, {"image": images.numpy(), "skip": np.array([s == "T" for s in skips])})
        static = support.run_onnx(folder / rows[f"depth-{skips}"]["file"], images)
        np.testing.assert_allclose(logits, static, atol=1e-4)
    assert not any("switchable" in name for name in rows)
    (note,) = (note for note in effbench.load(folder).notes if path.name in note)
    assert re.search(r"all 8 variants.* takes \d.* the time of depth-FFF, and \d.* the time of depth-TTT", note)


def test_the_copy_that_is_timed_runs_the_variant_and_keeps_its_branches(smoke_run, tmp_path):
    (path,) = smoke_run[0].glob("models/switchable/*.onnx")
    static = smoke_run[0] / by_variant(smoke_run[0])["depth-TTT"]["file"]

    timed = switching.with_default_skip(path, "TTT")

    np.testing.assert_allclose(*(support.run_onnx(file, support.pixels(2)) for file in (timed, static)), atol=1e-4)
    assert support.kernels(timed, tmp_path).count("If") == 3


@pytest.mark.parametrize("also_lost", ["nothing", "records/switchable-*"])
def test_a_lost_switchable_file_is_made_again_and_nothing_else_is(moved_run, also_lost):
    (path,) = moved_run.glob("models/switchable/*.onnx")
    statics = stamps(moved_run, "models/*.onnx")
    for lost in (path, *moved_run.glob(also_lost)):
        lost.unlink()

    effbench.run("adaptive-depth", effort="smoke", out=moved_run, quiet=True)

    (again,) = moved_run.glob("models/switchable/*.onnx")
    onnx.checker.check_model(again)
    assert stamps(moved_run, "models/*.onnx") == statics


def test_the_stored_record_of_a_switchable_file_opens_and_a_newer_one_is_refused(tmp_path):
    folder, path = RunFolder(tmp_path), tmp_path / "records" / "sample.json"
    path.parent.mkdir()
    shutil.copy(SAMPLE, path)
    assert folder.record(switching.SwitchableRecord, "sample").path.startswith("models/switchable/depth.")
    path.write_text(json.dumps(json.loads(SAMPLE.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        folder.record(switching.SwitchableRecord, "sample")


def test_the_papers_suite_sets_both_baselines_beside_the_method(tmp_path):
    data = small_fashion(tmp_path / "data", train=80, test=20)

    results = effbench.run("paper-adaptive-depth", data=data, model="small-resnet", effort="smoke", quiet=True)

    macs = results.table.set_index("variant")["macs"]
    for skips in ("TFF", "TTF", "TTT"):
        assert macs[f"depth-{skips}"] == macs[f"separate-{skips}"] == macs[f"dropped-{skips}"] < macs["dense"]
    accuracy, residuals = (chart.figure for chart in adaptive_depth.charts(results))
    assert {"depth (adaptive)", "separate (trained separately)", "dropped (blocks dropped)", "dense"} <= {
        text.get_text() for text in accuracy.axes[0].get_legend().texts
    }
    assert "dropped (ordinary network)" in [text.get_text() for text in residuals.legends[0].texts]
    assert [label.get_text() for label in residuals.axes[0].get_xticklabels()] == ["1.1", "1.2", "2.2", "3.2"]
