"""Training under a mask on single weights."""

import torch
from torch import Tensor

from effbench_methods.plain import Recipe
from effbench_methods.pruning.masked_training import MaskedTraining
from effbench_methods.pruning.masks import MaskedNetwork, flattened
from effbench_methods.pruning.rules import Schedule


class WeightPruning(MaskedTraining):
    """w <- w - rate * dL/du, at u = m * w.

    The parameters hold u during the two passes and w otherwise. The passes are therefore those of a dense network, and
    the optimiser, with its decay and momentum, sees only dense weights.
    """

    network: MaskedNetwork
    survey_batches = 1

    def __init__(self, network: MaskedNetwork, recipe: Recipe, schedule: Schedule) -> None:
        super().__init__(network, recipe, schedule)
        self._rule = schedule.rule
        self._weights = network.weights()
        self._dense = flattened(self._weights)
        self._sensitivity: Tensor | None = None

    @torch.no_grad()
    def before_step(self, step: int, total_steps: int) -> None:
        self._dense = flattened(self._weights)
        self.advance(step)
        torch._foreach_copy_(self._weights, self._layers(self.network.masked(self._dense)))

    @torch.no_grad()
    def before_update(self) -> None:
        if self._rule.regrows:
            torch._foreach_copy_(self._weights, self._layers(self._dense))
        if self._rule.pruned_gradient != 1:
            shares = self.network.mask.float().clamp_(min=self._rule.pruned_gradient)
            torch._foreach_mul_(self._gradients(), self._layers(shares))

    def observe(self) -> None:
        self._dense = flattened(self._weights)
        if self._rule.by_sensitivity:
            self._sensitivity = self._dense * flattened(self._gradients())

    def refresh(self, sparsity: float) -> None:
        scores = (self._dense if self._sensitivity is None else self._sensitivity).abs()
        if not self._rule.regrows:
            scores.masked_fill_(~self.network.mask, -1)
        self.network.refresh(scores, sparsity)

    def pruning_error(self) -> float:
        energy = flattened(self._weights).square()
        return float(energy[~self.network.mask].sum() / energy.sum())

    def end_epoch(self) -> dict[str, float]:
        self.network.settled_epoch.masked_fill_(self.changes.flipped, self.step // self.schedule.epoch_steps + 1)
        return super().end_epoch()

    def _gradients(self) -> list[Tensor]:
        return [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self._weights]

    def _layers(self, flat: Tensor) -> list[Tensor]:
        return list(self.network.by_layer(flat).values())
