"""Keeps a run to `--time-budget`, by setting each training's length from the time that is really left."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from effbench.planning import Work
from effbench.records import AllowanceRecord
from effbench_methods.plain import Recipe

_REPORT_S = 3
_LEAST_EPOCHS = 5  # Methods divide their epochs among phases. So a short training has shorter epochs, not fewer.
_LEAST_STEPS = 20
_REFERENCE_SHARE = 0.15  # Of the budget. It teaches the others and is their yardstick, so a starved one flatters them.


@dataclass(slots=True)
class Budget:
    total_s: float
    started_s: float = field(default_factory=time.monotonic)
    _forecast_other_s: float = 0.0
    _true_other_s: float = 0.0

    @property
    def spent_s(self) -> float:
        return time.monotonic() - self.started_s

    def resume_from(self, spent_s: float) -> None:
        """What an interrupted run had spent counts too."""
        self.started_s = min(self.started_s, time.monotonic() - spent_s)

    def deadline_s(self, share: float) -> float:
        """When a stage must end that gets this share of what is left."""
        return self.spent_s + share * (self.total_s - _REPORT_S - self.spent_s)

    def learn(self, work: Work, other_s: float) -> None:
        """Correct later forecasts by what this candidate took, beside its training."""
        self._forecast_other_s += work.other_s
        self._true_other_s += other_s

    def allow(
        self, queue: Sequence[Work], deadline_s: float, recipe: Recipe, images: int, vital: bool
    ) -> AllowanceRecord:
        """For the first of the queue, leaving time for the others."""
        work, images = queue[0], min(images, recipe.max_images or images)
        nominal = recipe.epochs * recipe.epoch_share
        least = min(nominal, _LEAST_STEPS * recipe.batch_size / images if images else 1)
        needed = least / nominal if work.epochs else 0
        scale = self._scale(self._sharing(queue, deadline_s, needed), deadline_s)
        has_room = vital or scale >= needed
        if not (has_room and work.epochs):
            epochs = recipe.epochs if has_room else None
            return AllowanceRecord(epochs=epochs, epoch_share=recipe.epoch_share, spent_s=self.spent_s)
        if vital:
            assured = _REFERENCE_SHARE * self.total_s / max(work.training_s, 1e-3)
            scale = max(scale, needed, min(1, assured, self._scale([work], self.deadline_s(1))))
        epochs = max(math.ceil(nominal * scale), min(recipe.epochs, _LEAST_EPOCHS))
        return AllowanceRecord(epochs=epochs, epoch_share=nominal * scale / epochs, spent_s=self.spent_s)

    def _sharing(self, queue: Sequence[Work], deadline_s: float, least_scale: float) -> list[Work]:
        """The first of the queue, and each later one that fits beside those before it."""
        sharing, passed_over = [queue[0]], set[str]()
        for later in queue[1:]:
            if passed_over.isdisjoint(later.needs) and self._scale([*sharing, later], deadline_s) >= least_scale:
                sharing.append(later)
            else:
                passed_over.add(later.name)
        return sharing

    def _scale(self, queue: Sequence[Work], deadline_s: float) -> float:
        correction = self._true_other_s / self._forecast_other_s if self._forecast_other_s else 1
        left_s = deadline_s - self.spent_s - correction * sum(work.other_s for work in queue)
        return left_s / max(sum(work.training_s for work in queue), 1e-3)
