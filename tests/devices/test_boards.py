"""The worker through a real ssh connection."""

import hashlib
import io
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from effbench_devices import device, measuring
from effbench_devices.errors import DeviceError, JobFailedError
from effbench_devices.measuring import time_files
from effbench_devices.station import Condition, connect
from effbench_devices.worker.errors import JobError
from effbench_devices.worker.store import Store
from tests.devices import models, processes
from tests.devices.sshd import BOARD_PYTHON


def reach(board, **changes):
    settings = {"ssh": "board", "ssh_config": str(board.folder / "ssh_config"), "python": BOARD_PYTHON}
    return connect(replace(device.find("cpu"), **settings | changes))


def stored(board):
    return {path.parent.name: path.stat().st_mtime_ns for path in board.store.glob("*/*")}


def test_the_worker_runs_in_the_boards_own_python_and_leaves_nothing_running(board):
    version = subprocess.check_output([BOARD_PYTHON, "-V"], text=True).split()[1]
    with reach(board) as station:
        assert station.machine["python"] == version
        assert station.machine["sysroot"] == str(board.sysroot)
        assert processes.workers()
    processes.eventually(lambda: not processes.workers())


def test_a_file_is_sent_once_by_its_hash_into_a_private_folder(board, tmp_path):
    with reach(board) as station:
        station.run("probe", [file := models.convolutions(tmp_path / "first.onnx")])
    first = stored(board)
    with reach(board) as station:
        station.run("probe", [models.convolutions(tmp_path / "it's renamed; $(true).onnx")])

    assert stored(board) == first
    assert list(first) == [file.sha256]
    assert stat.S_IMODE(board.store.stat().st_mode) == 0o700


def test_the_cache_drops_the_least_recently_used_file_and_refuses_what_cannot_fit(board, tmp_path):
    a, b, c = (models.heavy(tmp_path / f"{seed}.onnx", 1, seed) for seed in range(3))
    with reach(board, cache_mb=2.5) as station:
        for file in (a, b, a, c):
            station.run("signature", [file])
        assert set(stored(board)) == {a.sha256, c.sha256}

        with pytest.raises(JobFailedError, match=r"need 3\.0 MB .* limited to 2\.5 MB"):
            station.run("time", [a, b, c])
        assert station.run("signature", [b])["layout"] == "NF"


@pytest.mark.parametrize(("name", "content", "message"), [("../out", b"abc", "outside"), ("in", b"abd", "changed")])
def test_only_whole_files_inside_the_cache_are_kept(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setenv("EFFBENCH_HOME", str(tmp_path))
    with pytest.raises(JobError, match=message):
        Store(100).receive(io.BytesIO(content), hashlib.sha256(b"abc").hexdigest(), {name: 3}, [])
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_dropped_link_costs_the_file_in_flight_and_leaves_no_process(board, tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "_BUDGET_S", 0)
    good, slow = models.convolutions(tmp_path / "a.onnx"), models.endless(tmp_path / "b.onnx")

    def drop_link():
        job = processes.busy_job()
        for session in psutil.Process(board.server.pid).children(recursive=True):
            if session.name().startswith("sshd"):
                session.kill()
        return job

    with reach(board) as station, ThreadPoolExecutor() as pool:
        dropped = pool.submit(drop_link)
        outcomes = dict(time_files(station, [good, slow, good], Condition()))

    assert "Lost the worker" in str(outcomes[1])
    assert outcomes[2].bursts_ns
    assert not dropped.result().is_running()
    processes.eventually(lambda: not processes.workers())


def test_an_unknown_host_key_is_never_accepted(board):
    (board.folder / "known_hosts").write_text("")
    with pytest.raises(DeviceError, match="Connect once by hand with `ssh board`"), reach(board):
        pass
    assert not (board.folder / "known_hosts").read_text()


def test_a_refused_login_says_how_to_set_up_a_key(board):
    (board.folder / "user_key.pub").write_text("")
    with pytest.raises(DeviceError, match="ssh-copy-id board"), reach(board):
        pass


def test_the_pythons_name_is_never_read_as_a_command(board):
    with pytest.raises(DeviceError, match="--remote-python"), reach(board, python=f"touch {board.folder}/ran; python3"):
        pass
    assert not (board.folder / "ran").exists()


@pytest.mark.parametrize(
    ("prelude", "message"),
    [
        ("sys.version_info = (3, 6, 9)", r"Its Python is 3\.6, .* On JetPack 4, make a Python 3\.8 environment"),
        ("sys.modules['numpy'] = None", "Install NumPy"),
        ("sys.modules['onnxruntime'] = None", r"None of its runtimes is installed \(CPUExecutionProvider\)"),
    ],
)
def test_a_python_that_cannot_serve_says_what_it_lacks(board, tmp_path, prelude, message):
    python = tmp_path / "python with spaces"
    python.write_text(f'#!/bin/sh\nexec {BOARD_PYTHON} -c "import sys; {prelude}\n$2" "$3"\n')
    python.chmod(0o755)
    with pytest.raises(DeviceError, match=message), reach(board, python=str(python)):
        pass
