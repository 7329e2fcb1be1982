"""How a trained supernet is searched."""

from dataclasses import dataclass
from typing import Literal

from effbench_methods.errors import MethodError

AccuracyModel = Literal["predictor", "table"]

MIN_SAMPLES = 10
_MAX_SAMPLES = 100_000
_MAX_FINALISTS = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    finalists: int = 6  # For each device and condition.
    subnets: tuple[str, ...] = ()  # More to export, by name.
    max_macs: tuple[float, ...] = ()  # And the best within each of these.
    accuracy: AccuracyModel = "predictor"
    samples: int = 60  # Architectures scored, each at several resolutions.
    calibration_images: int = 512
    validation_images: int = 2000
    evaluations: int = 20_000  # Of the predictor, by the evolution.

    def __post_init__(self) -> None:
        if not (1 <= self.finalists <= _MAX_FINALISTS and MIN_SAMPLES <= self.samples <= _MAX_SAMPLES):
            raise MethodError(
                f"finalists must be from 1 to {_MAX_FINALISTS}, and samples from {MIN_SAMPLES} to {_MAX_SAMPLES:,}."
            )
        if min(self.calibration_images, self.validation_images, self.evaluations) < 1:
            raise MethodError("calibration_images, validation_images and evaluations must be 1 or more.")
