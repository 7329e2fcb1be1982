"""The contract that every technique meets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from torch import nn

from effbench_methods.training.loop import Trainer


@dataclass(frozen=True, slots=True)
class Variant:
    """A stand-alone network that takes normalised images. It can be exported, or handed to the next method."""

    network: nn.Module
    trained: bool = True


@runtime_checkable
class Method(Protocol):
    """A technique. Implement it as a frozen dataclass, whose fields become its options in suite files."""

    def build(self, source: Variant) -> nn.Module:
        """Prepare the network to train, leaving `source` unchanged. Raise MethodError if the method cannot apply."""

    def fit(self, network: nn.Module, trainer: Trainer) -> None:
        """Train the network in place, through `trainer.train`."""

    def choices(self, network: nn.Module) -> Sequence[str]:
        """Name the variants on offer. A method that has only one names it ""."""

    def extract(self, network: nn.Module, choice: str, trainer: Trainer) -> Variant:
        """Make one variant, in evaluation mode, leaving `network` unchanged."""
