"""Gets each candidate's files: from the run's folder where they are finished, else by training and exporting."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from effbench import choosing, keys
from effbench.data.dataset import Dataset
from effbench.data.source import Shape
from effbench.errors import InputError
from effbench.folder import RunFolder, Slot
from effbench.progress import Progress
from effbench.records import Failure, FileRecord, TrainingRecord
from effbench.suites import REFERENCE, Candidate
from effbench_devices.files import HashedFile
from effbench_devices.station import Condition, Station
from effbench_methods import registry
from effbench_methods.errors import VariantError
from effbench_methods.plain import FileFormat

_HERE = Path(__file__).parent


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    """What all the candidates of a run start from, and where their files go."""

    folder: RunFolder
    dataset: Dataset | None
    shape: Shape
    model: str
    weights: HashedFile | None
    mean: tuple[float, ...] | None  # None: that of the training images.
    std: tuple[float, ...] | None
    formats: Sequence[FileFormat]
    stations: Sequence[Station] = ()  # With `conditions`: what a search is for.
    conditions: Sequence[Condition] = ()

    def training_slot(self, candidate: Candidate) -> Slot[TrainingRecord]:
        """A search for other devices gives other choices, from the same checkpoint."""
        inputs = {"training": self.training_key(candidate), "choosing": choosing.inputs(self, candidate)}
        return self.folder.slot(TrainingRecord, **inputs)

    def training_key(self, candidate: Candidate) -> str:
        code = (
            *registry.SHARED_CODE,
            registry.method_code(candidate.method),
            _HERE / "workshop.py",
            _HERE / "materials.py",
        )
        inputs = {
            "data": self.dataset and self.dataset.fingerprint,
            "shape": self.shape,
            "model": self.model,
            "weights": self.weights and self.weights.sha256,
            "mean": self.mean,
            "std": self.std,
            "method": candidate.method,
            "options": candidate.options,
            "recipe": candidate.recipe,
            "after": candidate.after and [self.training_key(candidate.after), candidate.choice],
            "code": keys.code_digest(*code),
            "torch": version("torch"),
        }
        return keys.digest(inputs)

    def file_slots(
        self, candidate: Candidate, training: TrainingRecord, choice: str
    ) -> dict[FileFormat, Slot[FileRecord]]:
        inputs = {
            "training": self.training_slot(candidate).name,
            "weights": training.weights,
            "name": candidate.name,
            "choice": choice,
            "code": keys.code_digest(registry.EXPORT_CODE, _HERE / "graph.py"),
        }
        wanted = [f for f in self.formats if candidate.precisions is None or f.precision in candidate.precisions]
        if training.precision:
            wanted = [FileFormat(precision=training.precision)]
        elif not (self.dataset and self.dataset.has_training_images):
            wanted = [form for form in wanted if not form.int8_scheme]  # There is nothing to calibrate it on.
        return {form: self.folder.slot(FileRecord, format=form, **inputs) for form in wanted}

    def is_finished(self, slot: Slot[FileRecord]) -> bool:
        record = slot.read()
        return record is not None and self.folder.holds(record)

    def has_all_files(self, candidate: Candidate) -> bool:
        training = self.training_slot(candidate).read()
        return training is not None and all(
            self.is_finished(slot)
            for choice in training.choices
            for slot in self.file_slots(candidate, training, choice).values()
        )


@dataclass(slots=True)
class Made:
    files: list[tuple[FileFormat, Slot[FileRecord]]] = field(default_factory=list)  # The reference's come first.
    trainings: dict[str, str] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)


def make_files(task: Task, candidates: Sequence[Candidate], progress: Progress) -> Made:
    made = Made()
    unfinished = [candidate for candidate in candidates if not task.has_all_files(candidate)]
    if len(unfinished) < len(candidates):
        progress.say(f"Reusing the files of {', '.join(c.name for c in candidates if c not in unfinished)}.")
    if unfinished:
        from effbench.workshop import Workshop  # Imports torch, which a repeated run never needs.

        workshop = Workshop(task, unfinished, progress)
        # A suite may lose its baselines for want of training images, but not its reference or all else.
        if not (workshop.can_make(candidates[0]) and any(map(workshop.can_make, candidates[1:] or candidates))):
            raise InputError("This suite needs training images. Give --data that has a train split.")
        for candidate in unfinished:
            failures = workshop.make(candidate)
            for failure in failures:
                if failure.variant == REFERENCE:
                    raise VariantError(f"The reference could not be made. {failure.reason}")
            made.failures += failures
    for candidate in candidates:
        training_slot = task.training_slot(candidate)
        if training := training_slot.read():
            made.trainings[candidate.name] = training_slot.name
            slots = (
                item for choice in training.choices for item in task.file_slots(candidate, training, choice).items()
            )
            made.files += [(form, slot) for form, slot in slots if task.is_finished(slot)]
    return made
