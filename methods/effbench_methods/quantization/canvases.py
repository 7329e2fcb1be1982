"""What synthesis optimises: the pixels themselves, as published, or layers of detail that add up to them."""

import math

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim import Adam, lr_scheduler

from effbench_methods.plain import ImageSpec

# For each layer, from the finest, which has the image's size, to the coarsest: its first spread and its rate.
_LAYERS = ((0.05, 0.12), (0.2, 0.2), (0.3, 0.15), (0.4, 0.08), (0.4, 0.04), (0.5, 0.02))
_COLOUR_SHARE = 0.35  # A photograph's channels mostly move together.


def pixel_range(spec: ImageSpec) -> tuple[Tensor, Tensor]:
    """Black and white, in normalised units."""
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (spec.mean, spec.std))
    return -mean / std, (1 - mean) / std


class Pixels:
    """White noise at first, and never clamped."""

    def __init__(self, spec: ImageSpec, count: int, steps: int, device: torch.device) -> None:
        noise = torch.randn(count, spec.channels, spec.height, spec.width)
        self._pixels = noise.to(device, memory_format=torch.channels_last).requires_grad_()
        self._optimiser = Adam([self._pixels], 0.5)
        self._schedule = lr_scheduler.ReduceLROnPlateau(self._optimiser, factor=0.1, patience=50, min_lr=1e-4)

    def images(self) -> Tensor:
        return self._pixels

    def descend(self, loss: Tensor) -> None:
        _step(self._optimiser, loss)
        self._schedule.step(loss.item())


class Pyramid:
    """Each layer has half the side of the last.

    Optimised pixel by pixel, images stay noisy and all look alike. With coarse layers they differ in brightness and
    shape, as photographs do.
    """

    def __init__(self, spec: ImageSpec, count: int, steps: int, device: torch.device) -> None:
        sizes = [(math.ceil(spec.height / 2**n), math.ceil(spec.width / 2**n)) for n in range(len(_LAYERS))]
        self._layers = [
            (spread * torch.randn(count, spec.channels, *size)).to(device).requires_grad_()
            for (spread, _), size in zip(_LAYERS, sizes, strict=True)
        ]
        self._range = [end.to(device) for end in pixel_range(spec)]
        groups = [{"params": [layer], "lr": rate} for layer, (_, rate) in zip(self._layers, _LAYERS, strict=True)]
        self._optimiser = Adam(groups, betas=(0.5, 0.9))
        self._schedule = lr_scheduler.CosineAnnealingLR(self._optimiser, steps)

    def images(self) -> Tensor:
        total = self._layers[-1]
        for layer in reversed(self._layers[:-1]):
            total = layer + functional.interpolate(total, layer.shape[2:], mode="bilinear")
        grey = total.mean(1, keepdim=True)
        images: Tensor = grey * total.shape[1] ** 0.5 + _COLOUR_SHARE * (total - grey)
        # The gradient passes the clamp, so that a saturated pixel can come back.
        return images + (images.clamp(*self._range) - images).detach()

    def descend(self, loss: Tensor) -> None:
        _step(self._optimiser, loss)
        self._schedule.step()


def _step(optimiser: Adam, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
