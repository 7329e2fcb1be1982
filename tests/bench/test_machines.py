"""One run over several machines: a Dask cluster, torchrun's ranks, and boards side by side."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
import torch

import effbench
from effbench import cluster as joining
from effbench.errors import InputError
from effbench.workshop import Workshop
from effbench_devices.station import Station
from tests.bench.cluster import cluster
from tests.bench.support import by_variant
from tests.devices.processes import eventually
from tests.support import spare_port

SUITE = """
training = { epochs = 12 }
candidates = [
  { name = "other", method = "dense", training = { seed = 1 } },
  { name = "child", method = "polish", after = "other", training = { teacher_share = 0.5 } },
]"""


def test_a_cluster_trains_exports_and_scores_although_a_worker_is_killed(tiny, tmp_path, monkeypatch, request):
    (tmp_path / "mine.toml").write_text(SUITE)
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # As the workers have, so that sums round alike.
    alone = effbench.run("mine.toml", **tiny | {"out": "alone"}).table
    jobs, listening, run = [], [], Station.run

    def watched(station, job, *rest, **details):
        jobs.append(job)
        listening.extend(c for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN)
        if job == "time":
            assert len(list(tiny["out"].glob("records/training-*"))) == 3
        return run(station, job, *rest, **details)

    def kill_one_in_training(workers):
        def training():
            return [w for w in workers if any("checkpoints" in f.path for f in psutil.Process(w.pid).open_files())]

        eventually(lambda: list(tiny["out"].glob("checkpoints/*.pt")) and training(), 120)
        victim = training()[0]
        victim.kill()
        return victim

    monkeypatch.setattr(Station, "run", watched)
    monkeypatch.setattr(Workshop, "make", lambda *_: pytest.fail("the client trained"))
    with cluster(tmp_path, workers=2) as (address, workers), ThreadPoolExecutor() as pool:
        killed = pool.submit(kill_one_in_training, workers)
        results = effbench.run("mine.toml", scheduler=address, **tiny | {"data": "data", "out": "out"})
        assert killed.result().poll() == -9

    assert not results.failures
    assert results.table[["variant", "file", "top1_pct"]].equals(alone[["variant", "file", "top1_pct"]])
    assert ("time" in jobs, "predict" in jobs, listening) == (True, False, [])


@pytest.mark.usefixtures("no_training")
def test_a_cluster_that_cannot_serve_is_refused_before_any_training(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(joining, "_CONNECT_S", 0.2)
    for address in (f"tcp://127.0.0.1:{spare_port()}", ""):
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            effbench.run("dense", scheduler=address, **tiny)
    monkeypatch.setattr(joining, "_CONNECT_S", 60)
    with cluster(tmp_path, workers=1, threads=2) as (address, _), pytest.raises(InputError, match="--nthreads 1"):
        effbench.run("dense", scheduler=address, **tiny)


def test_torchrun_shares_every_training_and_leaves_one_run(tiny, tmp_path):
    (tmp_path / "mine.toml").write_text("""candidates = [
      { name = "wild", method = "dense", training = { peak_rate = 1e30, epochs = 2 } },
      { name = "slim", method = "pruning", after = "dense", options = { granularity = "channels" } },
    ]""")
    launch = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={spare_port()}"]
    arguments = ["run", "--suite", "mine.toml", "--effort", "smoke", "--data", "data", "--out", "out"]

    process = subprocess.run(
        [sys.executable, "-m", *launch, "-m", "effbench", *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )

    assert process.stdout.count("Report:") == 1, process.stderr
    results = effbench.load("out")
    assert list(by_variant(tiny["out"])) == ["dense", "dense-int8", "slim", "slim-int8"]
    assert [failure.variant for failure in results.failures] == ["wild"]
    assert all(training.hardware.endswith("2 ranks") for _, training in results.trainings)


def test_boards_are_measured_side_by_side_and_each_keeps_its_rows(tiny, board, tmp_path):
    for name in ("left", "right"):
        arguments = board.arguments
        (tmp_path / f"{name}.toml").write_text(
            f'like = "cpu"\nssh = "{name}"\nssh_config = "{arguments["ssh_config"]}"\n'
            f'python = "{arguments["remote_python"]}"'
        )

    results = effbench.run("dense", device=["left.toml", "right.toml"], **tiny)

    assert not results.failures
    assert list(results.table["host"]) == ["left", "left", "right", "right"]
