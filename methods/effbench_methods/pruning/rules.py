"""When a mask is chosen, how sparse it is then, and what becomes of the pruned weights."""

import math
from dataclasses import dataclass

from effbench_methods.training.loop import Trainer


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    regrows: bool = False  # Pruned weights keep their values, and may return.
    pruned_gradient: float = 0.0  # The share of its gradient that a pruned weight gets.
    soft_threshold: bool = False  # Weights shrink to zero as they near the threshold (Feather).
    gradual: bool = True  # Otherwise the mask is chosen once, where the ramp would end.
    by_sensitivity: bool = False  # Ranks |w * dL/dw| in place of |w|.
    refresh_steps: int = 16
    ramp_share: float = 0.75  # Of the training, after which the target holds.
    trained_ramp_share: float | None = None  # In its place, where the weights are already trained.
    ramp_by_epoch: bool = False  # The target moves once an epoch, not at every refresh.
    freeze_share: float = 1.0  # Of the training, after which the mask is fixed.


@dataclass(frozen=True, slots=True)
class Schedule:
    rule: Rule
    sparsity: float
    epochs: int
    epoch_steps: int
    fine_tuning: bool = False

    @classmethod
    def of(cls, rule: Rule, sparsity: float, trainer: Trainer) -> "Schedule":
        return cls(rule, sparsity, trainer.recipe.epochs, len(trainer.batches), trainer.fine_tuning)

    @property
    def ramp_steps(self) -> int:
        """At least one step is left to run with the final mask."""
        total_steps = self.epochs * self.epoch_steps
        share = self.rule.trained_ramp_share if self.fine_tuning else None
        return max(
            0, min(math.floor((self.rule.ramp_share if share is None else share) * total_steps), total_steps - 1)
        )

    @property
    def moving_epochs(self) -> int:
        """Those in which the mask can change, or that lead up to its choice."""
        last_step = max(self.ramp_steps, self._freeze_step if self.rule.regrows else 0)
        return math.ceil(last_step / self.epoch_steps)

    @property
    def _freeze_step(self) -> int:
        return math.floor(self.rule.freeze_share * self.epochs * self.epoch_steps)

    def target(self, step: int) -> float:
        """s(t) = s_f * (1 - (1 - t / T_r)^3), after Zhu and Gupta (2017)."""
        if step >= self.ramp_steps:
            return self.sparsity
        if self.rule.ramp_by_epoch:
            step -= step % self.epoch_steps
        return self.sparsity * (1 - (1 - step / self.ramp_steps) ** 3) if self.rule.gradual else 0.0

    def refreshes(self, step: int) -> bool:
        """Whether the mask is chosen anew before this step."""
        if step == self.ramp_steps:
            return True
        regrowing = self.rule.regrows and step < self._freeze_step
        moving = self.rule.gradual if step < self.ramp_steps else regrowing
        return moving and step % self.rule.refresh_steps == 0
