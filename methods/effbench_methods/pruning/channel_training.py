"""Training under gates on whole channels and residual branches."""

import torch
from torch import Tensor

from effbench_methods.plain import Recipe
from effbench_methods.pruning.allocation import Allocator
from effbench_methods.pruning.gates import GatedNetwork
from effbench_methods.pruning.masked_training import MaskedTraining
from effbench_methods.pruning.masks import prunable_weights
from effbench_methods.pruning.rules import Schedule

_SCORE_MEMORY = 0.97  # For each step, so that a score is a mean over some 30 batches.
_SWAP_MARGIN = 1.05  # A closed channel never sees the effect of its own updates, so near ties would swap for ever.
_BLOCK_SHARE = 0.14  # Blocks go before channels: narrow layers save less time than work, above all in int8.
_BLOCK_EXPONENT = 0.25  # Keeps the order of the blocks, and evens out their scale.
_TINY = 1e-300


class ChannelPruning(MaskedTraining):
    """A gate's score is the mean of (dL/dgate)^2 (Molchanov et al., 2019).

    Feedback keeps a closed channel's score alive, so that it can return.
    """

    network: GatedNetwork
    survey_batches = 16

    def __init__(
        self, network: GatedNetwork, recipe: Recipe, schedule: Schedule, allocator: Allocator, remove_blocks: bool
    ) -> None:
        super().__init__(network, recipe, schedule)
        self._allocator, self._remove_blocks = allocator, remove_blocks

    def before_step(self, step: int, total_steps: int) -> None:
        self.advance(step)

    def before_update(self) -> None:
        self.observe()

    @torch.no_grad()
    def observe(self) -> None:
        network = self.network
        observed = network.scalers.gather(
            [self._gate_gradient(name) for name in network.scalers.layers], network.scores
        )
        blocks = network.parts(observed.square_())[1]
        for index, block in enumerate(network.blocks):
            blocks[index] = torch.cat([self._gate_gradient(name) for name in block.ends]).square().sum()
        network.scores.lerp_(observed, 1 - _SCORE_MEMORY)

    def refresh(self, sparsity: float) -> None:
        network, regrows = self.network, self.schedule.rule.regrows
        scores = torch.where(network.mask, _SWAP_MARGIN * network.scores, network.scores if regrows else -1.0).cpu()
        channels, blocks = network.parts(scores.double().clamp(min=0))
        # Raw scores fall with depth, and would strip the late layers. So a channel counts by its share of its group's
        # score, and more where many layers read it.
        shares = [
            ((2 * len(group.readers) - 1) * own / own.sum().clamp(min=_TINY)).numpy()
            for group, own in zip(network.groups, channels, strict=True)
        ]
        branches = (_BLOCK_SHARE * (blocks / blocks.mean().clamp(min=_TINY)) ** _BLOCK_EXPONENT).numpy()
        start = self._allocator.whole() if regrows else network.plan
        plan = self._allocator.greedy(start, 1 - sparsity, shares, branches if self._remove_blocks else None)
        network.follow(plan, scores)

    def pruning_error(self) -> float:
        kept, whole = (
            sum(float(weight.detach().square().sum()) for weight in prunable_weights(network).values())
            for network in (self.network.compact(), self.network.backbone)
        )
        return 1 - kept / whole

    def _gate_gradient(self, layer: str) -> Tensor:
        """Scaling a channel's parameters scales its output, so dL/dgate is the sum of p * dL/dp: no further pass."""
        parameters = self.network.backbone.get_submodule(layer).parameters(recurse=False)
        terms = [(p * (0 if p.grad is None else p.grad)).reshape(len(p), -1).sum(1) for p in parameters]
        return torch.stack(terms).sum(0)
