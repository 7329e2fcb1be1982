"""Training images, kept as bytes on the training device or read from disk, and augmented a batch at a time."""

import math
import mmap
from collections.abc import Iterator
from typing import Any, NoReturn, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from effbench_methods.errors import MethodError
from effbench_methods.plain import ImageSpec, Recipe

_RESIDENT_BYTES = 256_000_000  # Images of up to this size in all stay on the training device.
_PHOTO_SIDE = 96  # From here up, a zoom takes the place of the shift.
_LEAST_AREA_SHARE = 0.6
_WIDEST_STRETCH = 4 / 3


class Epochs(Protocol):
    """What the training loop draws from."""

    def __len__(self) -> int: ...

    def epoch(self, index: int) -> Iterator[tuple[Tensor, ...]]:
        """Images and labels, and then a teacher's images if those are others."""


class Batches:
    share = slice(None)  # The rows of each batch that `epoch` yields, where several processes train together.

    def __init__(
        self,
        images: NDArray[np.uint8],
        labels: NDArray[np.int64],
        spec: ImageSpec,
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        """`images` is N x H x W x C. It may be mapped from a file that is larger than memory."""
        # Data sets are often sorted by class, and `sample` and `max_images` take the first images.
        self._rows = np.random.default_rng(recipe.seed).permutation(len(labels))[: recipe.max_images]
        self._labels = torch.from_numpy(labels[self._rows]).to(device)
        self._zoom = recipe.shift_px is None and min(spec.height, spec.width) >= _PHOTO_SIDE
        self._stored = images
        self._resident: Tensor | None = None
        if not self._zoom and len(self._rows) * images[0].nbytes <= _RESIDENT_BYTES:
            self._resident = self._read(np.arange(len(self._rows)))
        self.spec = spec
        self._seed, self._epoch_share = recipe.seed, recipe.epoch_share
        self._batch_size = min(recipe.batch_size, len(self._rows))
        self._shift_px = min(spec.height, spec.width) // 16 if recipe.shift_px is None else recipe.shift_px
        self._flip = spec.channels == 3 if recipe.flip is None else recipe.flip
        self._alternate = recipe.alternate_flips
        # Repeated along a row of pixels, since arithmetic on runs of three values is five times slower.
        self._mean, self._std = (
            255 * torch.tensor(values, device=device).expand(images.shape[2:]).contiguous()
            for values in (spec.mean, spec.std)
        )

    def __len__(self) -> int:
        """Steps in an epoch. The short last batch is dropped, so that every step has one shape."""
        return max(1, round(self._epoch_share * (len(self._labels) // self._batch_size)))

    def epoch(self, index: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Shuffled, augmented and normalised batches, which depend only on the seed and `index`."""
        return self._augmented(index, len(self))

    def _augmented(self, index: int, steps: int) -> Iterator[tuple[Tensor, Tensor]]:
        count, device = len(self._labels), self._labels.device
        rng = np.random.default_rng([self._seed, index])
        order = rng.permutation(count)
        offsets = torch.from_numpy(rng.integers(2 * self._shift_px + 1, size=(count, 2))).to(device)
        # Showing each image both ways in turn teaches more than random flips (Jordan, 2024).
        turns = np.arange(count) + index if self._alternate else rng.integers(2, size=count)
        flips = (turns % 2 == 1) & self._flip
        mirrored = torch.from_numpy(flips).to(device).view(-1, 1, 1, 1)
        placed_order = torch.from_numpy(order).to(device)
        for start in range(0, min(steps, count // self._batch_size) * self._batch_size, self._batch_size):
            step = slice(start, start + self._batch_size)
            rows, placed_rows = order[step][self.share], placed_order[step][self.share]
            if self._zoom:
                images = self._zoomed(rows, flips[rows], rng)
            else:
                images = self._read(rows) if self._resident is None else self._resident[placed_rows]
                images = self._shifted(images, offsets[placed_rows])
                if self._flip:
                    images = torch.where(mirrored[placed_rows], images.flip(2), images)
            yield self._normalised(images), self._labels[placed_rows]

    def for_teaching(self) -> Epochs:
        """The epochs of a training that has a teacher."""
        return self

    def labelled(self, count: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Up to `count` normalised images with their labels, not augmented. None is dropped to even out the batches."""
        rows = np.arange(min(count, len(self._rows)))
        for part in np.array_split(rows, math.ceil(len(rows) / self._batch_size)):
            yield self._normalised(self._read(part)), self._labels[part]

    def sample(self, count: int) -> Iterator[Tensor]:
        """Normalised batches of about `count` images in all, not augmented, and the same every time."""
        steps = max(1, min(count, len(self._rows)) // self._batch_size)
        return (images for images, _ in self.labelled(steps * self._batch_size))

    def as_trained(self, count: int) -> Iterator[Tensor]:
        """The same, but augmented."""
        return (images for images, _ in self._augmented(0, max(1, count // self._batch_size)))

    def pixels(self, count: int) -> Tensor:
        """Images as an exported file takes them: N x C x H x W, from 0 to 1, on the CPU."""
        return (self._read(np.arange(min(count, len(self._rows)))).cpu().permute(0, 3, 1, 2) / 255).contiguous()

    def _read(self, rows: NDArray[np.int64]) -> Tensor:
        images = torch.from_numpy(np.asarray(self._stored)[self._rows[rows]])
        _unmap(self._stored)
        return images.to(self._labels.device)

    def _zoomed(self, rows: NDArray[np.int64], flips: NDArray[np.bool_], rng: np.random.Generator) -> Tensor:
        """A random part of each photo, enlarged. The parts of a batch share a size, so one call resizes them all."""
        size = np.array(self._stored.shape[1:3])
        area, aspect = rng.uniform(_LEAST_AREA_SHARE, 1), _WIDEST_STRETCH ** rng.uniform(-1, 1)
        height, width = (size * np.sqrt(area * np.array([1 / aspect, aspect])).clip(max=1)).round().astype(int)
        corners = rng.integers(size - (height, width) + 1, size=(self._batch_size, 2))[self.share]
        stored = np.asarray(self._stored)
        parts = np.empty((len(rows), height, width, stored.shape[3]), np.uint8)
        for part, row, (y, x), flip in zip(parts, self._rows[rows], corners, flips, strict=True):
            window = stored[row, y : y + height, x : x + width]
            if flip:
                for channel in range(window.shape[2]):  # Mirroring whole pixels takes three times as long.
                    part[..., channel] = window[:, ::-1, channel]
            else:
                part[:] = window
        _unmap(self._stored)
        images = torch.from_numpy(parts).to(self._labels.device).permute(0, 3, 1, 2)
        images = images if images.is_cpu else images.float()  # Only a processor resizes bytes, and does so faster.
        return functional.interpolate(images, size.tolist(), mode="bilinear").permute(0, 2, 3, 1)

    def _shifted(self, images: Tensor, offsets: Tensor) -> Tensor:
        count, height, width, _ = images.shape
        padded = functional.pad(images, (0, 0) + (self._shift_px,) * 4)
        windows = padded.unfold(1, height, 1).unfold(2, width, 1).permute(0, 1, 2, 4, 5, 3)
        return windows[torch.arange(count, device=images.device), offsets[:, 0], offsets[:, 1]]

    def _normalised(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.channels_last)
        pixels.permute(0, 2, 3, 1).sub_(self._mean).div_(self._std)
        return pixels


def _unmap(images: NDArray[np.uint8]) -> None:
    """Give back the pages of a mapped file, which would otherwise add up in this process's memory."""
    if isinstance(images.base, mmap.mmap) and not images.flags.writeable:
        images.base.madvise(mmap.MADV_DONTNEED)


class NoImages(Batches):
    """Stands where there are no training images, and refuses every use."""

    def __init__(self, spec: ImageSpec) -> None:
        self.spec = spec

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise MethodError("This method needs training images. Give --data that has a train split.")

    __len__ = epoch = labelled = sample = as_trained = pixels = _refuse
