"""What each of two ranks runs for test_team.py. It saves the weights that it ends with."""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from effbench_methods import registry
from effbench_methods.interface import Variant
from effbench_methods.training.loop import seeded
from effbench_methods.training.objective import Objective
from effbench_methods.training.team import Team
from tests.methods import support

REAL_IMAGES = {"quantization": {"images": "real", "image_count": 32, "updates_per_epoch": 2}}


def without_norms(folder, team, until_epoch=None):
    """Batch statistics are each rank's own, so only a network without them trains exactly as in one process."""
    with seeded(0):
        network = nn.Sequential(
            nn.Conv2d(1, 4, 3, 2), nn.ReLU(), nn.Conv2d(4, 4, 3, 2), nn.Flatten(), nn.Linear(144, 10)
        )
    trainer = replace(support.trainer(folder, epochs=2, peak_rate=0.02), team=team)
    trainer.train(Objective(network, trainer.recipe), until_epoch)
    return {"loss": torch.tensor(trainer.history[-1]["loss"]), **network.state_dict()}


def with_method(name, folder, team):
    method = registry.method_class(name)(**REAL_IMAGES.get(name, {}))
    trainer = replace(support.trainer(folder, max_images=32), team=team)
    network = method.build(Variant(support.fresh().network))
    method.fit(network, trainer)
    return network.state_dict()


if __name__ == "__main__":
    with Team.joined() as team:
        own = Path(sys.argv[1], str(team.rank))  # The ranks share no folder.
        without_norms(own / "plain", team, until_epoch=1)
        states = {"plain": without_norms(own / "plain", team)}
        states |= {name: with_method(name, own / name, team) for name in sorted(registry.installed())}
        torch.save(states, own.with_suffix(".pt"))
