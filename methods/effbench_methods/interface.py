"""The contract that every technique meets."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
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
    its variants hold their own integers and are to be exported as they are. With `is_technique = False`, reports count
    its variants under the method that it builds on.

    A method whose variants share their weights may have `switchable(network, trainer)`. That gives None, or one module
    that takes `skip`, `flag_count` booleans, beside its images. Its file is delivered and timed, but is on no front.
    """

    def build(self, source: Variant) -> nn.Module:
        """Prepare the network to train, leaving `source` unchanged. Raise MethodError if the method cannot apply."""

    def fit(self, network: nn.Module, trainer: Trainer) -> None:
        """Train the network in place, through `trainer.train`."""

    def choices(self, network: nn.Module) -> Sequence[str]:
        """Name the variants on offer. A method that has only one names it ""."""

    def extract(self, network: nn.Module, choice: str, trainer: Trainer) -> Variant:
        """Make one variant, in evaluation mode, leaving `network` unchanged."""


@dataclass(frozen=True, slots=True)
class Piece:
    """A block that can be timed alone."""

    family: str  # Pieces of one family are the same layers, on inputs of different sizes.
    module: Callable[[], nn.Module]
    input_shape: tuple[int, ...]  # For one image.
    takes_images: bool = False  # It comes first, so that an exported file would normalise its input.
    any_size: bool = False  # Its graph does not depend on its input's height and width, so a tiny one can trace it.


@dataclass(frozen=True, slots=True, kw_only=True)
class Catalogue:
    """Networks that are made of pieces, described so that a cost table can be made for them."""

    space: str
    images: tuple[int, int, int, int]  # Channels, height, width and classes.
    pieces: Mapping[str, Piece]  # By key.
    examples: Mapping[str, Sequence[str]]  # The keys of whole networks, which calibrate the table and check it.
    wholes: Mapping[str, Piece] = field(default_factory=dict)  # The examples that are not chains of their pieces.


@dataclass(frozen=True, slots=True)
class Cost:
    """A network costs `offset` plus the sum over its pieces."""

    pieces: Mapping[str, float]
    offset: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """What pieces cost on one device under one condition."""

    name: str
    latency_ms: Cost
    energy_mj: Cost | None


class Guide(Protocol):
    """What a run offers to a method that must search."""

    trainer: Trainer
    facts: dict[str, Any]  # To be filled with JSON values for the technique's own plots.

    def targets(self, catalogue: Catalogue) -> Sequence[Target]:
        """The cost function: a table for each device and condition of the run, measured once."""

    def validation(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """N x H x W x C images and their labels. No choice may look at any others."""

    def working(self, title: str) -> AbstractContextManager[Callable[[int, int], None]]:
        """Long computations go in this block, and call its function with the steps done and their total."""

    def keep(self, name: str, content: bytes) -> None:
        """Leave a file for the user in the run's folder."""


class SearchingMethod(Method, Protocol):
    """A method with too many variants to list.

    It has a `search.py` in its folder, by which a run knows, without importing it, that its choices depend on the
    devices. Options under `search` must not affect its training.

    For plans and time budgets it may have `search_passes(training_images, validation_images)`: the search's cost, as
    the number of images that its whole network could classify meanwhile.
    """

    def choices(self, network: nn.Module, guide: Guide | None = None) -> Sequence[str]:
        """The variants worth measuring. Without a guide, a few that need no search."""
