"""Adaptive Depth Networks with Skippable Sub-Paths (Kang and Lee, NeurIPS 2024)."""

from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, cast

from torch import nn

from effbench_methods.adaptive_depth.distillation import SelfDistillation
from effbench_methods.adaptive_depth.network import AdaptiveNetwork
from effbench_methods.adaptive_depth.residuals import residual_sizes
from effbench_methods.adaptive_depth.separate import SeparateNetworks, SeparateTraining
from effbench_methods.adaptive_depth.switchable import Switchable
from effbench_methods.errors import MethodError
from effbench_methods.interface import Variant
from effbench_methods.training.batches import NoImages
from effbench_methods.training.loop import Trainer
from effbench_methods.training.norms import reestimate_norms

_MOST_STAGES_IN_FULL = 5  # Beyond that, 2^S variants would take hours to export and measure.
_SMALL_IMAGES, _LARGE_IMAGES, _LARGE_SIDE_PX = 2048, 512, 128  # For each variant's statistics.


@dataclass(frozen=True, kw_only=True)
class AdaptiveDepth:
    """One training gives 2^S networks, named by a letter for each of the S stages: T skips, F keeps."""

    training: Literal["joint", "separate", "none"] = "joint"  # The paper's method, or one of its two baselines.
    variants: tuple[str, ...] = ()  # Those to make. By default, all that are worth making.
    mandatory_share: float = 0.5  # Of each stage's blocks, rounded up.
    label_weight: float = 0.5  # The paper's alpha; distillation gets the rest.
    temperature: float = 1.0
    feature_stages: tuple[int, ...] = ()  # Stages, counted from 1, whose pooled outputs are distilled as well.
    reestimate_norms: bool = True
    switchable_file: bool = True

    def __post_init__(self) -> None:
        if not (0 < self.mandatory_share < 1 and 0 < self.label_weight < 1 and self.temperature > 0):
            raise MethodError("mandatory_share and label_weight must lie between 0 and 1, and temperature above 0.")

    @property
    def needs_images(self) -> bool:
        return self.training != "none" or self.reestimate_norms

    def build(self, source: Variant) -> nn.Module:
        network = AdaptiveNetwork(source.network, self.mandatory_share)
        if not set(self.feature_stages) <= set(range(1, len(network.stages) + 1)):
            raise MethodError(f"feature_stages must be from 1 to {len(network.stages)}, not {self.feature_stages}.")
        if self.training == "none" and not source.trained:
            raise MethodError('training = "none" needs a trained network. Give --weights, or add after = "dense".')
        for skips in self.variants:
            network.check(skips)
        return SeparateNetworks(network, self.choices(network)) if self.training == "separate" else network

    def fit(self, network: nn.Module, trainer: Trainer) -> None:
        if isinstance(network, SeparateNetworks):
            trainer.train(SeparateTraining(network, trainer.recipe))
        elif self.training == "joint":
            adaptive = cast(AdaptiveNetwork, network)
            adaptive.statistics.clear()
            trainer.train(
                SelfDistillation(adaptive, trainer.recipe, self.label_weight, self.temperature, self.feature_stages)
            )

    def choices(self, network: nn.Module) -> list[str]:
        if isinstance(network, SeparateNetworks):
            return list(network)
        if self.variants:
            return list(dict.fromkeys(self.variants))
        count = len(cast(AdaptiveNetwork, network).stages)
        from_the_input = ["T" * skipped + "F" * (count - skipped) for skipped in range(count + 1)]
        if self._kind(network) != "adaptive":
            return from_the_input[1:]  # At full depth, either baseline is the reference.
        if count > _MOST_STAGES_IN_FULL:
            return sorted({*from_the_input, *(skips[::-1] for skips in from_the_input)})
        return _every_variant(count)

    def extract(self, network: nn.Module, choice: str, trainer: Trainer) -> Variant:
        facts: dict[str, Any] = {"kind": self._kind(network), "skips": choice}
        if isinstance(network, SeparateNetworks):
            plain = deepcopy(network[choice]).eval()
            if self.reestimate_norms:
                reestimate_norms(plain, trainer)
            return Variant(plain, facts={"adaptive_depth": facts})
        adaptive = cast(AdaptiveNetwork, network)
        if "F" not in choice and not isinstance(trainer.batches, NoImages):  # One file carries them for all.
            facts["residuals"] = residual_sizes(self._plain(adaptive, "F" * len(choice), trainer), adaptive, trainer)
        return Variant(self._plain(adaptive, choice, trainer), facts={"adaptive_depth": facts})

    def switchable(self, network: nn.Module, trainer: Trainer) -> Switchable | None:
        """Every variant in one network, which takes `skip` beside the images."""
        if not (self.switchable_file and isinstance(network, AdaptiveNetwork)):
            return None
        if sorted(self.choices(network)) != _every_variant(len(network.stages)):
            return None
        return Switchable(network.skippable, lambda skips: self._plain(network, skips, trainer))

    def _kind(self, network: nn.Module) -> str:
        if self.training == "none":
            return "adaptive" if network.came_adaptive else "dropped"
        return "adaptive" if self.training == "joint" else "separate"

    def _plain(self, network: AdaptiveNetwork, skips: str, trainer: Trainer) -> nn.Module:
        plain = network.extract(skips)
        if not self.reestimate_norms:
            return plain
        if skips in network.statistics:
            plain.load_state_dict(network.statistics[skips], strict=False)
        elif norms := [module for module in plain.modules() if isinstance(module, nn.BatchNorm2d)]:
            # Training gathers statistics for the two ends only, and they fit the mixed variants badly.
            is_large = min(trainer.batches.spec.height, trainer.batches.spec.width) >= _LARGE_SIDE_PX
            reestimate_norms(plain, trainer, _LARGE_IMAGES if is_large else _SMALL_IMAGES)
            owned = {id(values) for norm in norms for values in norm.buffers()}
            network.statistics[skips] = {name: v.clone() for name, v in plain.named_buffers() if id(v) in owned}
        return plain


def _every_variant(stage_count: int) -> list[str]:
    return ["".join(skips) for skips in product("FT", repeat=stage_count)]
