"""What the candidates of a run are made from: the starting network, and the training images if there are any."""

from collections.abc import Sequence
from copy import copy

import numpy as np
import torch
from torch import Tensor, nn

from effbench.progress import Progress
from effbench.starting import Start
from effbench_methods import backbones
from effbench_methods.backbones import transfer
from effbench_methods.backbones.weights import load_pretrained, load_published
from effbench_methods.interface import Variant
from effbench_methods.plain import ImageSpec, Recipe
from effbench_methods.training.batches import Batches, NoImages
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.loop import seeded

_STATISTICS_IMAGES = 2000  # Of 32 pixels. Fewer of larger ones.
_HEAD_IMAGES = 2000
_HEAD_IMAGES_PER_CLASS = 20


class Materials:
    def __init__(self, start: Start) -> None:
        self._start = start
        self._progress: Progress | None = None  # None until the images are read.
        self._adapted: dict[Recipe, dict[str, Tensor]] = {}
        self.has_images = start.dataset is not None and start.dataset.has_training_images
        self.spec = self._spec(start.mean, start.std)

    def read_images(self, progress: Progress) -> None:
        """Decode every split now, so that a bad image stops the run before a training."""
        start = self._start
        if start.dataset is None:
            return
        with progress.stage(f"Reading {start.dataset.name}") as advance:
            dataset = copy(start.dataset)  # The bar must not travel with the start to other processes.
            dataset.on_decoded = advance
            dataset.scored_images(start.shape)
            if not self.has_images:
                return
            self._images, self._labels = dataset.training(start.shape)
        self._progress = progress
        if not (start.mean and start.std):
            stride = max(1, start.shape.height // 32)
            sample = self._images[:: max(1, len(self._images) * stride // _STATISTICS_IMAGES), ::stride, ::stride] / 255
            mean, std = sample.mean(axis=(0, 1, 2)), np.maximum(sample.std(axis=(0, 1, 2)), 1 / 255)
            self.spec = self._spec(start.mean or mean.round(4).tolist(), start.std or std.round(4).tolist())

    def network(self, recipe: Recipe) -> Variant:
        """A new head is random until the images are read, and fitted to them afterwards."""
        start = self._start
        with seeded(recipe.seed):
            if start.weights is None:
                network = backbones.create(start.model, self.spec)
            elif start.published:
                network = load_published(start.model, self.spec, start.weights.path)
            else:
                network = load_pretrained(start.model, self.spec, start.weights.path, start.new_head)
            if start.new_head and self._progress:
                self._adapt(network, recipe, self._progress)
        return Variant(network.eval()) if start.trained or start.new_head else Variant(network, trained=False)

    def batches(self, recipe: Recipe, device: torch.device) -> Batches:
        return (
            Batches(self._images, self._labels, self.spec, recipe, device) if self.has_images else NoImages(self.spec)
        )

    def noise(self, count: int) -> Tensor:
        """Pixels with which to check an export, where no training image may or can be used."""
        with seeded(0):
            return torch.rand(count, self.spec.channels, self.spec.height, self.spec.width)

    def _adapt(self, network: nn.Module, recipe: Recipe, progress: Progress) -> None:
        """Once for all candidates that see the same images, whatever their rates and epochs."""
        seen = Recipe(epochs=1, batch_size=32, max_images=recipe.max_images, bfloat16=recipe.bfloat16, seed=recipe.seed)
        if seen not in self._adapted:
            hardware = Hardware.best(seen.bfloat16)
            count = max(_HEAD_IMAGES, _HEAD_IMAGES_PER_CLASS * len(self.spec.classes))
            with progress.stage("Fitting the new head"):
                transfer.adapt(network, self.spec, self.batches(seen, hardware.device).labelled(count), hardware)
            self._adapted[seen] = {key: value.clone() for key, value in network.state_dict().items()}
        network.load_state_dict(self._adapted[seen])

    def _spec(self, mean: Sequence[float] | None, std: Sequence[float] | None) -> ImageSpec:
        start = self._start
        return ImageSpec(
            **start.shape._asdict(),
            classes=start.classes,
            mean=tuple(mean or (0.0,)),
            std=tuple(std or (1.0,)),
            framing=start.framing,
        )
