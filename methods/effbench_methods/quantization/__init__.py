"""Hard Sample Matters a Lot in Zero-Shot Quantization (Li et al., CVPR 2023), and its baselines."""

import base64
import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from effbench_methods.errors import MethodError
from effbench_methods.interface import Variant
from effbench_methods.plain import DIFFICULTY_BINS, ImageSpec
from effbench_methods.quantization import priors
from effbench_methods.quantization.activations import ActivationQuantizer
from effbench_methods.quantization.canvases import pixel_range
from effbench_methods.quantization.conversion import Plan, convert, float_weights_pct, freeze
from effbench_methods.quantization.layers import QuantizedLayer
from effbench_methods.quantization.synthesis import Synthesis, difficulty
from effbench_methods.quantization.tuning import Crops, Tuning
from effbench_methods.training.loop import Trainer, seeded

_CALIBRATION_IMAGES = 512
_SHOWN_IMAGES, _SHOWN_SIDE_PX = 20, 32


class Student(nn.Module):
    def __init__(self, source: Variant, plan: Plan) -> None:
        super().__init__()
        self.graph = convert(source.network, source.masks, plan)
        # In a Variant, so that the teacher is neither trained nor saved.
        self.source = replace(source, network=deepcopy(source.network).eval())
        self.facts: dict[str, Any] = {}


@dataclass(frozen=True, kw_only=True)
class Quantization:
    """Quantizes a trained network. Unless `images` is "real", it never touches a training image."""

    weight_bits: int = 4
    activation_bits: int = 4
    first_layer_bits: int | None = None  # Of its weights. None: 8 in the tuned recipe below 4 bits, else as the others.
    widest_weight_bits: int = 8  # 7 on processors whose 8-bit sums saturate.
    recipe: Literal["tuned", "published"] = "tuned"
    images: Literal["synthetic", "noise", "real"] = "synthetic"
    image_count: int = 256
    synthesis_steps: int = 60
    label_weight: float | None = None  # The paper's beta. 0 gives ZeroQ's images.
    hard_samples: float = 2.0  # The paper's gamma. 0 switches them off, as it does the next two.
    promotion: float = 0.01  # Its epsilon.
    alignment: float | None = None  # Its lambda.
    updates_per_epoch: int = 20  # 0 only calibrates.

    def __post_init__(self) -> None:
        for name, bits in self._widths.items():
            if not 2 <= bits <= 8:
                raise MethodError(f"{name} must be from 2 to 8.")
        if not (2 <= self.image_count <= 100_000 and self.synthesis_steps >= 1):
            raise MethodError("image_count must be from 2 to 100,000, and synthesis_steps 1 or more.")
        for name in ("label_weight", "hard_samples", "promotion", "alignment", "updates_per_epoch"):
            if not (getattr(self, name) or 0) >= 0:
                raise MethodError(f"{name} must be 0, which switches it off, or more.")

    @property
    def precision(self) -> str:
        return f"w{min(self.weight_bits, self.widest_weight_bits)}a{self.activation_bits}"

    @property
    def needs_images(self) -> bool:
        return self.images == "real"

    @property
    def _tuned(self) -> bool:
        return self.recipe == "tuned"

    @property
    def _widths(self) -> dict[str, int]:
        first = 8 if self._tuned and self.weight_bits < 4 else self.weight_bits
        widths = {name: getattr(self, name) for name in ("weight_bits", "activation_bits", "widest_weight_bits")}
        return widths | {"first_layer_bits": first if self.first_layer_bits is None else self.first_layer_bits}

    def build(self, source: Variant) -> Student:
        if not source.trained:
            raise MethodError('Quantization needs a trained network. Give --weights, or set after = "dense".')
        if self.images == "synthetic":
            priors.require_prior(source.network)
        return Student(source, Plan(**self._widths, tuned=self._tuned))

    def fit(self, network: nn.Module, trainer: Trainer) -> None:
        student, recipe, spec = cast(Student, network), trainer.recipe, trainer.batches.spec
        synthesis = Synthesis(
            spec=spec,
            count=min(self.image_count, recipe.max_images or self.image_count),
            steps=self.synthesis_steps,
            label_weight=(0.3 if self._tuned else 10.0) if self.label_weight is None else self.label_weight,
            gamma=self.hard_samples,
            tuned=self._tuned,
            seed=recipe.seed,
        )
        first_update = synthesis.batch_count * synthesis.steps if self.images == "synthetic" else 0
        epoch_updates = math.ceil(self.updates_per_epoch * recipe.epoch_share)
        total_steps = first_update + recipe.epochs * epoch_updates
        images = self._images(student, synthesis, trainer, lambda done: trainer.on_step(done, total_steps))
        teacher = deepcopy(student.graph).requires_grad_(False)
        with seeded(recipe.seed):
            _calibrate(student, images, spec if self._tuned else None)
        if not self.updates_per_epoch:
            return
        tuner = replace(
            trainer,
            fine_tuning=False,  # The objective's rates are meant for trained weights as they stand.
            on_step=lambda done, _: trainer.on_step(first_update + done, total_steps),
        )
        alignment = (50.0 if self._tuned else 1000.0) if self.alignment is None else self.alignment
        with trainer.hardware.holding(teacher):
            tuner.train(
                Tuning(
                    student.graph, teacher.eval(), recipe, tuned=self._tuned, alignment=alignment, step=self.promotion
                ),
                batches=Crops(images.to(trainer.hardware.device), epoch_updates, tuned=self._tuned),
            )
        trainer.history = tuner.history

    def choices(self, network: nn.Module) -> list[str]:
        return [""]

    def extract(self, network: nn.Module, choice: str, trainer: Trainer) -> Variant:
        student = cast(Student, network)
        notes = ["Calibrated on real training images, so not data-free."] if self.needs_images else []
        if min(self.weight_bits, self.activation_bits) < 8:
            notes.append("These runtimes compute in 8 bits, so below that the gain is size, not speed.")
        if float_pct := float_weights_pct(student.source.network, student.graph):
            notes.append(f"{float_pct:.2g}% of its weights stay float, inside layers that cannot be traced.")
        facts = {"weight_bits": self.weight_bits, "activation_bits": self.activation_bits, "kind": self._kind()}
        return Variant(
            freeze(student.graph),
            masks=student.source.masks,
            note=" ".join(notes),
            facts={"quantization": facts | student.facts},
        )

    def _images(
        self, student: Student, synthesis: Synthesis, trainer: Trainer, on_step: Callable[[int], None]
    ) -> Tensor:
        spec, teacher = synthesis.spec, student.source.network
        if self.images == "real":
            return torch.cat([batch.cpu() for batch in trainer.batches.sample(synthesis.count)])
        if self.images == "noise":
            with seeded(synthesis.seed):
                return torch.randn(synthesis.count, spec.channels, spec.height, spec.width)
        images, labels = synthesis.images(teacher, trainer.hardware, trainer.checkpoint.parent, on_step)
        if synthesis.label_weight:  # Otherwise the images have no class, and so no difficulty.
            kind = f"synthetic, {'with' if self.hard_samples else 'without'} the hard-sample loss"
            student.facts = {"images_kind": kind, **_portrait(teacher, images, labels, spec)}
        return images

    def _kind(self) -> str:
        """The series that it belongs to in the report."""
        if self.images != "synthetic":
            name = f"{self.images} images" if self.needs_images else self.images
        elif self.label_weight == 0:
            name = "ZeroQ"
        else:
            used = {"hard samples": self.hard_samples}
            used |= {"promotion": self.promotion, "alignment": self.alignment != 0} if self.updates_per_epoch else {}
            missing = ", ".join(switch for switch, on in used.items() if not on)
            name = f"HAST without {missing}" if missing else "HAST"
        return name if self._tuned else f"{name}, as published"


@torch.no_grad()
def _calibrate(student: Student, images: Tensor, spec: ImageSpec | None) -> None:
    """With `spec`, the image's own grid spans black to white, whatever the calibration images hold."""
    quantizers = [module for module in student.graph.modules() if isinstance(module, ActivationQuantizer)]
    for quantizer in quantizers:
        quantizer.watch()
    for batch in images[:_CALIBRATION_IMAGES].split(16):
        if spec:
            black, white = pixel_range(spec)
            batch = batch.clamp(black, white)
            batch[0, :, :1, :1], batch[0, :, -1:, -1:] = black, white
        student.graph(batch)
    for module in student.graph.modules():
        if isinstance(module, ActivationQuantizer | QuantizedLayer):
            module.calibrate()


@torch.no_grad()
def _portrait(teacher: nn.Module, images: Tensor, labels: Tensor, spec: ImageSpec) -> dict[str, Any]:
    """A few synthetic images as bytes, and a histogram of how hard the teacher finds them all."""
    logits = torch.cat([teacher(batch) for batch in images[:_CALIBRATION_IMAGES].split(64)])
    counts = difficulty(logits, labels[: len(logits)]).histc(DIFFICULTY_BINS, 0, 1)
    black, white = pixel_range(spec)
    shown = ((images[:_SHOWN_IMAGES] - black) / (white - black)).clamp(0, 1)
    shown = functional.adaptive_avg_pool2d(shown, (min(spec.height, _SHOWN_SIDE_PX), min(spec.width, _SHOWN_SIDE_PX)))
    pixels = (shown * 255).round().byte().permute(0, 2, 3, 1)
    return {
        "difficulty_counts": counts.int().tolist(),
        "images": base64.b64encode(pixels.numpy().tobytes()).decode(),
        "images_shape": list(pixels.shape),
    }
