"""The training loop that every method uses."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from effbench_methods.errors import VariantError
from effbench_methods.plain import Recipe
from effbench_methods.training import checkpoints
from effbench_methods.training.batches import Batches
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.objective import Objective
from effbench_methods.training.step import passes_for

_WARM_UP_SHARE = 0.2


@dataclass(kw_only=True)
class Trainer:
    """The data, budget and hardware of one training."""

    batches: Batches
    recipe: Recipe
    hardware: Hardware
    checkpoint: Path
    fine_tuning: bool = False  # The network starts from trained weights.
    on_step: Callable[[int, int], None] = lambda done, total: None
    history: checkpoints.History = field(default_factory=list)

    def train(self, objective: Objective) -> None:
        """Train `objective.network`, going on from the checkpoint. A resumed run equals an uninterrupted one."""
        network, recipe = objective.network, self.recipe
        peak_rate = recipe.fine_tune_rate if self.fine_tuning else recipe.peak_rate
        total_steps = recipe.epochs * len(self.batches)
        with self.hardware.holding(network):
            optimiser = _optimiser(network, recipe)
            self.history = checkpoints.restore(self.checkpoint, network, optimiser)
            passes = passes_for(objective, self.hardware)
            for epoch in range(len(self.history), recipe.epochs):
                started_s = time.perf_counter()
                loss_sum = torch.zeros((), device=self.hardware.device)
                with seeded(recipe.seed, epoch + 1):
                    for step, batch in enumerate(self.batches.epoch(epoch), start=epoch * len(self.batches)):
                        for group in optimiser.param_groups:
                            group["lr"] = peak_rate * rate_factor(recipe, (step + 0.5) / total_steps)
                        objective.before_step(step, total_steps)
                        loss_sum += passes(*batch)
                        objective.before_update()
                        optimiser.step()
                        self.on_step(step + 1, total_steps)
                loss = loss_sum.item() / len(self.batches)
                if not math.isfinite(loss):
                    raise VariantError(f"Training diverged in epoch {epoch + 1}. Lower the learning rate.")
                self.history.append({"loss": loss, "time_s": time.perf_counter() - started_s, **objective.end_epoch()})
                checkpoints.save(self.checkpoint, network, optimiser, self.history)
            network.zero_grad()


def rate_factor(recipe: Recipe, progress: float) -> float:
    """The learning rate as a share of its peak, with `progress` from 0 to 1."""
    if recipe.schedule == "steps":
        return 0.1 ** sum(progress >= drop for drop in recipe.drops)
    return min(progress / _WARM_UP_SHARE, (1 - progress) / (1 - _WARM_UP_SHARE))


@contextmanager
def seeded(*seeds: int) -> Iterator[None]:
    """Fix torch's random numbers inside the block, and give the caller's back afterwards."""
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_available() else []):
        torch.manual_seed(hash(seeds))
        yield


def _optimiser(network: nn.Module, recipe: Recipe) -> torch.optim.SGD:
    learned = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [parameter for parameter in learned if parameter.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [parameter for parameter in learned if parameter.ndim <= 1]},
    ]
    return torch.optim.SGD(groups, momentum=0.9, nesterov=recipe.nesterov, foreach=True)
