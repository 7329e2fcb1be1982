"""Training images, kept as bytes on the training device and augmented a batch at a time."""

from collections.abc import Iterator
from typing import Any, NoReturn, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from effbench_methods.errors import MethodError
from effbench_methods.plain import ImageSpec, Recipe


class Epochs(Protocol):
    """What the training loop draws from."""

    def __len__(self) -> int: ...

    def epoch(self, index: int) -> Iterator[tuple[Tensor, Tensor]]: ...


class Batches:
    def __init__(
        self,
        images: NDArray[np.uint8],
        labels: NDArray[np.int64],
        spec: ImageSpec,
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        """`images` is N x H x W x C."""
        # Data sets are often sorted by class, and `sample` and `max_images` take the first images.
        order = np.random.default_rng(recipe.seed).permutation(len(labels))[: recipe.max_images]
        self._images = torch.from_numpy(images[order]).to(device)
        self._labels = torch.from_numpy(labels[order]).to(device)
        self.spec = spec
        self._seed = recipe.seed
        self._batch_size = min(recipe.batch_size, len(order))
        self._shift_px = min(spec.height, spec.width) // 16 if recipe.shift_px is None else recipe.shift_px
        self._flip = spec.channels == 3 if recipe.flip is None else recipe.flip
        self._alternate = recipe.alternate_flips
        self._mean = 255 * torch.tensor(spec.mean, device=device).view(-1, 1, 1)
        self._std = 255 * torch.tensor(spec.std, device=device).view(-1, 1, 1)

    def __len__(self) -> int:
        """Steps in an epoch. The short last batch is dropped, so that every step has one shape."""
        return len(self._labels) // self._batch_size

    def epoch(self, index: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Shuffled, augmented and normalised batches, which depend only on the seed and `index`."""
        count, device = len(self._labels), self._labels.device
        rng = np.random.default_rng([self._seed, index])
        order = torch.from_numpy(rng.permutation(count)).to(device)
        offsets = torch.from_numpy(rng.integers(2 * self._shift_px + 1, size=(count, 2))).to(device)
        # Showing each image both ways in turn teaches more than random flips (Jordan, 2024).
        turns = np.arange(count) + index if self._alternate else rng.integers(2, size=count)
        mirrored = torch.from_numpy(turns % 2 == 1).to(device).view(-1, 1, 1, 1)
        for rows in order.split(self._batch_size)[: len(self)]:
            images = self._shifted(self._images[rows], offsets[rows])
            if self._flip:
                images = torch.where(mirrored[rows], images.flip(2), images)
            yield self._normalised(images), self._labels[rows]

    def sample(self, count: int) -> Iterator[Tensor]:
        """Normalised batches of about `count` images in all, not augmented, and the same every time."""
        for images in self._images.split(self._batch_size)[: min(len(self), max(1, count // self._batch_size))]:
            yield self._normalised(images)

    def pixels(self, count: int) -> Tensor:
        """Images as an exported file takes them: N x C x H x W, from 0 to 1, on the CPU."""
        return (self._images[:count].cpu().permute(0, 3, 1, 2) / 255).contiguous()

    def _shifted(self, images: Tensor, offsets: Tensor) -> Tensor:
        count, height, width, _ = images.shape
        padded = functional.pad(images, (0, 0) + (self._shift_px,) * 4)
        windows = padded.unfold(1, height, 1).unfold(2, width, 1).permute(0, 1, 2, 4, 5, 3)
        return windows[torch.arange(count, device=images.device), offsets[:, 0], offsets[:, 1]]

    def _normalised(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.channels_last)
        return pixels.sub_(self._mean).div_(self._std)


class NoImages(Batches):
    """Stands where there are no training images, and refuses every use."""

    def __init__(self, spec: ImageSpec) -> None:
        self.spec = spec

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise MethodError("This method needs training images. Give --data that has a train split.")

    __len__ = epoch = sample = pixels = _refuse
