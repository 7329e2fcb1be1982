"""Where each candidate's training and files are kept, by everything that they depend on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from effbench import choosing, keys
from effbench.data.dataset import Dataset
from effbench.data.source import Shape
from effbench.folder import RunFolder, Slot
from effbench.records import FileRecord, TrainingRecord
from effbench.starting import Start
from effbench.suites import Candidate
from effbench_devices.station import Condition, Station
from effbench_methods import registry
from effbench_methods.plain import FileFormat

_HERE = Path(__file__).parent
_EXPORT_CODE = (
    registry.EXPORT_CODE,
    registry.EXPORT_CODE.with_name("resize_rule.py"),
    _HERE / "graph.py",
    _HERE / "exporting.py",
)


class CandidateFile(NamedTuple):
    candidate: Candidate
    choice: str
    form: FileFormat
    slot: Slot[FileRecord]


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    """What all the candidates of a run start from, and where their files go."""

    folder: RunFolder
    start: Start
    formats: Sequence[FileFormat]
    stations: Sequence[Station] = ()  # With `conditions`: what a search is for.
    conditions: Sequence[Condition] = ()

    @property
    def dataset(self) -> Dataset | None:
        return self.start.dataset

    @property
    def shape(self) -> Shape:
        return self.start.shape

    @property
    def has_images(self) -> bool:
        return self.dataset is not None and self.dataset.has_training_images

    def training_key(self, candidate: Candidate) -> str:
        code = (*registry.SHARED_CODE, registry.method_code(candidate.method), _HERE / "fitting.py")
        inputs = {
            "start": self.start.key,
            "method": candidate.method,
            "options": {name: value for name, value in candidate.options.items() if name != "search"},
            "recipe": candidate.recipe,
            "after": candidate.after and [self.training_key(candidate.after), candidate.choice],
            "teacher": candidate.teacher and self.training_key(candidate.teacher),
            "code": keys.code_digest(*code),
            "torch": version("torch"),
        }
        return keys.digest(inputs)

    def checkpoint(self, candidate: Candidate) -> Path:
        return self.folder.path / "checkpoints" / f"{self.training_key(candidate)}.pt"

    def has_checkpoint(self, candidate: Candidate) -> bool:
        """Of any of its phases."""
        path = self.checkpoint(candidate)
        return any(path.parent.glob(f"{path.stem}*.pt"))

    def search_inputs(self, candidate: Candidate) -> object:
        """None unless its variants are found by a search on the devices."""
        return choosing.inputs(self, candidate) if candidate.choices is None else None

    def training_slot(self, candidate: Candidate) -> Slot[TrainingRecord]:
        """A search for other devices gives other choices, from the same checkpoint."""
        choices = candidate.choices or self.search_inputs(candidate)
        return self.folder.slot(TrainingRecord, training=self.training_key(candidate), choices=choices)

    def formats_for(self, candidate: Candidate, precision: str | None) -> list[FileFormat]:
        """`precision` is the method's own, if it has one."""
        if precision:
            return [FileFormat(precision=precision)]
        wanted = [f for f in self.formats if candidate.precisions is None or f.precision in candidate.precisions]
        return [form for form in wanted if self.has_images or not form.int8_scheme]  # Those are calibrated on images.

    def files(self, candidate: Candidate) -> list[CandidateFile] | None:
        """Finished or not. None until the training is."""
        if (training := self.training_slot(candidate).read()) is None:
            return None
        inputs = {
            "training": self.training_key(candidate),
            "weights": training.weights,
            "name": candidate.name,
            "code": keys.code_digest(*_EXPORT_CODE),
        }
        return [
            CandidateFile(candidate, choice, form, self.folder.slot(FileRecord, choice=choice, format=form, **inputs))
            for choice in training.choices
            for form in self.formats_for(candidate, training.precision)
        ]

    def is_finished(self, file: CandidateFile) -> bool:
        record = file.slot.read()
        if record and not self.folder.holds(record):
            logging.getLogger("effbench").warning("%s is missing or damaged, so it is made again.", record.path)
            self.folder.record_path(file.slot.name).unlink(missing_ok=True)
            return False
        return record is not None

    def finished_files(self, candidate: Candidate) -> list[CandidateFile] | None:
        """None unless all of them are."""
        files = self.files(candidate)
        return files if files is not None and all(map(self.is_finished, files)) else None
