"""Once-for-All behind the common interface."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import cast

from torch import nn

from effbench_methods.errors import MethodError, VariantError
from effbench_methods.interface import Guide, Variant
from effbench_methods.once_for_all import schedules
from effbench_methods.once_for_all.names import check_space
from effbench_methods.once_for_all.options import Search
from effbench_methods.once_for_all.schedules import PHASES, Phase, Schedule
from effbench_methods.once_for_all.scoring import Calibrator
from effbench_methods.once_for_all.search import finalists
from effbench_methods.once_for_all.space import LANDMARKS, RESOLUTION
from effbench_methods.once_for_all.supernet import Supernet
from effbench_methods.training.loop import Trainer

_CALIBRATION_IMAGES = 2048


@dataclass(frozen=True, kw_only=True)
class OnceForAll:
    """One supernet is trained, and its subnets are searched for each device."""

    space: str | None = None  # None: that of the model if it is a supernet, and else the small one.
    schedule: Schedule = "shrinking"
    # For each phase of progressive shrinking. On short schedules, the smallest subnets need most of the steps.
    epoch_shares: tuple[float, ...] = (0.5, 0.15, 0.1, 0.15, 0.1, 0.85)
    rate_shares: tuple[float, ...] = (1, 0.5, 0.5, 0.5, 0.5, 1)
    subnets_per_step: tuple[int, ...] = (1, 1, 2, 2, 2, 2)
    search: Search = field(default_factory=Search)

    def __post_init__(self) -> None:
        check_space(self.space or "small")
        limits = {"epoch_shares": 100, "rate_shares": 1, "subnets_per_step": 100}
        for name, most in limits.items():
            if len(values := getattr(self, name)) != len(PHASES) or not all(0 < value <= most for value in values):
                raise MethodError(f"{name} takes a number above 0 and up to {most} for each of: {', '.join(PHASES)}.")

    def build(self, source: Variant) -> Supernet:
        if isinstance(source.network, Supernet) and self.space in (None, source.network.space().name):
            supernet = deepcopy(source.network)
            supernet.pretrained = source.trained
            return supernet
        layers = [layer for layer in source.network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        return Supernet(self.space or "small", layers[0].weight.shape[1], len(layers[-1].weight))

    def fit(self, network: nn.Module, trainer: Trainer) -> None:
        supernet, epochs = cast(Supernet, network), trainer.recipe.epochs
        for name in self.search.subnets:  # A wrong name must not wait for the end of the training.
            supernet.space((trainer.batches.spec.height, trainer.batches.spec.width)).genes_of(name)
        if not (epochs or supernet.pretrained):
            raise VariantError("0 epochs would leave the supernet untrained. Give 1 or more, or its own --weights.")
        settings = zip(PHASES, self.epoch_shares, self.rate_shares, self.subnets_per_step, strict=True)
        phases = [Phase(name, max(1, round(share * epochs)), rate, count) for name, share, rate, count in settings]
        if epochs:
            schedules.train(supernet, schedules.plan(self.schedule, phases, supernet.pretrained), trainer)

    def search_passes(self, training_images: int, validation_images: int) -> float:
        """A sample is scored at about three resolutions, each of which costs a third of the largest subnet."""
        search = self.search
        images = min(search.calibration_images, training_images) + min(search.validation_images, validation_images)
        return search.samples * images

    def choices(self, network: nn.Module, guide: Guide | None = None) -> list[str]:
        supernet = cast(Supernet, network)
        if guide is None:
            return list(dict.fromkeys([*LANDMARKS, *self.search.subnets]))
        return finalists(supernet, self.search, guide)

    def extract(self, network: nn.Module, choice: str, trainer: Trainer) -> Variant:
        calibrator = Calibrator(cast(Supernet, network), trainer, _CALIBRATION_IMAGES)
        space = calibrator.space
        genes = space.genes_of(choice)
        return Variant(
            calibrator.subnet(genes),
            resolution=None if genes[RESOLUTION] == space.largest[RESOLUTION] else space.size(genes[RESOLUTION]),
            facts={"once_for_all": {"subnet": choice, "arch": space.arch(genes)}},
        )
