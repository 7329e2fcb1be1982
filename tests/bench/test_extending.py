"""The method of docs/extending.md, installed from a package of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from tests.bench.support import bench_process, by_variant

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"


def test_a_method_from_another_package_runs_in_a_suite(tiny, tmp_path):
    code, project, suite = re.findall(r"```\w+\n(.*?)```", PAGE.read_text(), re.DOTALL)
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "rounded.py").write_text(code)
    (tmp_path / "package" / "pyproject.toml").write_text(project)
    (tmp_path / "mine.toml").write_text(suite)
    offline = ["--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", "site", "./package"], check=True
    )
    paths = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))

    arguments = ("--effort", "smoke", "--data", tiny["data"], "--out", "out")
    process = bench_process("run", "--suite", "mine.toml", *arguments, env=os.environ | {"PYTHONPATH": paths})

    rows = by_variant(tiny["out"]) if process.returncode == 0 else process.stderr
    assert list(rows) == ["dense", "dense-int8", "coarse", "coarse-int8"]
    assert rows["coarse"]["method"] == "rounded"
    weights = onnx.load(tiny["out"] / rows["coarse"]["file"]).graph.initializer
    (classifier,) = (onnx.numpy_helper.to_array(weight) for weight in weights if len(weight.dims) == 2)
    assert 5 <= len(np.unique(classifier)) <= 7
