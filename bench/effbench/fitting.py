"""One training: what it starts from, and what it leaves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import OutOfMemoryError, cuda, device, nn

from effbench.errors import InputError
from effbench.suites import Candidate
from effbench_devices.toml_files import convert
from effbench_methods import registry
from effbench_methods.backbones import sized
from effbench_methods.errors import VariantError
from effbench_methods.interface import Method, Variant
from effbench_methods.plain import Recipe
from effbench_methods.training.batches import Batches
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.loop import Trainer, seeded
from effbench_methods.training.resizing import ResizedBatches

MakeBatches = Callable[[Recipe, device], Batches]


def method_of(candidate: Candidate) -> Method:
    kind = registry.method_class(candidate.method)
    return convert(candidate.options, kind, InputError, f"the options of {candidate.name}")


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On a processor, torch has no error of its own for this.
        if not (isinstance(error, MemoryError | OutOfMemoryError) or "can't allocate memory" in str(error)):
            raise
        raise VariantError(
            "Memory ran out. Lower --resolution, or batch_size or max_images in a suite file."
        ) from error


@dataclass(frozen=True, slots=True, kw_only=True)
class Fitted:
    method: Method
    network: nn.Module
    trainer: Trainer
    resolution: tuple[int, int] | None

    def variant(self, choice: str) -> Variant:
        variant = self.method.extract(self.network, choice, self.trainer)
        resolution, spec = variant.resolution or self.resolution, self.trainer.batches.spec
        height, width = resolution or (spec.height, spec.width)
        # The next method counts costs at this size, and a method may have built the network afresh.
        sized(variant.network, replace(spec, height=height, width=width))
        return replace(variant, resolution=resolution)


@dataclass(frozen=True, slots=True, kw_only=True)
class Lesson:
    """All that a training needs but the images, in a form that can be sent to another process."""

    method: Method
    recipe: Recipe
    source: Variant
    teacher: nn.Module | None
    checkpoint: Path

    def build(self) -> nn.Module:
        with seeded(self.recipe.seed):
            return self.method.build(self.source)

    def fit(self, make_batches: MakeBatches, **hooks: Any) -> Fitted:
        """Train, going on from the checkpoint. `hooks` are the Trainer's `on_step` and `team`."""
        network, hardware = self.build(), Hardware.best(self.recipe.bfloat16)
        batches = make_batches(self.recipe, hardware.device)
        if self.source.resolution:
            batches = ResizedBatches(batches, self.source.resolution)
        trainer = Trainer(
            batches=batches,
            recipe=self.recipe,
            hardware=hardware,
            checkpoint=self.checkpoint,
            fine_tuning=self.source.trained,
            teacher=self.teacher,
            **hooks,
        )
        self.method.fit(network, trainer)
        cuda.empty_cache()  # The workers that measure need the GPU's memory now.
        return Fitted(method=self.method, network=network, trainer=trainer, resolution=self.source.resolution)
