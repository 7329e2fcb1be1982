"""What training under a mask has in common, whether the mask is on weights or on channels."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import islice

from torch import nn

from effbench_methods.plain import Recipe
from effbench_methods.pruning.diagnostics import MaskChanges
from effbench_methods.pruning.rules import Schedule
from effbench_methods.training.loop import Trainer, seeded
from effbench_methods.training.objective import Objective
from effbench_methods.training.step import Passes


class MaskedTraining(Objective, ABC):
    """The network has a flat buffer `mask`."""

    survey_batches: int  # How many it takes to score a network that has not been trained under the mask.

    def __init__(self, network: nn.Module, recipe: Recipe, schedule: Schedule) -> None:
        super().__init__(network, recipe)
        self.schedule = schedule
        self.step = 0

    @abstractmethod
    def observe(self) -> None:
        """Take scores from the gradients of one batch."""

    @abstractmethod
    def refresh(self, sparsity: float) -> None:
        """Choose the mask anew."""

    @abstractmethod
    def pruning_error(self) -> float:
        """delta = ||w - m * w||^2 / ||w||^2"""

    def prune_at_once(self, trainer: Trainer) -> None:
        """Choose the mask before any step."""
        with trainer.hardware.holding(self.network), seeded(self.recipe.seed):
            for batch in islice(trainer.batches.epoch(0), self.survey_batches):
                Passes(self, trainer.hardware)(*batch)
                self.observe()
            self.network.zero_grad()
            self.refresh(self.schedule.sparsity)

    def advance(self, step: int) -> None:
        self.step, changes = step, self.changes
        if self.schedule.refreshes(step):
            self.refresh(self.schedule.target(step))
            changes.record(self.network.get_buffer("mask"))

    @cached_property
    def changes(self) -> MaskChanges:
        """This epoch's. Made on first use, when the mask is on its device and restored from a checkpoint."""
        return MaskChanges(self.network.get_buffer("mask"))

    def end_epoch(self) -> dict[str, float]:
        figures = {"pruning_error": self.pruning_error(), **self.changes.figures()}
        del self.changes
        return figures
