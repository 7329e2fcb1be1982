"""Prunes whole channels and residual blocks, and removes them from the network."""

import math
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from effbench_methods.errors import MethodError
from effbench_methods.interface import Variant
from effbench_methods.pruning.allocation import Allocator, layer_macs
from effbench_methods.pruning.channel_training import ChannelPruning
from effbench_methods.pruning.diagnostics import sparsity_facts
from effbench_methods.pruning.gates import GatedNetwork
from effbench_methods.pruning.masks import prunable_weights
from effbench_methods.pruning.rules import Rule, Schedule
from effbench_methods.training.loop import Trainer, seeded
from effbench_methods.training.objective import Objective

_PROBE_SIDE_PX = 32  # Each layer's share of the work hardly depends on the size of the image.


@dataclass(frozen=True, slots=True)
class FewerChannels:
    """`sparsity` is the share of the multiply-adds to remove."""

    rule: Rule
    sparsity: float
    multiple: int
    remove_blocks: bool

    def build(self, source: Variant) -> nn.Module:
        network = GatedNetwork(source.network, self.rule.pruned_gradient)
        stem = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
        if stem is None:
            raise MethodError('It has no convolutions, and so no channels to remove. Use granularity = "weights".')
        with suppress(RuntimeError):  # A network that takes one size of image only cannot be checked this early.
            allocator = self._allocator(network, torch.zeros(1, stem.in_channels, _PROBE_SIDE_PX, _PROBE_SIDE_PX))
            if self.sparsity > (most := 1 - allocator.least_cost(self.remove_blocks)) + 1e-9:
                raise MethodError(
                    f"A sparsity of {self.sparsity} would empty a layer: with a channel_multiple of {self.multiple}, "
                    f"at most {math.floor(1000 * most) / 1000} of this model can go. Lower one of the two."
                )
        return network

    def fit(self, network: nn.Module, trainer: Trainer) -> None:
        gated = cast(GatedNetwork, network)
        gated.finished = self._shrink(gated, self._allocator(gated, trainer.batches.pixels(1)), trainer)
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
            objective.prune_at_once(trainer)
        if schedule.moving_epochs:
            trainer.train(objective, until_epoch=schedule.moving_epochs)
            if schedule.moving_epochs * schedule.epoch_steps == schedule.ramp_steps:
                objective.refresh(self.sparsity)
        return network.compact()

    def _allocator(self, network: GatedNetwork, images: Tensor) -> Allocator:
        return Allocator(network.coupling, self._costs(network.backbone, images), self.multiple)

    def _costs(self, backbone: nn.Module, images: Tensor) -> dict[str, int]:
        return layer_macs(backbone, images)


@dataclass(frozen=True, slots=True)
class Narrower(FewerChannels):
    """The dense rival of equal multiply-adds: every layer keeps the same share of its channels from the start."""

    def _shrink(self, network: GatedNetwork, allocator: Allocator, trainer: Trainer) -> nn.Module:
        magnitudes = torch.zeros_like(network.scores)
        for group, scores in zip(network.coupling.groups, network.parts(magnitudes)[0], strict=True):
            for name in () if group.fixed else group.readers:
                weight = network.backbone.get_parameter(f"{name}.weight").detach()
                scores += weight.transpose(0, 1).reshape(group.width, -1).square().sum(1)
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

    def _costs(self, backbone: nn.Module, images: Tensor) -> dict[str, int]:
        return {name.removesuffix(".weight"): weight.numel() for name, weight in prunable_weights(backbone).items()}
