"""Two real gloo ranks on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from effbench_methods import registry
from tests.methods import ranks
from tests.support import spare_port


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    port = spare_port()
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    command, root = [sys.executable, "-m", ranks.__name__, folder], Path(__file__).parents[2]
    processes = [subprocess.Popen(command, cwd=root, env=os.environ | shared | {"RANK": rank}) for rank in "01"]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in "01"]


def test_two_ranks_that_stop_and_resume_learn_what_one_process_does(states, tmp_path):
    alone = ranks.without_norms(tmp_path, team=None)
    for state in states:
        torch.testing.assert_close(state["plain"], alone, rtol=1e-3, atol=1e-4)


def test_the_ranks_end_with_the_same_weights_under_every_method(states):
    for name in registry.installed():
        torch.testing.assert_close(states[0][name], states[1][name], rtol=0, atol=0)
