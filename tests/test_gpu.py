"""These need a real NVIDIA GPU: `EFFBENCH_TEST_GPU=0 pytest -n 0 tests/test_gpu.py`."""

import random
from copy import deepcopy

import pytest
import torch
from torch import nn

import effbench
from effbench_methods.plain import Recipe
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.objective import Objective
from effbench_methods.training.step import Passes, passes_for
from tests.bench.support import small_fashion
from tests.methods import support

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="EFFBENCH_TEST_GPU names no GPU")
DEVICE = "cuda"


class Scaled(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor(x)


@pytest.mark.parametrize(
    "factor",
    [lambda _: 1, lambda x: x.std().item(), lambda _: random.uniform(0.5, 2)],
    ids=["replayed", "waits for the GPU", "draws on the processor"],
)
def test_every_step_has_the_gradients_of_a_plain_one(factor):
    hardware = Hardware(torch.device(DEVICE), bfloat16=False)
    ours = hardware.placed(nn.Sequential(support.fresh().network, Scaled(factor)))
    plain, recipe = deepcopy(ours), Recipe(epochs=1)
    passes = [passes_for(Objective(ours, recipe), hardware), Passes(Objective(plain, recipe), hardware)]

    for step, images in enumerate(support.pixels(128).to(DEVICE).split(16)):
        for each in passes:
            random.seed(step)
            each(images, torch.full((16,), step, device=DEVICE))
        found, wanted = (torch.cat([p.grad.flatten() for p in network.parameters()]) for network in (ours, plain))
        assert (found - wanted).norm() < 0.02 * wanted.norm()


@pytest.mark.parametrize("suite", ["adaptive-depth", "once-for-all", "pruning", "all"])
def test_a_suite_trains_and_is_measured_there(suite, tmp_path):
    data = small_fashion(tmp_path / "data", train=640, test=50)

    results = effbench.run(suite, data=data, effort="smoke", device=DEVICE, out=tmp_path / "out", quiet=True)

    assert not results.failures
    assert len(results.table) > 2
    assert (results.table["latency_ms"] > 0).all()
    assert (results.table["energy_mj"] > 0).all()
