"""Prunes single weights, anywhere or two of every four."""

from dataclasses import dataclass
from typing import cast

from torch import nn

from effbench_methods.interface import Variant
from effbench_methods.pruning.diagnostics import sparsity_facts
from effbench_methods.pruning.masks import MaskedNetwork
from effbench_methods.pruning.rules import Rule, Schedule
from effbench_methods.pruning.weight_training import WeightPruning
from effbench_methods.training.loop import Trainer


@dataclass(frozen=True, slots=True)
class SparseWeights:
    rule: Rule
    sparsity: float
    two_of_four: bool

    def build(self, source: Variant) -> nn.Module:
        network = MaskedNetwork(source.network, two_of_four=self.two_of_four, soft_threshold=self.rule.soft_threshold)
        network.require_room_for(self.sparsity)
        return network

    def fit(self, network: nn.Module, trainer: Trainer) -> None:
        masked = cast(MaskedNetwork, network)
        schedule = Schedule.of(self.rule, self.sparsity, trainer)
        objective = WeightPruning(masked, trainer.recipe, schedule)
        if schedule.ramp_steps == 0:
            objective.prune_at_once(trainer)
        trainer.train(objective)

    def extract(self, network: nn.Module, trainer: Trainer) -> Variant:
        masked = cast(MaskedNetwork, network)
        plain, masks = masked.extract()
        facts = sparsity_facts(masked.backbone, {name: int(mask.sum()) for name, mask in masks.items()})
        epochs = range(1, trainer.recipe.epochs + 1)
        facts["unsettled_pct"] = [100 * float((masked.settled_epoch > epoch).float().mean()) for epoch in epochs]
        note = "saves size only" + (", except on sparse tensor cores" if self.two_of_four else "")
        return Variant(plain, masks=masks, note=note, facts=facts)
