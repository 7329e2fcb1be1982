"""The gate with nothing controlled. The margins are wide, so that a busy machine changes no verdict."""

import json
import re
import shlex
import shutil
from pathlib import Path

import yaml

import effbench
from tests.bench.support import bench, bench_process
from tests.devices import models

DOCS = Path(__file__).parents[2] / "docs" / "ci.md"


def files(folder):
    return [models.convolutions(folder / f"{name}.onnx", depth).path for name, depth in (("new", 1), ("old", 40))]


def test_a_check_of_two_files_imports_neither_torch_nor_onnx(tmp_path):
    new, old = files(tmp_path)

    process = bench_process("check", new, "--against", old, "--min-speedup", 1.5, python_options=["-X", "importtime"])

    assert process.returncode == 0, process.stdout
    assert "| effbench.gate" in re.sub(" +", " ", process.stderr)
    assert not re.search(r"\| +(torch|onnx|matplotlib|pandas)$", process.stderr, re.MULTILINE)


def test_a_slower_file_fails_on_a_board(tmp_path, board):
    fast, slow = files(tmp_path)
    assert effbench.check(slow, against=fast, **board.arguments).outcome == "failed"


def test_the_examples_for_ci_work_from_the_files_that_they_say_to_commit(runner, tmp_path, monkeypatch):
    blocks = [yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", DOCS.read_text(), re.DOTALL)]
    commands = re.findall(r"bench (check .*?)(?:\\n|\"[,\]}])", json.dumps(blocks))
    runner.run("results/run", dense=10, half=5)
    for pattern in ("manifest.json", "records/file-*.json", "models/*"):
        for path in Path("results/run").glob(pattern):
            Path("ci/run", path.parent.name * (path.name != "manifest.json")).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, Path("ci/run", path.relative_to("results/run")))
    shutil.rmtree("results")
    runner.file("model.onnx", 5), runner.file("old.onnx", 5)
    effbench.check("ci/run", save_baseline="ci/baseline.json")

    assert len(commands) == 5
    for command in commands:
        result = bench(*shlex.split(command.replace('\\"', "").replace("$GITHUB_STEP_SUMMARY", "summary.md")))
        assert result.exit_code == 0, result.output
    assert "passed" in Path("summary.md").read_text()
