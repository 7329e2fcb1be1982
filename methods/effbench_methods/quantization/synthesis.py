"""Optimises noise into images that the teacher takes for training images, and finds hard."""

import hashlib
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from effbench_methods.plain import ImageSpec
from effbench_methods.quantization import canvases, priors
from effbench_methods.quantization.canvases import Pixels, Pyramid
from effbench_methods.training import checkpoints
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.loop import seeded


def difficulty(logits: Tensor, labels: Tensor) -> Tensor:
    """d = 1 - softmax(logits)[label]."""
    return 1 - logits.float().softmax(1).gather(1, labels[:, None])[:, 0]


def hard_sample_loss(logits: Tensor, labels: Tensor, gamma: float) -> Tensor:
    """The batch mean of d^gamma * cross-entropy. It lets go of an image before the image has become easy."""
    weights = difficulty(logits, labels).clamp(min=1e-6).pow(gamma)  # Below 1, gamma gives 0 an infinite slope.
    return (weights * functional.cross_entropy(logits.float(), labels, reduction="none")).mean()


@dataclass(frozen=True, slots=True, kw_only=True)
class Synthesis:
    """L = prior + label_weight * hard-sample loss, minimised over the pixels of one batch after another."""

    spec: ImageSpec
    count: int
    steps: int
    label_weight: float
    gamma: float
    tuned: bool
    seed: int

    @property
    def batch_size(self) -> int:
        return min(self.count, 64 if self.tuned else 256)

    @property
    def batch_count(self) -> int:
        return -(-self.count // self.batch_size)

    def images(
        self, teacher: nn.Module, hardware: Hardware, cache: Path, on_step: Callable[[int], None]
    ) -> tuple[Tensor, Tensor]:
        """Normalised images and their labels. Finished batches are kept in `cache`, and serve every bit width."""
        path = cache / f"synthetic-{self._key(teacher)}.pt"
        batches: list[tuple[Tensor, Tensor]] = (checkpoints.read(path) or {"batches": []})["batches"]
        teacher = deepcopy(teacher).requires_grad_(False)
        with hardware.holding(teacher), priors.listening(teacher.eval(), self.tuned) as prior:
            for index in range(len(batches), self.batch_count):
                with seeded(self.seed, index):
                    batches.append(self._batch(teacher, prior, hardware, index, on_step))
                checkpoints.write(path, {"batches": batches})
        images, labels = (torch.cat(parts)[: self.count] for parts in zip(*batches, strict=True))
        return images, labels

    def _batch(
        self, teacher: nn.Module, prior: priors.Prior, hardware: Hardware, index: int, on_step: Callable[[int], None]
    ) -> tuple[Tensor, Tensor]:
        canvas = (Pyramid if self.tuned else Pixels)(self.spec, self.batch_size, self.steps, hardware.device)
        classes = len(self.spec.classes)
        balanced = (torch.arange(self.batch_size) + index * self.batch_size) % classes
        labels = (balanced if self.tuned else torch.randint(classes, (self.batch_size,))).to(hardware.device)
        for step in range(self.steps):
            images = canvas.images()
            with hardware.autocast():
                logits = teacher(_jittered(images) if self.tuned else images)
            canvas.descend(prior(images) + self.label_weight * hard_sample_loss(logits, labels, self.gamma))
            on_step(index * self.steps + step + 1)
        return canvas.images().detach().cpu(), labels.cpu()

    def _key(self, teacher: nn.Module) -> str:
        digest = hashlib.sha256(f"{self} {teacher} {checkpoints.weights_digest(teacher)}".encode())
        for code in (__file__, priors.__file__, canvases.__file__):
            digest.update(Path(code).read_bytes())
        return digest.hexdigest()[:20]


def _jittered(pixels: Tensor) -> Tensor:
    """A shift keeps the optimiser from fitting patterns that work at one position only."""
    reach = max(1, min(pixels.shape[2:]) // 16)
    shifted = pixels.roll(torch.randint(-reach, reach + 1, (2,)).tolist(), (2, 3))
    mirrored = shifted.flip(3) if pixels.shape[1] == 3 and torch.rand(()) < 0.5 else shifted
    return mirrored.contiguous(memory_format=torch.channels_last)
