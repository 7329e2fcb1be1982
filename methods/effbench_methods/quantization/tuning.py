"""Distils the float teacher into the quantized student, on images that need no labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import SGD, Adam, Optimizer

from effbench_methods.plain import Recipe
from effbench_methods.quantization.layers import QuantizedLayer
from effbench_methods.training.objective import Objective, divergence


@dataclass(frozen=True, slots=True)
class Crops:
    """Random resized crops and flips of a fixed set of images, in the form that the training loop takes."""

    images: Tensor
    steps: int  # In an epoch.
    tuned: bool  # Smaller batches, gentler crops and patches from other images. Otherwise as published.

    def __len__(self) -> int:
        return self.steps

    def epoch(self, index: int) -> Iterator[tuple[Tensor, Tensor]]:
        for _ in range(self.steps):
            rows = torch.randperm(len(self.images))[: 32 if self.tuned else 64]
            batch = self._cropped(self.images[rows], least_area=0.9 if self.tuned else 0.5)
            if self.tuned:
                batch = self._patched(batch)
            yield batch.contiguous(memory_format=torch.channels_last), rows

    @staticmethod
    def _cropped(images: Tensor, least_area: float) -> Tensor:
        area, aspect, across, down, coin = torch.rand(5, len(images), device=images.device)
        side, stretch = (least_area + area * (1 - least_area)).sqrt(), (4 / 3) ** (aspect - 0.5)
        width, height = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1)
        mirror = torch.where((coin < 0.5) & (images.shape[1] == 3), -1, 1)
        zero = torch.zeros_like(side)
        rows = [width * mirror, zero, (1 - width) * (2 * across - 1), zero, height, (1 - height) * (2 * down - 1)]
        grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
        return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)

    @staticmethod
    def _patched(images: Tensor) -> Tensor:
        """Each image gets a rectangle of its neighbour, which makes far more images than were synthesised."""
        count, _, height, width = images.shape
        inside = []
        for size in (height, width):
            start, end = torch.rand(2, count, 1, device=images.device).sort(0).values * size
            places = torch.arange(size, device=images.device)
            inside.append((start <= places) & (places < end))
        return torch.where(inside[0][:, None, :, None] & inside[1][:, None, None, :], images.roll(1, 0), images)


def attention(features: Tensor) -> Tensor:
    """Each channel's mean square over the positions or tokens, scaled to unit length for each image."""
    return functional.normalize(features.float().square().mean((2, 3) if features.ndim == 4 else 1), dim=1)


class Tuning(Objective):
    """L(x) + L(x'), where L = logit distillation + feature alignment, and x' = x + step * sign(dL/dx)."""

    static = False

    def __init__(
        self, student: nn.Module, teacher: nn.Module, recipe: Recipe, *, tuned: bool, alignment: float, step: float
    ) -> None:
        super().__init__(student, recipe)
        self._teacher, self._tuned, self._alignment, self._step = teacher, tuned, alignment, step

    def optimisers(self) -> list[Optimizer]:
        learned = {parameter: None for parameter in self.network.parameters() if parameter.requires_grad}
        if not self._tuned:
            return [SGD(list(learned), 1e-5, momentum=0.9, weight_decay=1e-4, nesterov=True)]
        # Adam's steps are absolute, so each layer's rate follows the size of its weights.
        layers = [module for module in self.network.modules() if isinstance(module, QuantizedLayer)]
        rates = {m.layer.weight: 0.005 * m.layer.weight.detach().square().mean().sqrt().item() for m in layers}
        groups: list[dict[str, Any]] = [{"params": [weight], "lr": rate} for weight, rate in rates.items()]
        return [Adam([{"params": [p for p in learned if p not in rates]}, *groups], 2e-3, fused=True)]

    def before_step(self, step: int, total_steps: int) -> None:
        self.network.eval()  # A norm that could not be folded must keep its statistics too.

    def losses(self, images: Tensor, labels: Tensor) -> Iterator[Tensor]:
        if not self._step:
            yield 2 * self.loss(images)
            return
        images = images.detach().requires_grad_()
        yield self.loss(images)  # Its one backward pass gives the gradients of both the weights and the images.
        assert images.grad is not None
        yield self.loss(self.promoted(images.detach(), images.grad))

    def promoted(self, images: Tensor, gradient: Tensor) -> Tensor:
        return images + self._step * gradient.sign()

    def loss(self, images: Tensor) -> Tensor:
        (logits, features), (wanted_logits, wanted_features) = self.network(images), self._teacher(images)
        if self._tuned:
            loss = divergence(wanted_logits, logits, temperature=2)
        else:
            loss = 20 * divergence(wanted_logits, logits, temperature=20)
        for ours, wanted in zip(features, wanted_features, strict=True) if self._alignment else ():
            if self._tuned:
                # Whole maps say far more in one update than a number for each channel does.
                error = (
                    functional.mse_loss(ours, wanted) / wanted.detach().float().var().clamp(min=1e-12) / len(features)
                )
            else:
                error = functional.mse_loss(attention(ours), attention(wanted))
            loss = loss + self._alignment * error
        return loss
