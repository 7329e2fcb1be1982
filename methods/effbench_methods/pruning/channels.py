"""Prunes whole channels and residual blocks, and removes them from the network."""

import math
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import cast

from torch import nn

from effbench_methods.backbones.examples import example_image
from effbench_methods.errors import MethodError
from effbench_methods.interface import Variant
from effbench_methods.pruning import tracing
from effbench_methods.pruning.allocation import Allocator, layer_macs
from effbench_methods.pruning.channel_training import ChannelPruning
from effbench_methods.pruning.diagnostics import sparsity_facts
from effbench_methods.pruning.gates import GatedNetwork
from effbench_methods.pruning.masks import prunable_weights
from effbench_methods.pruning.rules import Rule, Schedule
from effbench_methods.training.loop import Trainer, seeded
from effbench_methods.training.objective import Objective


@dataclass(frozen=True, slots=True)
class FewerChannels:
    """`sparsity` is the share of the multiply-adds to remove."""

    rule: Rule
    sparsity: float
    multiple: int
    remove_blocks: bool

    def build(self, source: Variant) -> nn.Module:
        network = tracing.gated(source.network, self.rule.pruned_gradient)
        most = 1 - self._allocator(network).least_cost(self.remove_blocks)
        if not network.groups and self.sparsity > most + 1e-9:
            raise MethodError(
                "None of its layers can lose channels: all meet a grouped convolution, a layer or group norm, or an "
                'operator that counts on their number. Use granularity = "weights".'
            )
        if self.sparsity > most + 1e-9:
            raise MethodError(
                f"A sparsity of {self.sparsity} would empty a layer: with a channel_multiple of {self.multiple}, "
                f"at most {math.floor(1000 * most) / 1000} of this model can go. Lower one of the two."
            )
        return network

    def fit(self, network: nn.Module, trainer: Trainer) -> None:
        gated = cast(GatedNetwork, network)
        gated.finished = self._shrink(gated, self._allocator(gated), trainer)
        trainer.train(Objective(gated.finished, trainer.recipe))

    def extract(self, network: nn.Module, trainer: Trainer) -> Variant:
        gated = cast(GatedNetwork, network)
        plain = deepcopy(gated.finished).eval()
        sizes = {name: parameter.numel() for name, parameter in plain.named_parameters()}
        kept = {name: sizes.get(name, 0) for name in prunable_weights(gated.backbone)}
        return Variant(plain, facts=sparsity_facts(gated.backbone, kept))

    def _shrink(self, network: GatedNetwork, allocator: Allocator, trainer: Trainer) -> nn.Module:
        """Train with gates only while the mask moves, since the compact network's steps cost less."""
        schedule = Schedule.of(self.rule, self.sparsity, trainer)
        objective = ChannelPruning(network, trainer.recipe, schedule, allocator, self.remove_blocks)
        if schedule.ramp_steps == 0:
            trainer.once("mask", network, partial(objective.prune_at_once, trainer))
        if schedule.moving_epochs:
            trainer.train(objective, until_epoch=schedule.moving_epochs)
            if schedule.moving_epochs * schedule.epoch_steps == schedule.ramp_steps:
                objective.refresh(self.sparsity)
        return network.compact()

    def _allocator(self, network: GatedNetwork) -> Allocator:
        return Allocator(network.groups, network.blocks, self._costs(network.backbone), self.multiple)

    def _costs(self, backbone: nn.Module) -> dict[str, int]:
        return layer_macs(backbone, example_image(backbone))


@dataclass(frozen=True, slots=True)
class Narrower(FewerChannels):
    """The dense rival of equal multiply-adds: every layer keeps the same share of its channels from the start."""

    def _shrink(self, network: GatedNetwork, allocator: Allocator, trainer: Trainer) -> nn.Module:
        weights = (network.backbone.get_parameter(f"{name}.weight").detach() for name in network.readers.layers)
        columns = [weight.transpose(0, 1).flatten(1).square().sum(1) for weight in weights]
        magnitudes = network.readers.gather(columns, network.scores)
        network.follow(allocator.uniform(1 - self.sparsity), magnitudes)
        narrow = network.compact()
        if not trainer.fine_tuning:
            with seeded(trainer.recipe.seed):
                for layer in narrow.modules():
                    if isinstance(layer, nn.Conv2d | nn.Linear):
                        layer.reset_parameters()  # The right scale depends on the new width.
        return narrow


@dataclass(frozen=True, slots=True)
class NarrowerByWeights(Narrower):
    """The dense rival with as many weights as a sparse network keeps."""

    def _costs(self, backbone: nn.Module) -> dict[str, int]:
        return {name.removesuffix(".weight"): weight.numel() for name, weight in prunable_weights(backbone).items()}
