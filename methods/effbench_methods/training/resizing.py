"""Training a network whose input is smaller or larger than the run's images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from effbench_methods.training.batches import Batches, Epochs


def resized(images: Tensor, size: tuple[int, int]) -> Tensor:
    if images.shape[2:] == size:
        return images
    scaled: Tensor = functional.interpolate(images, size, mode="bilinear", antialias=True)
    return scaled


class ResizedBatches(Batches):
    def __init__(self, batches: Batches, size: tuple[int, int]) -> None:
        self._batches, self._size = batches, size
        self.spec = replace(batches.spec, height=size[0], width=size[1])

    def __len__(self) -> int:
        return len(self._batches)

    def epoch(self, index: int) -> Iterator[tuple[Tensor, Tensor]]:
        return ((self._resized(images), labels) for images, labels in self._batches.epoch(index))

    def for_teaching(self) -> Epochs:
        return _WithOriginals(self._batches, self._resized)

    def labelled(self, count: int) -> Iterator[tuple[Tensor, Tensor]]:
        return ((self._resized(images), labels) for images, labels in self._batches.labelled(count))

    def sample(self, count: int) -> Iterator[Tensor]:
        return map(self._resized, self._batches.sample(count))

    def as_trained(self, count: int) -> Iterator[Tensor]:
        return map(self._resized, self._batches.as_trained(count))

    def pixels(self, count: int) -> Tensor:
        return resized(self._batches.pixels(count), self._size)

    def _resized(self, images: Tensor) -> Tensor:
        return resized(images, self._size).contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True, slots=True)
class _WithOriginals:
    """A teacher gets the images at its own size. Shrunk and enlarged again, they can cost it over ten points."""

    batches: Batches
    resize: Callable[[Tensor], Tensor]

    def __len__(self) -> int:
        return len(self.batches)

    def epoch(self, index: int) -> Iterator[tuple[Tensor, ...]]:
        return ((self.resize(images), labels, images) for images, labels in self.batches.epoch(index))
