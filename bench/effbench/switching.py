"""The one file that holds all of a training's variants: it is delivered and timed, but has no place on the front."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from effbench import atomic, keys, wording
from effbench.candidates import CandidateFile, Task
from effbench.folder import Slot
from effbench.records import Failure, FileRecord
from effbench.suites import Candidate
from effbench_devices import statistics
from effbench_devices.errors import DeviceError
from effbench_devices.files import HashedFile, sha256_of
from effbench_devices.measuring import Timing, time_files
from effbench_devices.station import Condition, Station
from effbench_methods.errors import VariantError
from effbench_methods.plain import FileFormat

if TYPE_CHECKING:
    from effbench.fitting import Fitted
    from effbench.materials import Materials
    from effbench.progress import Progress
    from effbench.sweep import Sweep


@dataclass(frozen=True, slots=True, kw_only=True)
class SwitchableRecord:
    path: str = ""  # Relative to the run's folder. Empty where the method offers no such file.
    sha256: str = ""
    size_bytes: int = 0


def write(task: Task, candidate: Candidate, fitted: Fitted, materials: Materials) -> list[Failure]:
    """Where the method offers one. A failure leaves no record, so the next run tries again."""
    from effbench.exporting import origin_of
    from effbench_methods.export import CHECKED_IMAGES, Exporter
    from effbench_methods.interface import Variant
    from effbench_methods.training.resizing import resized

    slot, offer = _slot(task, candidate), getattr(fitted.method, "switchable", None)
    if slot is None or not is_lost(task, candidate):
        return []
    if offer is None or candidate.choices or (network := offer(fitted.network, fitted.trainer)) is None:
        slot.write(SwitchableRecord())
        return []
    name, spec = candidate.variant("switchable"), materials.spec
    height, width = fitted.resolution or (spec.height, spec.width)
    exporter = Exporter(
        Variant(network),
        replace(spec, height=height, width=width),
        resized(materials.noise(CHECKED_IMAGES), (height, width)),
        origin_of(candidate, name, task.start),
    )
    try:
        content = exporter.switchable_file(network.flag_count)
    except VariantError as error:
        return [Failure(name, None, str(error))]
    sha256 = hashlib.sha256(content).hexdigest()
    path = f"models/switchable/{candidate.name}.{sha256[:8]}.onnx"
    atomic.write(task.folder.path / path, content)
    slot.write(SwitchableRecord(path=path, sha256=sha256, size_bytes=len(content)))
    return []


def is_lost(task: Task, candidate: Candidate) -> bool:
    """Whether the file may still have to be made: for the first time, or because it has been removed or changed."""
    slot = _slot(task, candidate)
    return slot is not None and slot.read() != SwitchableRecord() and _held(slot) is None


def notes(
    task: Task, candidates: Iterable[Candidate], sweeps: Mapping[Station, Sweep], progress: Progress
) -> list[str]:
    """For the report: each file, and its time beside the static files of its deepest and shallowest variants."""
    found = []
    for candidate in candidates:
        if (slot := _slot(task, candidate)) is None or (record := _held(slot)) is None:
            continue
        statics = _statics(task, candidate)
        ends = [file for file in statics if len(set(file.choice)) == 1 and task.is_finished(file)]
        sentences = [
            f"{record.path} ({wording.size(record.size_bytes)}) holds all {len(statics)} variants of {candidate.name} "
            "with shared weights, chosen at each call by its input skip."
        ]
        for station, sweep in sweeps.items():
            for condition in task.conditions if ends and not station.is_torch else ():
                place = f"{station.device.name} ({_described(condition)})"
                try:
                    times = [_time_beside(file, record, station, condition, sweep, progress) for file in ends]
                    sentences.append(f"On {place} it takes {', and '.join(times)}.")
                except DeviceError as error:
                    sentences.append(f"On {place} it could not be timed. {error}")
        found.append(" ".join(sentences))
    return found


def _statics(task: Task, candidate: Candidate) -> list[CandidateFile]:
    return [file for file in task.files(candidate) or () if file.form == FileFormat()]


def _slot(task: Task, candidate: Candidate) -> Slot[SwitchableRecord] | None:
    """It depends on all that the candidate's float32 ONNX files do, and there is none without them."""
    statics = _statics(task, candidate)
    code = keys.code_digest(Path(__file__))
    return task.folder.slot(SwitchableRecord, beside=statics[0].slot.name, code=code) if len(statics) > 1 else None


def _held(slot: Slot[SwitchableRecord]) -> SwitchableRecord | None:
    if (record := slot.read()) is None or not (path := slot.folder.path / record.path).is_file():
        return None
    return record if sha256_of(path) == record.sha256 else None


def _described(condition: Condition) -> str:
    pace = f", {condition.fps:g} fps" if condition.fps else ""
    return f"batch {condition.batch}, {wording.counted(condition.threads, 'thread')}{pace}"


def _time_beside(
    static: CandidateFile,
    record: SwitchableRecord,
    station: Station,
    condition: Condition,
    sweep: Sweep,
    progress: Progress,
) -> str:
    folder = static.slot.folder
    theirs = folder.record(FileRecord, static.slot.name)
    slot = sweep.cost_slot(
        Timing, station, condition, variant=static.choice, file=record.sha256, reference=theirs.sha256
    )
    if sweep.is_wanted(slot):
        with tempfile.TemporaryDirectory() as scratch, progress.stage(f"Timing the switch to {theirs.variant}"):
            pinned = Path(scratch, "pinned.onnx")
            pinned.write_bytes(with_default_skip(folder.path / record.path, static.choice))
            outcome = dict(time_files(station, [folder.hashed(theirs), HashedFile.read(pinned)], condition))[1]
        if isinstance(outcome, DeviceError):
            raise outcome
        sweep.store(slot, outcome)
    share = statistics.ratio(statistics.Estimate(1, 1, 1), folder.record(Timing, slot.name).speedup)
    return f"{wording.times(share)} the time of {theirs.variant}"


def with_default_skip(path: Path, skips: str) -> bytes:
    """A worker feeds only images. An input with a default is still an input, so no runtime may fold its branches."""
    import numpy as np
    import onnx

    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([s == "T" for s in skips]), "skip"))
    content: bytes = model.SerializeToString()
    return content
