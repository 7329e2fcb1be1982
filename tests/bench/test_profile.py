"""`bench profile`, on files as other people make them."""

import json
import shutil

import numpy as np
import onnx
import pytest

import effbench
from effbench import graph
from effbench.data import open_dataset
from effbench.data.source import Shape
from effbench.errors import InputError
from effbench.scoring import open_for_scoring
from effbench_devices.errors import JobFailedError
from effbench_devices.station import Station
from effbench_methods.plain import Framing
from tests.bench.support import bench, bench_process, by_variant, encode, read_rows, stamps, write_parquet
from tests.devices import models


def brightest_channel(path, shape, element="float"):
    """Classifies an image by its brightest channel."""
    axes = "[1, 2]" if shape.endswith("3") else "[2, 3]"
    text = f"""net ({element}[{shape}] x) => (int64[N] label, float[N, 3] scores) {{
        values = Cast <to = 1> (x)
        scores = ReduceMean <axes = {axes}, keepdims = 0> (values)
        label = ArgMax <axis = 1, keepdims = 0> (scores)
    }}"""
    return models.save(path, text, opset=11, ir_version=6).path


@pytest.fixture
def colours(tmp_path):
    """21 images, of which the last 7 are labelled wrongly."""
    pictures = [np.full((6, 6, 3), 100, np.uint8) + np.eye(3, dtype=np.uint8)[row % 3] * 100 for row in range(21)]
    write_parquet(tmp_path / "colours" / "test.parquet", pictures, [(row + (row >= 14)) % 3 for row in range(21)])
    return tmp_path / "colours"


@pytest.mark.parametrize(
    ("shape", "element", "batch"),
    [("N, 3, 6, 6", "float", 1), ("4, 9, 9, 3", "uint8", 4), ("1, 3, H, W", "float16", 1), ("N, 5, 7, 3", "int8", 1)],
)
def test_any_layout_type_and_batch_size_is_scored_on_every_image(tmp_path, colours, shape, element, batch):
    path = brightest_channel(tmp_path / "a.onnx", shape, element)
    (row,) = effbench.profile(path, data=colours, quiet=True).table.to_dict("records")
    assert (row["top1_pct"], row["batch"]) == (pytest.approx(100 * 14 / 21), batch)


def test_scale_mean_and_std_reach_the_file(tmp_path, colours):
    path = brightest_channel(tmp_path / "a.onnx", "N, 3, 6, 6")
    assert bench("profile", path, "--data", colours, "--scale", 1, "--mean", "0,0,-150", "--out", "out").exit_code == 0
    assert float(by_variant(tmp_path / "out")["a"]["top1_pct"]) == pytest.approx(100 * 6 / 21, abs=0.001)


def test_lists_sweep_and_each_condition_has_its_own_reference_and_front(tmp_path):
    files = [
        models.convolutions(tmp_path / name / "model.onnx", depth).path for name, depth in [("old", 12), ("new", 1)]
    ]

    result = bench("profile", *files, "--batch", "1,8", "--layers", "--out", "out")

    rows = read_rows(tmp_path / "out")
    assert [(row["variant"], row["batch"], row["on_front"], row["top1_pct"]) for row in rows] == [
        (variant, batch, on_front, "")
        for batch in "18"
        for variant, on_front in [("old/model", "false"), ("new/model", "true")]
    ]
    assert float(rows[2]["latency_ms"]) > 3 * float(rows[0]["latency_ms"])
    assert (rows[1]["macs"], rows[1]["params"]) == (str(784 * 144 * 17 + 160), str(144 * 17 + 160))
    assert float(rows[0]["resize_ms"]) > 0
    layers = [row for row in read_rows(tmp_path / "out", "layers.csv") if row["batch"] == "1" and row["op"] == "Conv"]
    assert [row["variant"] for row in layers] == ["old/model"] * 13 + ["new/model"] * 2
    assert "Operator" in result.stdout


def test_a_copy_of_the_reference_is_really_timed_and_remeasure_times_again(tmp_path):
    path = models.convolutions(tmp_path / "a.onnx").path
    copy = effbench.profile([path, path], out="out", quiet=True).sections[0].points[1]
    first = stamps(tmp_path / "out", "records/timing-*")
    effbench.profile([path, path], out="out", quiet=True)
    assert stamps(tmp_path / "out", "records/timing-*") == first

    effbench.profile([path, path], out="out", quiet=True, remeasure=True)

    assert copy.speedup.low < copy.speedup.high
    assert not set(stamps(tmp_path / "out", "records/timing-*").values()) & set(first.values())


def test_a_failed_remeasurement_never_shows_the_old_figure(tmp_path, monkeypatch):
    files = [models.convolutions(tmp_path / f"{seed}.onnx", seed=seed).path for seed in range(2)]
    effbench.profile(files, out="out", quiet=True)
    run = Station.run

    def fail_second(station, job, members=(), *rest, **details):
        if job == "probe" and members[0].path.name.startswith("1."):
            raise JobFailedError("It crashed.")
        return run(station, job, members, *rest, **details)

    monkeypatch.setattr(Station, "run", fail_second)
    assert effbench.profile(files, out="out", quiet=True, remeasure=True).table["variant"].tolist() == ["0"]


def test_options_for_other_peoples_files_leave_effbenchs_own_alone(smoke_run):
    row = by_variant(smoke_run[0])["dense-int8"]
    table = effbench.profile(smoke_run[0] / row["file"], data="fashion-mnist-subset", scale=1, quiet=True).table
    assert (table["top1_pct"][0], table["params"][0]) == (pytest.approx(float(row["top1_pct"])), int(row["params"]))


def test_weights_in_fused_operators_are_counted(tmp_path):
    text = "net (float[N, 1, 8, 8] x) => (float[N, 4, 6, 6] y) { c = Conv (x, w, b)\n y = Relu (c) }"
    plain = models.save(tmp_path / "a.onnx", text, w=np.ones((4, 1, 3, 3), "f"), b=np.ones(4, "f"))
    model = onnx.load(plain.path)
    model.graph.node[0].op_type, model.graph.node[0].domain = "FusedConv", "com.microsoft"
    model.opset_import.add(domain="com.microsoft", version=1)
    assert graph.census(model, (1, 1, 8, 8)).params == 40


def test_external_weights_travel_with_the_file_and_count_in_its_identity(tmp_path, board):
    model = onnx.load(models.convolutions(tmp_path / "inline.onnx").path)
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="a.data", size_threshold=0)

    (tmp_path / "a.data").rename(tmp_path / "blob")
    (tmp_path / "a.data").symlink_to("blob")  # As in Hugging Face's cache.

    def profiled():
        return effbench.profile("a.onnx", out="out", quiet=True, **board.arguments).sections[0].points[0]

    first = profiled()
    (tmp_path / "a.data").write_bytes(bytes((tmp_path / "a.data").stat().st_size))

    assert onnx.load(first.path).graph.initializer[0].raw_data
    assert first.file.size_bytes == sum((tmp_path / name).stat().st_size for name in ("a.onnx", "a.data"))
    assert (first.file.sparsity_pct, profiled().file.sparsity_pct) == (0, 100)
    (tmp_path / "a.data").unlink()
    assert "keeps its weights in a.data" in bench("profile", "a.onnx").stderr


def test_a_file_that_fails_is_reported_with_exit_code_4_and_the_rest_are_measured(tmp_path, colours):
    good = brightest_channel(tmp_path / "good.onnx", "N, 3, 6, 6")
    models.save(tmp_path / "odd.onnx", "net (float[N, 784] x) => (float[N, 784] y) { y = NoSuchOperator (x) }")
    models.convolutions(tmp_path / "ten.onnx")

    result = bench("profile", good, "odd.onnx", "ten.onnx", "--data", colours, "--out", "out")

    assert result.exit_code == 4
    assert "odd on cpu: ONNX Runtime cannot load" in result.stdout
    assert "ten on cpu: The file scores 10 classes, and the data has 3" in result.stdout
    assert [(row["variant"], bool(row["top1_pct"])) for row in read_rows(tmp_path / "out")] == [
        ("good", True),
        ("ten", False),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone.onnx"], "gone.onnx does not exist"),
        (["."], "is not a file"),
        ([__file__], "is not an ONNX file"),
        (["fixed.onnx", "empty.onnx"], "empty.onnx is not an ONNX file"),
        (["fixed.onnx", "--batch", "1,2"], "fixed at 1. Use --batch 1, not 2"),
        (["free.onnx"], "Name one with --resolution"),
        (["fixed.onnx", "--scale", "0"], "--scale takes finite numbers above 0"),
    ],
)
def test_bad_input_gets_one_message_and_exit_code_2(tmp_path, arguments, message):
    brightest_channel(tmp_path / "fixed.onnx", "1, 3, 6, 6")
    brightest_channel(tmp_path / "free.onnx", "N, 3, H, W")
    (tmp_path / "empty.onnx").touch()
    result = bench("profile", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_profile_report_and_devices_work_where_torch_cannot_be_imported(tmp_path, monkeypatch):
    (tmp_path / "site" / "torch").mkdir(parents=True)
    (tmp_path / "site" / "torch" / "__init__.py").write_text("raise ModuleNotFoundError('torch', name='torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    models.convolutions(tmp_path / "a.onnx")
    for command in [
        ("profile", "a.onnx", "--data", "fashion-mnist-subset"),
        ("report", "results/profile"),
        ("devices",),
    ]:
        process = bench_process(*command)
        assert process.returncode == 0, process.stderr


def test_every_public_file_is_measured(public_data, tmp_path):
    files = sorted((public_data / "onnx").rglob("*.onnx"))
    table = effbench.profile(files, layers=True, out="out", quiet=True).table.set_index("variant")

    assert len(table) == len(files) == 6
    assert (table["macs"] > 0).all()
    assert table.loc["mlperf-tiny-resnet8-float", "macs"] == 12_501_632
    assert table.loc[["squeezenet-fp16", "mlperf-tiny-vww-qdq"], "precision"].tolist() == ["float16", "int8"]
    shutil.move(tmp_path / "out", tmp_path / "moved")
    onnx.load(tmp_path / "moved" / table.loc["mnist", "file"])


@pytest.mark.parametrize(
    ("name", "preprocessing", "top1_pct"),
    [("mlperf-tiny-resnet8-float", {"scale": 1}, 87.19), ("winml-cifar10-cnn", {"mean": 0.5, "std": 0.5}, 65.77)],
)
def test_public_files_reach_their_known_accuracy(public_data, name, preprocessing, top1_pct):
    results = effbench.profile(public_data / "onnx" / f"{name}.onnx", data=public_data / "cifar10", **preprocessing)
    assert results.table["top1_pct"].tolist() == [pytest.approx(top1_pct, abs=0.011)]


def as_effbench_made_it(path, classes, resize="bilinear, to 6 x 6 (width x height), without cropping", **origin):
    model = onnx.load(brightest_channel(path, "N, 3, 6, 6"))
    model.producer_name = "effbench"
    onnx.helper.set_model_props(
        model, {"classes": json.dumps(classes), "resize": resize, "origin": json.dumps({"data": "photos", **origin})}
    )
    onnx.save(model, path)
    return path


@pytest.fixture
def framed_colours(tmp_path):
    """Folders for blue and red, the last and first outputs. Each picture has its colour in a wide green frame."""
    for name, channel in [("blue", 2), ("red", 0)]:
        (tmp_path / "framed" / name).mkdir(parents=True)
        picture = np.full((24, 24, 3), (0, 255, 0), np.uint8)
        picture[6:18, 6:18] = np.eye(3)[channel] * 255
        (tmp_path / "framed" / name / "1.png").write_bytes(encode(picture))
    return tmp_path / "framed"


def test_effbenchs_own_files_are_scored_by_their_class_names_and_resize_rule(tmp_path, framed_colours):
    cropping = "bicubic, to 6 x 6 (width x height), from the central 0.5 of the largest part of that shape"
    files = [
        as_effbench_made_it(tmp_path / "crops.onnx", ["red", "green", "blue"], cropping),
        as_effbench_made_it(tmp_path / "squeezes.onnx", ["red", "green", "blue"]),
        as_effbench_made_it(tmp_path / "other.onnx", ["red", "green", "cyan"]),
        as_effbench_made_it(tmp_path / "newer.onnx", ["red", "green", "blue"], "by some new rule"),
    ]

    result = bench("profile", *files, "--data", framed_colours, "--out", "out")

    rows = by_variant(tmp_path / "out")
    assert [row["top1_pct"] and float(row["top1_pct"]) for row in map(rows.get, (f.stem for f in files))] == [
        100,
        0,
        "",
        "",
    ]
    assert "images of blue, which the file must name" in result.stdout
    assert "resize rule is not known" in result.stdout
    assert effbench.load("out").notes[-1] == "The validation split was made from 1 of the 2 test images."


def test_other_peoples_files_are_scored_by_a_class_file_and_a_crop(tmp_path, framed_colours):
    (tmp_path / "names.txt").write_bytes(b"red\r\ngreen\r\nblue\r\n")
    path = brightest_channel(tmp_path / "a.onnx", "N, 3, 6, 6")
    results = effbench.profile(path, data=framed_colours, classes="names.txt", crop=0.5, quiet=True)
    assert results.table["top1_pct"].tolist() == [100]


def test_a_file_is_never_scored_on_the_photos_that_bench_run_trained_it_on(tmp_path):
    for number in range(40):
        (folder := tmp_path / "photos" / ("blue", "red")[number % 2]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes(encode(np.full((6, 6, 3), number, np.uint8)))
    run = open_dataset("photos", False, classes=["red", "green", "blue"], trains=True)
    ours = as_effbench_made_it(tmp_path / "ours.onnx", ["red", "green", "blue"], **run.provenance)
    theirs = brightest_channel(tmp_path / "theirs.onnx", "N, 3, 6, 6")
    shape = Shape(6, 6, 3)

    trained_on = run.training(shape)[0]
    scored = np.load(open_for_scoring("photos", [theirs, ours], Framing(), None).scored_images(shape).path)

    assert sorted([*trained_on[:, 0, 0, 0], *scored[:, 0, 0, 0]]) == list(range(40))
    assert open_for_scoring("photos", [theirs], Framing(), None).counts["test"] == 40
    (tmp_path / "photos").rename("train")
    (tmp_path / "photos").mkdir()
    (tmp_path / "train").rename("photos/train")
    assert open_for_scoring("photos", [ours], Framing(), None).counts["test"] == 4


@pytest.mark.parametrize("change", ["no groups", "one more clip", "saved again", "one more row"])
def test_training_images_whose_split_cannot_be_found_again_are_refused(tmp_path, change):
    def write(changed):
        count = 44 if changed and change.startswith("one more") else 40
        pictures = np.arange(count, dtype=np.uint8).reshape(-1, 1, 1, 1) + np.zeros((6, 6, 3), np.uint8)
        if change == "one more row":
            np.savez("data.npz", images=pictures, labels=np.arange(count) % 2)
            return "data.npz"
        for number, picture in enumerate(pictures):
            (tmp_path / f"{number}.png").write_bytes(encode(picture) + b" " * (changed and change == "saved again"))
        columns = 2 if change == "saved again" or (changed and change == "no groups") else 3
        rows = [("path", "label", "group"), *((f"{n}.png", "ab"[n % 2], f"clip {n // 4}") for n in range(count))]
        (tmp_path / "data.csv").write_text("\n".join(",".join(row[:columns]) for row in rows))
        return "data.csv"

    run = open_dataset(data := write(False), False, trains=True)
    ours = as_effbench_made_it(tmp_path / "ours.onnx", run.classes, data=run.name, **run.provenance)
    assert open_for_scoring(data, [ours], Framing(), None).test_digest == run.test_digest

    with pytest.raises(InputError, match=r"ours\.onnx was trained on data.*split called test"):
        open_for_scoring(write(True), [ours], Framing(), None)


@pytest.mark.parametrize("seed", range(4))
def test_training_photos_are_known_in_a_shuffled_table_and_among_new_ones(tmp_path, seed):
    rng, shape, names = np.random.default_rng(seed), Shape(6, 6, 3), ["red", "green", "blue"]
    rows = [(f"{'photos' if n < 200 else 'new'}/{names[n % 3]}/{n}.png", names[n % 3]) for n in range(260)]
    pictures = rng.integers(256, size=(len(rows), *shape), dtype=np.uint8)
    pictures[3 : 3 * seed + 1 : 3] = pictures[0]  # Copies take another way through the splitting.
    for (path, _), picture in zip(rows, pictures, strict=True):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(encode(picture))
    run = open_dataset("photos", False, classes=names, trains=True)
    ours = as_effbench_made_it(tmp_path / "ours.onnx", names, **run.provenance)
    trained_on = {image.tobytes() for image in run.training(shape)[0]}

    for listed, least, most in [(rows[:200], 20, 22), (rows[30:], 21, 26), (rows[200:], 60, 60)]:
        (tmp_path / "table.csv").write_text("\n".join(["path,label", *map(",".join, rng.permutation(listed))]))
        dataset = open_for_scoring("table.csv", [ours], Framing(), None)
        tested = np.load(dataset.scored_images(shape).path)[: dataset.counts["test"]]

        assert least <= len(tested) <= most
        assert trained_on.isdisjoint(image.tobytes() for image in tested)


def test_a_repeated_profile_has_no_file_loaded_again(tmp_path, monkeypatch):
    path = brightest_channel(tmp_path / "a.onnx", "N, 3, 6, 6")
    first, jobs, run = effbench.profile(path, quiet=True), [], Station.run
    monkeypatch.setattr(
        Station, "run", lambda self, job, *more, **named: jobs.append(job) or run(self, job, *more, **named)
    )

    assert effbench.profile(path, quiet=True).table.equals(first.table)
    assert set(jobs) == {"runtime", "meter"}
