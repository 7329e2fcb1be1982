import json
import os
import shutil
import subprocess
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Annotation

import effbench
from effbench import accuracy, front
from effbench.reports import plot, style
from effbench.verdict import recommended
from tests.bench.support import bench, bench_process, by_variant, read_rows
from tests.devices import models

PUBLISHED = Path(__file__).parents[2] / "results" / "published" / "adaptive-depth"
HOSTILE = "=1+1 <img src=x onerror=alert(1)> [a](b) | $x^$ [red]"


def test_reports_are_drawn_again_from_the_records_alone(moved_run):
    names = ["results.csv", "summary.md", "report.html", "pareto.png", "pareto.svg"]
    before = {name: (moved_run / name).read_bytes() for name in names}
    for name in names:
        (moved_run / name).unlink()
    shutil.rmtree(moved_run / "checkpoints")

    assert bench("report", moved_run).exit_code == 0
    assert {name: (moved_run / name).read_bytes() for name in names} == before


def test_runs_with_one_reference_share_a_front_and_others_keep_their_own(tmp_path):
    reference, a, b = (models.convolutions(tmp_path / f"{depth}.onnx", depth).path for depth in (16, 8, 1))
    for out, files, batch in [("one", [reference, a], 1), ("two", [reference, b], 1), ("three", [reference, a], 2)]:
        effbench.profile(files, batch=batch, out=out, quiet=True)

    assert bench("report", "one", "two", "three", "--out", "all").exit_code == 0

    rows = read_rows(tmp_path / "all")
    assert [(row["variant"], row["batch"], row["on_front"]) for row in rows] == [
        ("16", "1", "false"),
        ("8", "1", "false"),
        ("1", "1", "true"),
        ("16", "2", "false"),
        ("8", "2", "true"),
    ]
    assert all((tmp_path / "all" / row["file"]).is_file() for row in rows)
    assert "own reports would be lost" in bench("report", "one", "two", "--out", "one").stderr


def test_the_summary_prints_in_a_terminal_that_has_only_ascii(moved_run):
    process = bench_process("report", moved_run, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert (process.returncode, process.stderr) == (0, "")


def test_the_published_run_still_opens_with_its_figures():
    table, stored = effbench.load(PUBLISHED).table, read_rows(PUBLISHED)
    for column in ("top1_pct", "latency_ms", "speedup_low"):
        assert table[column].tolist() == pytest.approx([float(row[column]) for row in stored], rel=1e-5)


def test_a_folder_without_a_run_or_from_a_newer_version_is_refused_by_name(moved_run, tmp_path):
    assert "holds no finished run" in bench("report", tmp_path).stderr
    manifest = moved_run / "manifest.json"
    manifest.write_text(json.dumps({"format_version": 2, "content": "anything"}))

    result = bench("report", moved_run)

    assert result.exit_code == 2
    assert "has format version 2, and this effbench reads up to 1" in result.stderr


@pytest.mark.parametrize("seed", range(4))
def test_labels_name_the_front_and_overlap_nothing(seed):
    results, rng = effbench.load(PUBLISHED), np.random.default_rng(seed)
    points = results.sections[0].points
    for point in points:  # A crowded front: the slower, the more accurate.
        share = 0.85 + 0.004 * np.log(point.latency_ms.value / points[0].latency_ms.value) + rng.normal(0, 0.0005)
        point.top1_pct = accuracy.top1(np.arange(10_000) < 10_000 * share)
    front.mark(points)

    with style.styled():
        figure = plot.compose(results)
        figure.canvas.draw()

    (axes,) = figure.axes
    boxes = {text.get_text(): text.get_window_extent() for text in axes.texts if isinstance(text, Annotation)}
    marks = axes.transData.transform([(point.latency_ms.value, point.top1_pct.value) for point in points])
    named = {"dense", "dense-int8", recommended(results.sections[0]).variant}
    assert {label.split()[0] for label in boxes} == {p.variant for p in points if p.on_front} | named
    assert not any(a.overlaps(b) for a, b in combinations(boxes.values(), 2))
    assert not any(box.count_contains(marks) for box in boxes.values())


def test_a_throttled_measurement_is_marked_in_every_report(moved_run):
    for path in moved_run.glob("records/timing-*.json"):
        record = json.loads(path.read_text())
        hot = record["inputs"]["variant"] == "depth-TTT"
        record["content"]["warnings"] = [["It throttled."] * hot for _ in record["content"]["warnings"]]
        path.write_text(json.dumps(record))

    result = bench("report", moved_run)

    assert [name for name, row in by_variant(moved_run).items() if row["warnings"]] == ["depth-TTT"]
    for text in (result.stdout, (moved_run / "summary.md").read_text(), (moved_run / "report.html").read_text()):
        assert "Warning: It throttled. (depth-TTT)" in text


@pytest.fixture
def hostile_run(tmp_path):
    result = bench("profile", models.convolutions(tmp_path / f"{HOSTILE}.onnx").path, "--out", "out")
    assert HOSTILE in result.stdout
    return tmp_path / "out"


def test_a_files_name_stays_text_in_spreadsheets_and_markdown(hostile_run):
    assert list(by_variant(hostile_run)) == [f"'{HOSTILE}"]
    assert (
        r"| =1+1 \<img src=x onerror=alert(1)\> \[a\](b) \| \$x^\$ \[red\] |"
        in (hostile_run / "summary.md").read_text()
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_files_name_stays_text_in_a_browser(hostile_run, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = ["chromium", *flags.split(), offline, f"--user-data-dir={tmp_path}/profile", hostile_run / "report.html"]

    page = subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=120, env={**os.environ, "TMPDIR": "/tmp"}
    ).stdout

    assert page.count("<img") == 1
    assert "<td>=1+1 &lt;img src=x onerror=alert(1)&gt;" in page
