"""A subnet with batch-norm statistics of its own, and its accuracy."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from effbench_methods.once_for_all.blocks import Size
from effbench_methods.once_for_all.space import RESOLUTION, Genes
from effbench_methods.once_for_all.supernet import Supernet
from effbench_methods.training.batches import Batches
from effbench_methods.training.loop import Trainer
from effbench_methods.training.norms import reestimate_norms
from effbench_methods.training.resizing import resized

_CPU_PIXELS_PER_CALL = 200_000  # Larger batches fall out of a processor's cache.
_GPU_BATCH = 256


class _Sample:
    """Training images at one size, resized once for any number of subnets."""

    def __init__(self, trainer: Trainer, size: Size, count: int) -> None:
        self.size = size
        self._batches = [resized(batch, size) for batch in trainer.batches.as_trained(count)]

    def as_trained(self, count: int) -> Iterator[Tensor]:
        return iter(self._batches)


class Calibrator:
    """Makes subnets that carry their own statistics. The supernet is never changed."""

    def __init__(self, supernet: Supernet, trainer: Trainer, images: int) -> None:
        self.space = supernet.space((trainer.batches.spec.height, trainer.batches.spec.width))
        self.trainer, self._supernet, self._count = trainer, supernet, images
        self._sample: _Sample | None = None  # One size at a time, since large images take gigabytes.

    def subnet(self, genes: Genes) -> nn.Sequential:
        size = self.space.size(genes[RESOLUTION])
        if self._sample is None or self._sample.size != size:
            self._sample = _Sample(self.trainer, size, self._count)
        subnet = self._supernet.subnet(genes)
        reestimate_norms(subnet, replace(self.trainer, batches=cast(Batches, self._sample)))
        return subnet


class Scorer:
    """Fastest when the subnets come in order of resolution."""

    def __init__(self, calibrator: Calibrator, images: NDArray[np.uint8], labels: NDArray[np.int64]) -> None:
        """`images` is N x H x W x C."""
        self._calibrator, self._hardware = calibrator, calibrator.trainer.hardware
        self._images = self._resized = torch.tensor(images).permute(0, 3, 1, 2)
        self._labels, spec = torch.tensor(labels, device=self._hardware.device), calibrator.trainer.batches.spec
        self._mean, self._std = (
            255 * torch.tensor(values, device=self._hardware.device).view(-1, 1, 1) for values in (spec.mean, spec.std)
        )

    def top1_pct(self, genes: Genes) -> float:
        size, device = self._calibrator.space.size(genes[RESOLUTION]), self._hardware.device
        if self._resized.shape[2:] != size:
            self._resized = resized(self._images, size)
        network = _folded(self._calibrator.subnet(genes))
        dtype = torch.bfloat16 if self._hardware.bfloat16 else torch.float32
        batch = _GPU_BATCH if device.type == "cuda" else max(1, _CPU_PIXELS_PER_CALL // (size[0] * size[1]))
        with self._hardware.holding(network.to(dtype)), torch.no_grad():
            network.eval()
            classes = [network(self._normalised(images).to(dtype)).argmax(1) for images in self._resized.split(batch)]
        return 100 * int((torch.cat(classes) == self._labels).sum()) / len(self._labels)

    def _normalised(self, images: Tensor) -> Tensor:
        pixels = images.to(self._hardware.device, torch.float32, memory_format=torch.channels_last)
        return pixels.sub_(self._mean).div_(self._std)


def _folded(network: nn.Module) -> nn.Module:
    """With each batch norm inside its convolution, as in an exported file."""
    for unit in list(network.modules()):
        norm, convolution = getattr(unit, "bn", None), getattr(unit, "conv", None)
        if isinstance(norm, nn.BatchNorm2d) and isinstance(convolution, nn.Conv2d):
            unit.conv, unit.bn = fuse_conv_bn_eval(convolution, norm), nn.Identity()
    return network
