"""`bench run --suite quantization`, with all of the data, with a test split alone, and with none."""

import pytest
import torch

import effbench
from tests.bench.support import bench, by_variant, small_fashion
from tests.methods import support

SUITE = """
candidates = [
  { name = "hast-w4a4", method = "quantization", after = "dense" },
  { name = "real", method = "quantization", after = "dense", options = { images = "real", updates_per_epoch = 0 } },
]
options.quantization = { image_count = 4, synthesis_steps = 2, updates_per_epoch = 1 }
"""


@pytest.fixture
def checkpoint(tmp_path):
    torch.save(support.scramble_norms(support.fresh().network).state_dict(), tmp_path / "weights.pt")
    (tmp_path / "short.toml").write_text(SUITE)
    return ["--weights", "weights.pt", "--mean", 0.29, "--std", 0.35, "--effort", "smoke", "--out", "out"]


def test_the_suite_sweeps_the_widths_beside_its_baselines(tmp_path):
    results = effbench.run("quantization", effort="smoke", data=small_fashion(tmp_path / "data"), out="out", quiet=True)

    table = results.table.set_index("variant")
    assert not results.failures
    assert {name.partition("-")[0] for name in table.index} == {"dense", "hast", "easy", "zeroq", "noise", "real"}
    ours = table.loc[["hast-w4a8", "hast-w4a4", "hast-w3a3"]]
    assert ours["precision"].tolist() == ["w4a8", "w4a4", "w3a3"]
    assert (ours["method"] == "quantization").all()
    assert (ours["integer_convs_pct"] == 100).all()
    assert ours["note"].str.contains("size, not speed").all()
    assert ours["size_bytes"].max() < 0.6 * table.loc["dense-int8", "size_bytes"]
    assert "not data-free" in table.loc["real-w4a4", "note"]
    plots = {path.name for path in (tmp_path / "out" / "plots").iterdir()}
    assert plots == {f"quantization-{name}.png" for name in ("bits", "images", "difficulty")}


def test_a_test_split_is_enough_and_is_used_for_scoring_alone(tmp_path, checkpoint):
    files = []
    for count in (30, 50):
        result = bench(
            "run", "--suite", "short.toml", "--data", small_fashion(tmp_path / "data", test=count), *checkpoint
        )
        rows = by_variant(tmp_path / "out")
        assert result.exit_code == 0
        assert list(rows) == ["dense", "hast-w4a4"]
        assert rows["hast-w4a4"]["top1_pct"]
        files.append(rows["hast-w4a4"]["file"])

    assert "Leaving out real. It needs training images" in result.stderr
    assert files[0] == files[1]


def test_with_no_images_it_still_quantizes_exports_and_times(tmp_path, checkpoint):
    assert bench("run", "--suite", "short.toml", "--resolution", 28, *checkpoint).exit_code == 0

    row = by_variant(tmp_path / "out")["hast-w4a4"]
    assert (row["top1_pct"], row["val_top1_pct"], row["accuracy_device"]) == ("", "", "")
    assert float(row["latency_ms"]) > 0
    assert support.run_onnx((tmp_path / "out" / row["file"]).read_bytes(), support.pixels(2)).shape == (2, 10)


def test_a_suite_that_trains_is_refused_without_training_images(checkpoint):
    result = bench("run", "--suite", "adaptive-depth", *checkpoint)
    assert result.exit_code == 2
    assert "needs training images. Give --data" in result.stderr
