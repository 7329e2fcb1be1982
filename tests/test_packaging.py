from pathlib import Path

import msgspec
import pytest
from packaging.requirements import Requirement

TORCH = {"torch", "torchvision", "timm", "torch-pruning", "huggingface-hub"}
ROOT = Path(__file__).parents[1]
DEPENDENCIES = [
    Requirement(line) for line in msgspec.toml.decode((ROOT / "pyproject.toml").read_bytes())["project"]["dependencies"]
]


def test_the_install_without_torch_lists_every_other_dependency():
    lines = (ROOT / "requirements-measure.txt").read_text().splitlines()
    listed = {Requirement(line) for line in lines if not line.startswith("#")}
    assert listed == {dependency for dependency in DEPENDENCIES if dependency.name not in TORCH}


@pytest.mark.parametrize(
    ("kernel", "left_alone"),
    [
        ("5.15.148-tegra", {*TORCH, "onnxruntime"}),
        ("6.8.12-tegra", {*TORCH, "onnxruntime"}),
        ("6.1.0-18-amd64", set()),
    ],
)
def test_installing_on_a_jetson_leaves_nvidias_own_builds_alone(kernel, left_alone):
    skipped = {d.name for d in DEPENDENCIES if d.marker and not d.marker.evaluate({"platform_release": kernel})}
    assert skipped == left_alone
