"""What the candidates of a run are made from: the starting network, and the training images if there are any."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from effbench.arguments import channel_values
from effbench.candidates import Task
from effbench.progress import Progress
from effbench_methods import backbones
from effbench_methods.backbones.weights import ends_of, load_pretrained
from effbench_methods.interface import Variant
from effbench_methods.plain import ImageSpec, Recipe
from effbench_methods.training.batches import Batches, NoImages
from effbench_methods.training.loop import seeded

_STATISTICS_IMAGES = 2000


class Materials:
    def __init__(self, task: Task) -> None:
        self._task = task
        self.has_images = task.dataset is not None and task.dataset.has_training_images
        self.spec = self._spec(task.mean, task.std)

    def read_images(self, progress: Progress) -> None:
        """Decode every split now, so that a bad image stops the run before a training."""
        task = self._task
        if task.dataset is None:
            return
        with progress.stage(f"Reading {task.dataset.name}"):
            task.dataset.scored_images(task.shape)
            if not self.has_images:
                return
            self._images, self._labels = task.dataset.training(task.shape)
        if not (task.mean and task.std):
            stride = max(1, task.shape.height // 32)
            sample = self._images[:: max(1, len(self._images) // _STATISTICS_IMAGES), ::stride, ::stride] / 255
            mean, std = sample.mean(axis=(0, 1, 2)), np.maximum(sample.std(axis=(0, 1, 2)), 1 / 255)
            self.spec = self._spec(task.mean or mean.round(4).tolist(), task.std or std.round(4).tolist())

    def network(self, recipe: Recipe) -> Variant:
        task = self._task
        with seeded(recipe.seed):
            if task.weights:
                return Variant(load_pretrained(task.model, self.spec, task.weights.path))
            return Variant(backbones.create(task.model, self.spec), trained=False)

    def batches(self, recipe: Recipe, device: torch.device) -> Batches:
        return (
            Batches(self._images, self._labels, self.spec, recipe, device) if self.has_images else NoImages(self.spec)
        )

    def noise(self, count: int) -> Tensor:
        """Pixels with which to check an export, where no training image may or can be used."""
        with seeded(0):
            return torch.rand(count, self.spec.channels, self.spec.height, self.spec.width)

    def _spec(self, mean: Sequence[float] | None, std: Sequence[float] | None) -> ImageSpec:
        task = self._task
        if task.dataset:
            channels, classes = task.shape.channels, task.dataset.classes
        else:
            assert task.weights
            channels, class_count = ends_of(task.model, task.weights.path)
            classes = tuple(map(str, range(class_count)))
        return ImageSpec(
            channels=channels,
            height=task.shape.height,
            width=task.shape.width,
            classes=classes,
            mean=channel_values(mean, "--mean", channels) or (0.0,),
            std=channel_values(std, "--std", channels) or (1.0,),
        )
