"""The training loop that every method uses."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import torch
from torch import nn
from torch.optim import Optimizer

from effbench_methods.errors import VariantError
from effbench_methods.plain import Recipe
from effbench_methods.training import checkpoints
from effbench_methods.training.batches import Batches, Epochs
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.objective import Objective
from effbench_methods.training.step import Passes, passes_for
from effbench_methods.training.team import Team, TeamPasses

_WARM_UP_SHARE = 0.2
_COSINE_WARM_UP_SHARE = 0.04


@dataclass(kw_only=True)
class Trainer:
    """The data, budget and hardware of one training."""

    batches: Batches
    recipe: Recipe
    hardware: Hardware
    checkpoint: Path
    fine_tuning: bool = False  # The network starts from trained weights.
    teacher: nn.Module | None = None  # A trained network, whose outputs are learned beside the labels.
    team: Team | None = None  # The ranks that share the training.
    on_step: Callable[[int, int], None] = lambda done, total: None
    history: checkpoints.History = field(default_factory=list)

    def train(self, objective: Objective, until_epoch: int | None = None, batches: Epochs | None = None) -> None:
        """Train `objective.network`, going on from the checkpoint. A resumed run equals an uninterrupted one.

        After stopping at `until_epoch`, a further call takes up the schedule there, with any network and objective.
        `batches` takes the place of the training images.
        """
        network, first_epoch = objective.network, len(self.history)
        checkpoint = self.checkpoint.with_suffix(f".{first_epoch}.pt") if first_epoch else self.checkpoint
        team, teacher = self.team, self._placed_teacher()
        if batches is None:
            batches = self.batches if teacher is None else self.batches.for_teaching()
        with self.hardware.holding(network):
            optimisers = objective.optimisers()
            for optimiser in optimisers:
                for group in optimiser.param_groups:
                    group["peak_lr"] = group["lr"] * (self.recipe.fine_tune_share if self.fine_tuning else 1)
            state = checkpoints.read(checkpoint) if self._is_first_rank else None
            if state := team.shared(state) if team else state:
                self.history = checkpoints.restore(state, network, optimisers)
            passes = (TeamPasses if team else passes_for)(objective, self.hardware, teacher)
            for epoch in range(len(self.history), self.recipe.epochs if until_epoch is None else until_epoch):
                started_s = time.perf_counter()
                with seeded(self.recipe.seed, epoch + 1):
                    loss = self._run_epoch(
                        epoch, team.part_of(batches) if team else batches, objective, passes, optimisers
                    )
                if not math.isfinite(loss):
                    raise VariantError(f"Training diverged in epoch {epoch + 1}. Lower the learning rate.")
                self.history.append({"loss": loss, "time_s": time.perf_counter() - started_s, **objective.end_epoch()})
                if self._is_first_rank:
                    checkpoints.save(checkpoint, network, optimisers, self.history)
            network.zero_grad()

    def once(self, name: str, network: nn.Module, work: Callable[[], None]) -> None:
        """Leave the network as `work` left it the first time, on every rank. A GPU repeats no gradient exactly."""
        path, state = self.checkpoint.with_suffix(f".{name}.pt"), None
        if self._is_first_rank and (state := checkpoints.read(path)) is None:
            work()
            checkpoints.write(path, state := {"network": network.state_dict()})
        state = self.team.shared(state) if self.team else state
        assert state
        network.load_state_dict(state["network"])

    @property
    def is_taught(self) -> bool:
        return self.teacher is not None and self.recipe.teacher_share > 0

    @property
    def _is_first_rank(self) -> bool:
        return self.team is None or self.team.rank == 0

    def _placed_teacher(self) -> nn.Module | None:
        return self.hardware.placed(deepcopy(cast(nn.Module, self.teacher))).eval() if self.is_taught else None

    def _run_epoch(
        self, epoch: int, batches: Epochs, objective: Objective, passes: Passes, optimisers: list[Optimizer]
    ) -> float:
        """Returns the mean loss."""
        total_steps = self.recipe.epochs * len(batches)
        loss_sum = torch.zeros((), device=self.hardware.device)
        for step, batch in enumerate(batches.epoch(epoch), start=epoch * len(batches)):
            objective.before_step(step, total_steps)
            loss_sum += passes(*batch)
            objective.before_update()
            for optimiser in optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = group["peak_lr"] * rate_factor(self.recipe, (step + 0.5) / total_steps)
                optimiser.step()
            self.on_step(step + 1, total_steps)
        if self.team:
            self.team.end_epoch(objective.network, loss_sum)
        return loss_sum.item() / len(batches)


def rate_factor(recipe: Recipe, progress: float) -> float:
    """The learning rate as a share of its peak, with `progress` from 0 to 1."""
    if recipe.schedule == "steps":
        return 0.1 ** sum(progress >= drop for drop in recipe.drops)
    if recipe.schedule == "cosine":
        falling = (progress - _COSINE_WARM_UP_SHARE) / (1 - _COSINE_WARM_UP_SHARE)
        return progress / _COSINE_WARM_UP_SHARE if falling < 0 else (1 + math.cos(math.pi * falling)) / 2
    return min(progress / _WARM_UP_SHARE, (1 - progress) / (1 - _WARM_UP_SHARE))


@contextmanager
def seeded(*seeds: int) -> Iterator[None]:
    """Fix torch's random numbers inside the block, and give the caller's back afterwards."""
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_available() else []):
        torch.manual_seed(hash(seeds))
        yield
