"""The contract that every technique meets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from torch import Tensor, nn

from effbench_methods.training.loop import Trainer


@dataclass(frozen=True, slots=True)
class Variant:
    """A stand-alone network that takes normalised images. It can be exported, or handed to the next method."""

    network: nn.Module
    trained: bool = True
    masks: Mapping[str, Tensor] = field(default_factory=dict)  # By parameter name: False where a weight is pruned.
    resolution: tuple[int, int] | None = None  # Height and width, where they are not those of the training images.
    note: str = ""  # What readers of the report must know, such as that it saves size only.
    facts: Mapping[str, Any] = field(default_factory=dict)  # JSON values for the technique's own plots.


@runtime_checkable
class Method(Protocol):
    """A technique. Implement it as a frozen dataclass, whose fields become its options in suite files.

    It may also have `needs_images = False`, if it works without training images; and a `precision` such as "w4a4", if
    its variants hold their own integers and are to be exported as they are.
    """

    def build(self, source: Variant) -> nn.Module:
        """Prepare the network to train, leaving `source` unchanged. Raise MethodError if the method cannot apply."""

    def fit(self, network: nn.Module, trainer: Trainer) -> None:
        """Train the network in place, through `trainer.train`."""

    def choices(self, network: nn.Module) -> Sequence[str]:
        """Name the variants on offer. A method that has only one names it ""."""

    def extract(self, network: nn.Module, choice: str, trainer: Trainer) -> Variant:
        """Make one variant, in evaluation mode, leaving `network` unchanged."""
