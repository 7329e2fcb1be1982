"""Adaptive Depth Networks with Skippable Sub-Paths (Kang and Lee, NeurIPS 2024)."""

from dataclasses import dataclass
from itertools import product
from typing import cast

from torch import nn

from effbench_methods.adaptive_depth.distillation import SelfDistillation
from effbench_methods.adaptive_depth.network import AdaptiveNetwork
from effbench_methods.errors import MethodError
from effbench_methods.interface import Variant
from effbench_methods.training.loop import Trainer
from effbench_methods.training.norms import reestimate_norms


@dataclass(frozen=True, kw_only=True)
class AdaptiveDepth:
    """One training gives 2^S networks, named by a letter for each of the S stages: T skips, F keeps."""

    mandatory_share: float = 0.5  # Of each stage's blocks, rounded up.
    label_weight: float = 0.5  # The paper's alpha; distillation gets the rest.
    temperature: float = 1.0
    feature_stages: tuple[int, ...] = ()  # Stages, counted from 1, whose pooled outputs are distilled as well.
    reestimate_norms: bool = True

    def __post_init__(self) -> None:
        if not (0 < self.mandatory_share < 1 and 0 < self.label_weight < 1 and self.temperature > 0):
            raise MethodError("mandatory_share and label_weight must lie between 0 and 1, and temperature above 0.")

    def build(self, source: Variant) -> AdaptiveNetwork:
        network = AdaptiveNetwork(source.network, self.mandatory_share)
        if not set(self.feature_stages) <= set(range(1, len(network.stages) + 1)):
            raise MethodError(f"feature_stages must be from 1 to {len(network.stages)}, not {self.feature_stages}.")
        return network

    def fit(self, network: nn.Module, trainer: Trainer) -> None:
        adaptive = cast(AdaptiveNetwork, network)
        trainer.train(
            SelfDistillation(adaptive, trainer.recipe, self.label_weight, self.temperature, self.feature_stages)
        )

    def choices(self, network: nn.Module) -> list[str]:
        return ["".join(skips) for skips in product("FT", repeat=len(cast(AdaptiveNetwork, network).stages))]

    def extract(self, network: nn.Module, choice: str, trainer: Trainer) -> Variant:
        plain = cast(AdaptiveNetwork, network).extract(choice)
        if self.reestimate_norms:
            # Training gathers statistics for the two ends only, and they fit the mixed variants badly.
            reestimate_norms(plain, trainer)
        return Variant(plain)
