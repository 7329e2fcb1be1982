"""What a run stores. Records hold raw samples; every figure in a report is computed from them."""

import base64
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from effbench_devices.station import Condition

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainingRecord:
    choices: list[str]
    weights: str = ""  # Their digest. Trained again on other hardware, they differ, and so must all of its files.
    precision: str | None = None  # Where the method fixes it.
    hardware: str
    history: list[dict[str, float]]  # An entry for each epoch.
    facts: dict[str, Any] = field(default_factory=dict)  # For the technique's own plots.

    @property
    def time_s(self) -> float:
        return sum(epoch["time_s"] for epoch in self.history)


@dataclass(frozen=True, slots=True, kw_only=True)
class LeftOutRecord:
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class StageRecord:
    chosen: list[tuple[str, str]]  # A parent variant, and the stage's candidate that is applied to it.
    notes: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class AllowanceRecord:
    """What a time budget gave to one training."""

    epochs: int | None  # None: there was no room for it.
    epoch_share: float
    spent_s: float  # By the run until then.


@dataclass(frozen=True, slots=True, kw_only=True)
class FileRecord:
    variant: str
    method: str
    precision: str
    int8_scheme: str | None = None  # Of a file that effbench quantized.
    path: str  # Relative to the run's folder.
    sha256: str
    companions: tuple[str, ...] = ()
    size_bytes: int
    resolution: tuple[int, int] | None = None  # Height and width, where they are not the run's.
    macs: int | None
    params: int
    sparsity_pct: float | None
    note: str = ""
    facts: dict[str, Any] = field(default_factory=dict)  # For the technique's own plots.


@dataclass(frozen=True, slots=True)
class Hits:
    """Which images were classified correctly, a bit for each, so that two files can be compared in pairs."""

    count: int
    bits: str

    @classmethod
    def of(cls, correct: NDArray[np.bool_]) -> "Hits":
        return cls(len(correct), base64.b64encode(np.packbits(correct).tobytes()).decode())

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.unpackbits(np.frombuffer(base64.b64decode(self.bits), np.uint8), count=self.count).astype(bool)


@dataclass(frozen=True, slots=True, kw_only=True)
class AccuracyRecord:
    on_host: bool = False  # A board's file, scored on the host after a sample showed that both compute the same.
    test: Hits
    validation: Hits
    held_out: Hits  # The test images that are not also validation images.
    difficulty_counts: list[int]  # A histogram of 1 - p(true class) over the test images.


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassesRecord:
    names: tuple[str, ...]
    test_labels: list[int]  # In the order of an AccuracyRecord's `test`.


@dataclass(frozen=True, slots=True, kw_only=True)
class EnergyRecord:
    windows: list[dict[str, float]]  # Each has energy_j, duration_s and calls.
    warnings: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Layer:
    name: str
    op: str
    provider: str
    time_ms: float


@dataclass(frozen=True, slots=True, kw_only=True)
class LayersRecord:
    layers: list[Layer]


@dataclass(frozen=True, slots=True, kw_only=True)
class ResizeRecord:
    rounds_ns: list[list[float]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """The names of the records of one variant under one condition."""

    file: str
    timing: str
    accuracy: str | None = None
    energy: str | None = None
    layers: str | None = None
    resize: str | None = None
    repeats: tuple[str, ...] = ()  # The accuracies of the same variant, trained from other random starts.


@dataclass(frozen=True, slots=True, kw_only=True)
class Setting:
    """A device under one condition."""

    device: str
    host: str | None
    hardware: str
    runtime: str
    condition: Condition
    machine: dict[str, Any]
    gpu: dict[str, str] | None
    meter_name: str | None
    meter_scope: str | None
    meter_problem: str | None
    data: str | None  # In words.
    identity: str  # Equal where the device, condition, images and reference are, so that the figures share a front.


@dataclass(frozen=True, slots=True, kw_only=True)
class Sheet:
    setting: Setting
    entries: list[Entry]  # The reference comes first.
    idle: str | None = None
    classes: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Published:
    """A figure quoted from a paper, which effbench did not measure."""

    name: str
    source: str  # The paper and its table.
    top1_pct: float
    variant: str | None = None  # Ours that stands for it. None for a rival method that effbench does not build.
    macs: int | None = None


@dataclass(frozen=True, slots=True)
class Failure:
    variant: str
    device: str | None
    reason: str

    def __str__(self) -> str:
        return f"{self.variant}{f' on {self.device}' if self.device else ''}: {self.reason}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Manifest:
    """The latest run in a folder. Records that it does not list stay out of its reports."""

    title: str
    sheets: list[Sheet]
    trainings: dict[str, str] = field(default_factory=dict)  # Record names, by candidate.
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # What readers must know of the data and the plan.
    published: list[Published] = field(default_factory=list)
