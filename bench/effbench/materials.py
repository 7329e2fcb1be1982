"""What the candidates of a run are made from: the starting network, and the training images if there are any."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from effbench.arguments import channel_values
from effbench.progress import Progress
from effbench.starting import Start
from effbench_methods import backbones
from effbench_methods.backbones.weights import ends_of, load_pretrained
from effbench_methods.interface import Variant
from effbench_methods.plain import ImageSpec, Recipe
from effbench_methods.training.batches import Batches, NoImages
from effbench_methods.training.loop import seeded

_STATISTICS_IMAGES = 2000


class Materials:
    def __init__(self, start: Start) -> None:
        self._start = start
        self.has_images = start.dataset is not None and start.dataset.has_training_images
        self.spec = self._spec(start.mean, start.std)

    def read_images(self, progress: Progress) -> None:
        """Decode every split now, so that a bad image stops the run before a training."""
        start = self._start
        if start.dataset is None:
            return
        with progress.stage(f"Reading {start.dataset.name}"):
            start.dataset.scored_images(start.shape)
            if not self.has_images:
                return
            self._images, self._labels = start.dataset.training(start.shape)
        if not (start.mean and start.std):
            stride = max(1, start.shape.height // 32)
            sample = self._images[:: max(1, len(self._images) // _STATISTICS_IMAGES), ::stride, ::stride] / 255
            mean, std = sample.mean(axis=(0, 1, 2)), np.maximum(sample.std(axis=(0, 1, 2)), 1 / 255)
            self.spec = self._spec(start.mean or mean.round(4).tolist(), start.std or std.round(4).tolist())

    def network(self, recipe: Recipe) -> Variant:
        start = self._start
        with seeded(recipe.seed):
            if start.weights:
                return Variant(load_pretrained(start.model, self.spec, start.weights.path))
            return Variant(backbones.create(start.model, self.spec), trained=False)

    def batches(self, recipe: Recipe, device: torch.device) -> Batches:
        return (
            Batches(self._images, self._labels, self.spec, recipe, device) if self.has_images else NoImages(self.spec)
        )

    def noise(self, count: int) -> Tensor:
        """Pixels with which to check an export, where no training image may or can be used."""
        with seeded(0):
            return torch.rand(count, self.spec.channels, self.spec.height, self.spec.width)

    def _spec(self, mean: Sequence[float] | None, std: Sequence[float] | None) -> ImageSpec:
        start = self._start
        if start.dataset:
            channels, classes = start.shape.channels, start.dataset.classes
        else:
            assert start.weights
            channels, class_count = ends_of(start.model, start.weights.path)
            classes = tuple(map(str, range(class_count)))
        return ImageSpec(
            channels=channels,
            height=start.shape.height,
            width=start.shape.width,
            classes=classes,
            mean=channel_values(mean, "--mean", channels) or (0.0,),
            std=channel_values(std, "--std", channels) or (1.0,),
        )
