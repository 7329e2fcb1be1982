import csv
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch

import effbench
from effbench import graph, suites
from effbench.fitting import method_of
from effbench.searching.inputs import read_sources
from effbench.tabulating import _check_outputs
from effbench_devices import tables, tabling
from effbench_methods.export.pieces import Joiner
from effbench_methods.once_for_all import catalogue, configs, costs, spaces
from effbench_methods.once_for_all.blocks import with_sizes
from effbench_methods.plain import FileFormat
from tests.bench.support import bench, bench_process, by_variant, read_rows, small_fashion, stamps
from tests.devices.fake_sysfs import jetson_tree
from tests.methods import support
from tests.methods.test_once_for_all import official_name, unalike

SAMPLES = Path(__file__).parents[1] / "samples" / "once-for-all"
OWN = ["--space", "small", "--table", SAMPLES / "table.json", "--predictor", SAMPLES / "predictor.safetensors"]
WIDE = "mobilenetv3-w1.2"


@pytest.fixture(autouse=True)
def short_tables(monkeypatch):
    monkeypatch.setattr(tabling, "_PASSES", ("blocks", "networks"))
    monkeypatch.setattr(tabling, "_SHARES", {"blocks": 0, "networks": 0})
    monkeypatch.setattr(catalogue, "_EXAMPLES", 12)


@pytest.fixture
def released(public_data):
    return public_data / "once-for-all"


def released_arguments(folder):
    return ["--space", WIDE, "--table", folder, "--predictor", folder / "acc_predictor.safetensors"]


def test_the_suite_takes_an_official_checkpoint_searches_it_and_measures_the_finalists(tmp_path):
    state = {official_name(key, old=False): values for key, values in unalike("small").state_dict().items()}
    torch.save({"state_dict": state}, tmp_path / "supernet.pth")
    data, out = small_fashion(tmp_path / "data"), tmp_path / "results" / "once-for-all"
    arguments = ["--data", data, "--weights", "supernet.pth", "--mean", 0.3, "--std", 0.3, "--effort", "smoke"]

    result = bench("run", "--suite", "once-for-all", *arguments)

    assert result.exit_code == 0, result.output
    rows, space = by_variant(out), spaces.space("small")
    subnets = [name for name, row in rows.items() if (row["method"], row["precision"]) == ("once-for-all", "float32")]
    assert subnets
    for name in subnets:
        genes = space.genes_of(name.removeprefix("ofa-"))
        sizes = onnx.load(out / rows[name]["file"]).graph.input[0].type.tensor_type.shape.dim
        assert (sizes[2].dim_value, sizes[3].dim_value) == space.size(genes[0])
        assert (int(rows[name]["macs"]), rows[name]["source"]) == (costs.macs(space)(genes[None]), "measured")
    assert int(rows["dense"]["macs"]) == 4_047_936
    assert "as predicted and as measured" in (out / "summary.md").read_text()

    table, predictor = sorted((out / "search").iterdir())
    assert bench("search", "--space", "small", "--table", table, "--predictor", predictor).exit_code == 0
    predicted = read_rows(tmp_path / "results" / "search")
    assert list(predicted[0])[:-1] == list(rows["dense"])[: len(predicted[0]) - 1]

    # Another subnet needs no new training, table or scores.
    kept = stamps(out, "checkpoints/*.pt") | stamps(out, "records/costtable-*")
    Path("more.toml").write_text(
        'extends = "once-for-all"\n[options.once-for-all.search]\nsubnets = ["medium"]\nmax_macs = [1]'
    )
    assert bench("run", "--suite", "more.toml", "--out", out, *arguments).exit_code == 0
    assert set(by_variant(out)) == {
        *rows,
        *(f"ofa-{name}{end}" for name in ("medium", "r20-d111-k333-e222") for end in ("", "-int8")),
    }
    assert len(kept) == 3
    assert stamps(out, "checkpoints/*.pt") | stamps(out, "records/costtable-*") == kept


def test_joined_traces_run_the_kernels_of_the_exported_subnet(tmp_path):
    from effbench_methods.export import Exporter
    from effbench_methods.interface import Variant

    space = spaces.space("small")
    genes, pieces = space.genes_of("r28-d131-k35553-e43332"), catalogue.catalogue_of(space).pieces
    joined = Joiner(space.images, FileFormat()).file([pieces[key] for key in space.keys(genes)])
    exported = Exporter(Variant(unalike("small").subnet(genes)), support.FASHION, support.pixels(), {}).file(
        FileFormat()
    )

    assert sorted(support.kernels(joined, tmp_path)) == sorted(support.kernels(exported, tmp_path))
    assert graph.census(onnx.load_from_string(joined), (1, 1, 28, 28)).macs == costs.macs(space)(genes[None])
    assert len(joined) < len(exported) / 3


def test_a_board_gets_a_latency_and_energy_table_that_predicts_adaptive_depth(board):
    jetson_tree(board.sysroot, "agx-orin", update_interval_ms=5)

    table = effbench.cost_table("adaptive-depth", out="t.json", csv="t.csv", batch=2, quiet=True, **board.arguments)

    assert tables.read(Path("t.json")) == table
    with pytest.raises(effbench.USER_ERRORS, match="would be lost"):
        effbench.cost_table("adaptive-depth", out="t.json", batch=1, **board.arguments)
    _check_outputs(Path("t.json"), Path("t.csv"), (table.space, table.device, table.condition))  # The same again.
    assert (table.condition.batch, len(table.variants), len(table.latency_ms.checks)) == (2, 8, 2)
    assert table.latency_ms.predict(table.variants["FFF"]) > table.latency_ms.predict(table.variants["TTT"])
    with Path("t.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sum(float(row["energy_mj"]) for row in rows) == pytest.approx(
        table.energy_mj.predict(table.variants["FFF"]), 1e-4
    )


def test_energy_is_power_times_time_for_each_image():
    """On a station whose every call takes a millisecond for each block in the file, at 5 W."""

    class Station:
        def run(self, job, files, condition, **_):
            return {
                "probe": {"available_memory_mb": 1000},
                "time": {"bursts_ns": [[[1e6 * len(file)]] for file in files]},
                "energy": {"windows": [{"energy_j": 5, "duration_s": 1, "calls": 1000 / len(files[0])}]},
            }[job]

    blocks = {key: tabling.Block(file=key, family="f", weights=1, inputs=1) for key in "abcd"}
    networks = {keys: tabling.Network(file=keys, keys=keys) for keys in ("ab", "abc", "abcd", "bcd")}
    measured = tabling.Tabling(Station(), tables.Condition(batch=4), blocks, networks)

    assert measured.latency_ms(lambda *_: None).predict("acd") == pytest.approx(3)
    assert measured.energy_mj(lambda *_: None).predict("acd") == pytest.approx(3 * 5 / 4)


def test_a_device_that_runs_pytorch_gets_its_pieces_as_programs(tmp_path):
    space = spaces.space("small")
    piece = catalogue.catalogue_of(space).pieces[space.keys(space.largest)[4]]
    (tmp_path / "piece.pt2").write_bytes(Joiner(space.images, FileFormat(container="pt2")).file([piece]))
    assert torch.export.load(tmp_path / "piece.pt2").module()(torch.ones(1, 1, 16 * 14, 14)).shape == (1, 24, 7, 7)


def test_the_released_files_give_the_published_predictions(released, tmp_path):
    torch.save(safetensors.torch.load_file(released / "acc_predictor.safetensors"), tmp_path / "acc_predictor.pth")
    for predictor in (released / "acc_predictor.safetensors", tmp_path / "acc_predictor.pth"):
        sources = read_sources(WIDE, predictor, released, False, "note10", 1, None)
        three = np.array([sources.space.genes_of(name) for name in ("largest", "smallest", "medium")])
        assert sources.models.predictor(three).round(2).tolist() == [83.59, 75.31, 80.59]
        assert sources.costs["latency_ms"](three).round(3).tolist() == [92.398, 9.890, 27.836]


def test_one_search_beats_the_official_one_at_every_budget_without_torch(released, tmp_path):
    process = bench_process("search", *released_arguments(released), "--out", tmp_path, python_options=["-Ximporttime"])

    assert process.returncode == 0, process.stderr
    assert " torch\n" not in process.stderr
    rows = read_rows(tmp_path)
    for budget_ms, official_pct in {15: 78.54, 20: 80.65, 25: 81.81, 33: 82.81, 50: 84.44}.items():
        assert max(float(row["top1_pct"]) for row in rows if float(row["latency_ms"]) <= budget_ms) >= official_pct
    assert json.loads(rows[0]["arch"]) == {"ks": [3] * 20, "e": [3] * 20, "d": [2] * 5, "r": 160}
    assert {(row["source"], row["device"], row["energy_mj"]) for row in rows} == {("predicted", "note10", "")}


def test_an_impossible_budget_names_the_cheapest_subnet_and_writes_nothing(released):
    result = bench("search", *released_arguments(released), "--max-latency", "9ms")
    assert result.exit_code == 1
    assert "The cheapest, r160-d22222-k3333333333-e3333333333, takes 9.890 ms" in result.stderr
    assert not Path("results").exists()


@pytest.mark.parametrize("more", [[], ["--sampled"]])
def test_stored_tables_and_predictors_open_and_limits_give_the_best_that_fits(more):
    assert bench("search", *OWN, *more, "--evaluations", 2000, "--out", "front").exit_code == 0
    front = read_rows(Path("front"))
    middle = front[len(front) // 2]
    limits = {"latency_ms": 1.001 * float(middle["latency_ms"]), "energy_mj": 1.001 * float(middle["energy_mj"])}
    options = ["--max-latency", f"{limits['latency_ms']}ms", "--max-energy", f"{limits['energy_mj']}mJ"]

    assert bench("search", *OWN, *more, *options, "--max-macs", middle["macs"], "--out", "best").exit_code == 0

    (best,) = read_rows(Path("best"))
    assert all(float(best[column]) <= limit for column, limit in (limits | {"macs": int(middle["macs"])}).items())
    assert float(best["top1_pct"]) >= float(middle["top1_pct"])
    assert float(best["latency_low_ms"]) < float(best["latency_ms"]) < float(best["latency_high_ms"])


@pytest.mark.parametrize(
    ("change", "more", "message"),
    [
        ({"space": "resnet50"}, [], "for the space resnet50, not small"),
        ({"device": "orin"}, ["--device", "cpu"], "for device orin, not cpu"),
        ({}, ["--batch", 8], "for batch 1, not 8"),
        ({"images": [3, 32, 32, 10]}, [], "for 32 x 32 images of 3 channel(s)"),
        ({"format_version": 2}, [], "format version 2"),
        ({"energy_mj": None}, ["--max-energy", "1J"], "needs a table with energy"),
        ({"energy_mj": None, "latency_ms": {"blocks": {}}}, [], "lacks Conv-input:20x20x1"),
        ({"latency_ms": {"blocks": {"a": -1}}}, [], "is damaged"),
        ({}, ["--predictor", "table.json"], "is no accuracy predictor"),
        ({}, ["--max-latency", "5"], "with a unit"),
    ],
)
def test_a_table_for_something_else_is_refused_by_name(change, more, message):
    Path("table.json").write_text(json.dumps(json.loads((SAMPLES / "table.json").read_text()) | change))
    result = bench("search", *OWN, "--table", "table.json", *more)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_the_released_files_serve_only_their_own_space(released):
    assert "is a table for the space mobilenetv3-w1.2" in bench("search", *OWN, "--table", released).stderr
    result = bench("search", *released_arguments(released), "--space", "mobilenetv3-w1.0")
    assert "predicts the space mobilenetv3-w1.2, not mobilenetv3-w1.0" in result.stderr


@pytest.mark.parametrize("name", ["results.csv", "manifest.json"])
def test_neither_command_overwrites_what_is_not_its_own(name):
    Path(name).write_text("mine")
    assert "would be lost" in bench("search", *OWN, "--evaluations", 40, "--out", ".").stderr
    assert "would be lost" in bench("table", "--space", "small", "--csv" if "csv" in name else "-o", name).stderr
    assert Path(name).read_text() == "mine"


def test_a_published_architecture_is_timed_under_old_and_new_layer_names(released, tmp_path):
    old = released / "note10_lat-8ms_top1-71.4_finetune-25.net.config"
    assert "Give --resolution" in bench("profile", old).stderr
    assert bench("profile", old, "--resolution", 64).exit_code == 0

    (row,) = read_rows(Path("results", "profile"))
    blocks = configs.read_blocks(old)
    assert (row["variant"], row["top1_pct"]) == ("note10_lat-8ms_top1-71.4_finetune-25", "")
    assert int(row["macs"]) == sum(block.macs(size) for block, size in with_sizes(blocks, (64, 64)))
    new = tmp_path / "net.config"
    new.write_text(old.read_text().replace("mobile_inverted_conv", "conv").replace("MBInverted", "MB"))
    (tmp_path / "run.config").write_text('{"image_size": 160}')
    assert (configs.read_blocks(new), configs.published_side(new)) == (blocks, 160)
    new.write_text(old.read_text().replace('"in_features": 1280', '"in_features": 12'))
    assert "does not fit the one before it" in bench("profile", new).stderr


def test_the_paper_suite_asks_for_the_subnets_that_its_published_figures_name():
    suite, space = suites.resolve("paper-once-for-all", "paper", {}), spaces.space("mobilenetv3-w1.0")
    methods = {candidate.name: method_of(candidate) for candidate in suite.candidates[1:]}
    named = {f"{name}-{subnet}": subnet for name, method in methods.items() for subnet in method.search.subnets}

    assert {figure.variant for figure in suite.published} == {None, *named}
    for figure in (figure for figure in suite.published if figure.variant):
        assert costs.macs(space)(space.genes_of(named[figure.variant])[None]) == pytest.approx(figure.macs, rel=0.01)
    assert [round(180 * share) for share in methods["ofa"].epoch_shares] == [180, 125, 25, 125, 25, 125]
