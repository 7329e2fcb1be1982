import json
import os
import shutil
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Annotation

import effbench
from effbench import accuracy, front
from effbench.folder import RunFolder
from effbench.recall import Recall
from effbench.records import ClassesRecord, Hits, Published, StageRecord, TrainingRecord
from effbench.reports import comparisons, plot, style
from effbench.verdict import recommended
from effbench_devices.tables import CostTable
from tests.bench.invented import Variant, crowd, dense, write_run
from tests.bench.support import bench, bench_process, by_variant, read_rows
from tests.devices import models

PUBLISHED = Path(__file__).parents[2] / "results" / "published" / "adaptive-depth"
HOSTILE = "=1+1 <img src=x onerror=alert(1)> [a](b) | $x^$ [red]"


def test_a_stored_run_with_stages_and_a_search_opens_whole():
    folder = PUBLISHED.with_name("all")
    kinds = {"stage": StageRecord, "costtable": CostTable, "training": TrainingRecord}
    for prefix, kind in kinds.items():
        assert [RunFolder(folder).record(kind, path.stem) for path in folder.glob(f"records/{prefix}-*")]
    stored = {row["variant"]: float(row["top1_pct"]) for row in read_rows(folder)}
    assert effbench.load(folder).table.set_index("variant")["top1_pct"].to_dict() == pytest.approx(stored)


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
    assert named < {label.split()[0] for label in boxes} <= {p.variant for p in points if p.on_front} | named
    assert len(boxes) >= min(7, sum(p.on_front for p in points))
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


def test_class_and_device_names_stay_text_in_every_document_and_in_the_terminal(tmp_path):
    name = "-2+3 <i>|\x1b[2J\nhttp://a www.b"
    run = write_run(
        tmp_path / "run", [dense(), Variant("1. x", 1, 90, lost_class=0)], [name], names=[name, *"abcdefghi"]
    )

    result = bench("report", run)

    row, summary = read_rows(run)[1], (run / "summary.md").read_text()
    assert row["device"] == row["worst_class"] == "'-2+3 <i>| [2J http://a www.b"
    assert r"| -2+3 \<i\>\| \[2J http\://a www\.b | 100 |" in summary
    assert "\n1\\. x is the fastest" in summary
    assert "\x1b" not in result.stdout + bench("pick", run, "--no-verify").stdout
    ElementTree.parse(run / "pareto.svg")


def test_a_variant_that_loses_a_rare_class_is_named_although_its_accuracy_holds(tmp_path):
    labels = np.where(np.arange(20_000) < 5, 0, 1 + np.arange(20_000) % 999)
    variants = [dense(test_pct=95), Variant("blind", 2, 95, lost_class=0), Variant("fine", 5, 94.5)]
    run = write_run(tmp_path / "run", variants, labels=labels, names=["crack", *map(str, range(1, 1000)), "untested"])

    results = effbench.report(run)

    right = round(results.recall_pct.loc[("cpu", "dense"), "crack"] / 20)
    assert results.recall_pct.shape == (3, 1000)
    assert results.recall_pct.loc[("cpu", "blind"), "crack"] == 0
    assert [(row["worst_class"], row["loses_class"]) for row in read_rows(run)][:2] == [
        ("", "false"),
        ("crack", "true"),
    ]
    assert read_rows(run)[2]["loses_class"] == "false"
    sentence = f"It loses the class crack: 0 of 5 test images right, where dense has {right}."
    assert sentence in results.sections[0].verdict
    assert sentence in str(effbench.pick(run, verify=False))
    table = comparisons.recall(results.sections[0], 1000)
    assert (len(table.cells), table.cells[0][:4]) == (1000, ["crack", "5", f"{20 * right}.0", "0.0 (lost)"])


def test_chance_alone_rarely_loses_a_class():
    rng, labels = np.random.default_rng(0), np.arange(50_000) % 1000
    reference = rng.random(len(labels)) < 0.75
    recall = Recall(ClassesRecord(names=tuple(map(str, range(1000))), test_labels=labels.tolist()), Hits.of(reference))
    twins = (np.where(rng.random(len(labels)) < 0.25, rng.random(len(labels)) < 0.75, reference) for _ in range(40))

    assert sum(recall.worst(Hits.of(twin)).is_lost for twin in twins) <= 2


def test_notes_repeats_sizes_and_published_figures_are_shown_and_the_last_stay_off_the_front(tmp_path):
    variants = [dense(test_pct=90, starts_pct=[91, 92]), Variant("small", 5, 89, resolution=(24, 32))]
    published = [
        Published(name="Theirs", source="table 1", top1_pct=89.5, variant="small"),
        Published(name="Rival", source="table 1", top1_pct=99, macs=1),
    ]
    run = write_run(tmp_path / "run", variants, notes=["A fifth was held out."], published=published)

    result = bench("report", run)

    reference, small = read_rows(run)
    assert [reference[name] for name in ("starts", "starts_mean_pct", "starts_sd_pct")] == ["3", "91", "1"]
    assert (small["starts"], small["resolution"], small["on_front"], reference["on_front"]) == (
        "",
        "32x24",
        "true",
        "true",
    )
    summary, page = ((run / name).read_text() for name in ("summary.md", "report.html"))
    for text in (result.stdout, summary, page):
        assert "A fifth was held out." in text
        assert "91.00, sd 1.00 of 3" in text
    assert "| Theirs | 89.50 | 89.00 ± 1.9 | -0.50 |" in summary
    assert "<td>Rival</td><td>99.00</td><td></td>" in page
    assert "were not measured here" in page
    assert (run / "plots" / "published.png").exists()


def test_it_says_how_badly_macs_predict_time(tmp_path):
    variants = [dense(10, macs=800, spread=0), Variant("half", 5, macs=400), Variant("awkward", 20, macs=100)]
    text = " ".join(comparisons.macs_against_time(effbench.load(write_run(tmp_path / "run", variants)).sections[0]))

    assert "awkward would be 8.00x as fast as dense. It is 0.50x" in text
    assert "In 2 of 3 pairs, the file with fewer MACs is clearly the slower." in text


def test_a_crowded_plot_keeps_its_named_points_and_legend_and_counts_what_it_leaves_out(tmp_path):
    results = effbench.load(write_run(tmp_path / "run", crowd(100), timed=(3, 1, 1)))

    with style.styled():
        figure = plot.compose(results)
        figure.canvas.draw()

    texts, legend = " ".join(text.get_text() for text in figure.axes[0].texts), figure.legends[0].get_window_extent()
    assert all(part in texts for part in ("(verdict)", "(reference)", "(plain int8)", "Not shown: 2 variants"))
    assert 0 <= legend.x0 < legend.x1 <= figure.bbox.x1
    assert not legend.overlaps(figure.axes[0].get_tightbbox())


def test_a_log_axis_shows_numbers_and_not_their_tex():
    with style.styled():
        figure = Figure()
        axes = figure.subplots(subplot_kw={"xscale": "log", "yscale": "log", "xlim": (5, 30), "ylim": (1, 1000)})
        style.png(figure)

    ticks = [tick.get_text() for tick in (*axes.get_xticklabels(which="both"), *axes.get_yticklabels())]
    assert {"20", "100"} <= set(ticks)
    assert "$" not in "".join(ticks)
