"""Whatever stops a run, the same command goes on to the same results."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

import effbench
from effbench_devices.station import Station
from effbench_methods.training.objective import Objective
from tests.bench.support import bench, by_variant, stamps
from tests.devices import processes


def outcome(folder):
    return {name: (row["top1_pct"], row["file"]) for name, row in by_variant(folder).items()}


@pytest.fixture
def command(tiny):
    return [
        "run",
        "--suite",
        "dense",
        "--effort",
        "smoke",
        "--epochs",
        "3",
        "--data",
        str(tiny["data"]),
        "--out",
        "out",
    ]


@pytest.fixture
def whole(command, tmp_path):
    assert bench(*command, "--out", "whole").exit_code == 0
    return outcome(tmp_path / "whole")


def test_after_kill_9_in_a_training(command, tmp_path):
    command += ["--epochs", "40"]
    with subprocess.Popen([sys.executable, "-m", "effbench", *command], stderr=subprocess.DEVNULL) as process:
        processes.eventually(lambda: list(tmp_path.glob("out/checkpoints/*.pt")), 120)
        process.kill()
    (checkpoint,) = tmp_path.glob("out/checkpoints/*.pt")
    finished = torch.load(checkpoint)["history"]

    assert [bench(*command).exit_code, bench(*command, "--out", "whole").exit_code] == [0, 0]
    assert outcome(tmp_path / "out") == outcome(tmp_path / "whole")
    assert torch.load(checkpoint)["history"][: len(finished)] == finished
    assert not list(tmp_path.glob("out/**/*.partial"))


def test_after_a_disk_that_fills_up_again_and_again(command, whole, tmp_path, monkeypatch):
    room, write_bytes = 0, Path.write_bytes

    def write_until_full(path, content):
        nonlocal room
        if (room := room - 1) < 0:
            write_bytes(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    results = []
    while not results or results[-1].exit_code == 2:
        room = 2 + 2 * len(results)
        results.append(bench(*command))
        assert not list(tmp_path.glob("out/**/*.partial"))

    assert len(results) > 3
    assert all("No space left" in result.stderr for result in results[:-1])
    assert (results[-1].exit_code, outcome(tmp_path / "out")) == (0, whole)


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:200_000] + bytes(4) + b[200_004:]])
def test_a_damaged_checkpoint_is_named_and_redone(command, whole, tmp_path, caplog, damage):
    (checkpoint,) = tmp_path.glob("whole/checkpoints/*.pt")
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    next(tmp_path.glob("whole/models/*")).unlink()

    assert bench(*command, "--out", "whole").exit_code == 0
    assert f"{checkpoint.name} is damaged" in caplog.text
    assert outcome(tmp_path / "whole") == whole


def test_a_checkpoint_from_a_later_version_is_refused_by_name_and_kept(command, whole, tmp_path):
    (checkpoint,) = tmp_path.glob("whole/checkpoints/*.pt")
    torch.save({"format_version": 99}, checkpoint)
    next(tmp_path.glob("whole/models/*")).unlink()

    result = bench(*command, "--out", "whole")

    assert (result.exit_code, f"{checkpoint.name} has format version 99" in result.stderr) == (2, True)
    assert torch.load(checkpoint) == {"format_version": 99}


def test_a_training_that_runs_out_of_memory_fails_with_its_children_and_the_rest_go_on(tiny, tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text("""candidates = [
      { name = "huge", method = "dense", training = { seed = 7 } },
      { name = "child", method = "polish", after = "huge" },
      { name = "other", method = "dense", training = { seed = 1 }, precisions = ["float32"] },
    ]""")
    with monkeypatch.context() as patch:
        patch.setattr(Objective, "before_update", lambda self: self.recipe.seed == 7 and torch.empty(2**58))
        first = effbench.run("mine.toml", **tiny)
    second = effbench.run("mine.toml", **tiny)

    assert [str(failure)[:22] for failure in first.failures] == ["huge: Memory ran out. ", "child: It builds on hu"]
    assert list(first.table["variant"]) == ["dense", "dense-int8", "other"]
    assert (second.failures, len(second.table)) == ([], 7)


def test_after_a_board_that_reboots(command, whole, board, tmp_path, monkeypatch):
    options = [word for name, value in board.arguments.items() for word in (f"--{name.replace('_', '-')}", value)]
    run, probes = Station.run, []

    def reboot_at_the_second_file(station, job, *rest, **details):
        if job == "probe" and probes.append(job) is None and len(probes) == 2:
            for process in psutil.Process(board.server.pid).children(recursive=True):
                process.send_signal(signal.SIGKILL)
        return run(station, job, *rest, **details)

    monkeypatch.setattr(Station, "run", reboot_at_the_second_file)
    first, before = bench(*command, *options), stamps(tmp_path / "out")
    second = bench(*command, *options)

    assert (first.exit_code, "dense-int8 on cpu: Lost the worker" in first.stdout, second.exit_code) == (4, True, 0)
    assert before.items() < stamps(tmp_path / "out").items()
    assert outcome(tmp_path / "out") == whole


def test_a_report_that_the_user_has_changed_or_added_is_kept(moved_run):
    (moved_run / "results.csv").write_text("my notes")
    (moved_run / "layers.csv").write_text("my layers")

    assert [bench("report", moved_run).exit_code for _ in range(2)] == [0, 0]

    assert sorted(path.read_text() for path in moved_run.glob("*.kept-*")) == ["my layers", "my notes"]
    assert "dense" in by_variant(moved_run)
