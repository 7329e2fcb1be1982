"""Dynamic Model Pruning with Feedback (Lin et al., ICLR 2020), and the baselines that it is compared with."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import nn

from effbench_methods.errors import MethodError
from effbench_methods.interface import Variant
from effbench_methods.pruning.channels import FewerChannels, Narrower, NarrowerByWeights
from effbench_methods.pruning.rules import Rule
from effbench_methods.pruning.weights import SparseWeights
from effbench_methods.training.loop import Trainer
from effbench_methods.training.norms import reestimate_norms

_RULES = {
    "feedback": Rule(regrows=True, pruned_gradient=0.5, soft_threshold=True, refresh_steps=1),
    "dpf": Rule(regrows=True, pruned_gradient=1.0, ramp_by_epoch=True),
    "incremental": Rule(),
    "one-shot": Rule(gradual=False, ramp_share=0.5, trained_ramp_share=0.0),
    "snip": Rule(gradual=False, ramp_share=0.0, by_sensitivity=True),
    "narrow": Rule(),
}
# What gradual rules do otherwise at a coarser granularity, where no one threshold parts the kept from the pruned.
_COARSER: dict[str, dict[str, Any]] = {
    "weights": {},
    "2:4": {"soft_threshold": False, "refresh_steps": 16},
    "channels": {
        "soft_threshold": False,
        "refresh_steps": 16,
        "ramp_share": 0.2,
        "trained_ramp_share": 0.1,
        "freeze_share": 0.15,
    },
}
_CHANNEL_FEEDBACK = 0.25  # With twice as much, channels swap back and forth until the mask freezes.
_FEEDBACK_OPTIONS = ("pruned_gradient", "soft_threshold", "freeze_share")
_RULE_OPTIONS = {
    "feedback": ("refresh_steps", "ramp_share", *_FEEDBACK_OPTIONS),
    "dpf": ("refresh_steps", "ramp_share", *_FEEDBACK_OPTIONS),
    "incremental": ("refresh_steps", "ramp_share"),
    "one-shot": ("ramp_share",),
}


@dataclass(frozen=True, kw_only=True)
class Pruning:
    """One training gives one pruned network. An option left at None takes the value that suits the rule."""

    rule: Literal["feedback", "dpf", "incremental", "one-shot", "snip", "narrow"] = "feedback"
    granularity: Literal["weights", "2:4", "channels"] = "weights"
    sparsity: float | None = None  # The share of the weights to remove; for channels, of the multiply-adds.
    channel_multiple: int = 16
    remove_blocks: bool = True  # For channels: a residual block may lose all of them.
    refresh_steps: int | None = None
    ramp_share: float | None = None
    freeze_share: float | None = None
    pruned_gradient: float | None = None
    soft_threshold: bool | None = None
    reestimate_norms: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self._sparsity < 1:
            raise MethodError(f"sparsity is a share from 0 to below 1, such as 0.9, not {self.sparsity}.")
        if self.granularity == "2:4" and self._sparsity != 0.5:
            raise MethodError(f"2:4 removes half of the weights, not {self.sparsity}. Leave sparsity out.")
        if self.soft_threshold and self.granularity != "weights":
            raise MethodError('soft_threshold needs granularity = "weights".')
        for name, value in self._overrides.items():
            if name not in _RULE_OPTIONS.get(self.rule, ()):
                raise MethodError(f"The rule {self.rule} has no {name}. Leave it out, or choose another rule.")
            if name != "refresh_steps" and not 0 <= value <= 1:
                raise MethodError(f"{name} is a share from 0 to 1, not {value}.")
        if self.channel_multiple < 1 or self._overrides.get("refresh_steps", 1) < 1:
            raise MethodError("channel_multiple and refresh_steps must be 1 or more.")

    def build(self, source: Variant) -> nn.Module:
        return self._pruner.build(source)

    def fit(self, network: nn.Module, trainer: Trainer) -> None:
        self._pruner.fit(network, trainer)

    def choices(self, network: nn.Module) -> list[str]:
        return [""]

    def extract(self, network: nn.Module, choice: str, trainer: Trainer) -> Variant:
        variant = self._pruner.extract(network, trainer)
        if self.reestimate_norms:
            # The running statistics were gathered under earlier masks.
            reestimate_norms(variant.network, trainer)
        settings = {"rule": self.rule, "granularity": self.granularity, "sparsity": self._sparsity}
        return replace(variant, facts={"pruning": {**settings, **variant.facts}})

    @property
    def _sparsity(self) -> float:
        if self.sparsity is None:
            return 0.9 if self.granularity == "weights" else 0.5
        return self.sparsity

    @property
    def _overrides(self) -> dict[str, Any]:
        return {name: value for name in _RULE_OPTIONS["feedback"] if (value := getattr(self, name)) is not None}

    @property
    def _pruner(self) -> SparseWeights | FewerChannels:
        rule = _RULES[self.rule]
        if rule.gradual:
            rule = replace(rule, **_COARSER[self.granularity])
        if (self.rule, self.granularity) == ("feedback", "channels"):
            rule = replace(rule, pruned_gradient=_CHANNEL_FEEDBACK)
        rule = replace(rule, **self._overrides)
        if self.ramp_share is not None:
            rule = replace(rule, trained_ramp_share=None)
        if self.granularity == "channels":
            if self.rule == "narrow":
                return Narrower(rule, self._sparsity, self.channel_multiple, remove_blocks=False)
            return FewerChannels(rule, self._sparsity, self.channel_multiple, self.remove_blocks)
        if self.rule == "narrow":
            return NarrowerByWeights(rule, self._sparsity, multiple=1, remove_blocks=False)
        return SparseWeights(rule, self._sparsity, two_of_four=self.granularity == "2:4")
