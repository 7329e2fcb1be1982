"""Takes other people's ONNX files into a run's folder: checks them, copies them and counts what they hold."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from effbench import atomic, graph, keys
from effbench.data.source import Shape
from effbench.errors import InputError
from effbench.folder import RunFolder
from effbench.records import Failure, FileRecord
from effbench.sweep import Subject
from effbench_devices.errors import JobFailedError
from effbench_devices.files import HashedFile
from effbench_devices.station import Station
from effbench_devices.worker.errors import JobError
from effbench_devices.worker.signature import Signature


@dataclass(slots=True)
class Intake:
    batch: int = 1  # To use if the user names none.
    subjects: list[Subject] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)


def take_in(
    folder: RunFolder, paths: Sequence[Path], station: Station, batches: Sequence[int], size: tuple[int, int] | None
) -> Intake:
    intake = Intake()
    signatures: dict[Path, Signature] = {}
    for path, name in zip(paths, _names(paths), strict=True):
        model, companions = graph.read(path)
        file = HashedFile.read(path, companions)
        try:
            signature = signatures[path] = Signature(**station.run("signature", [file]))
        except JobFailedError as error:
            if not intake.subjects:
                raise InputError(f"{path} cannot be measured. {error}") from error
            intake.failures.append(Failure(name, station.device.name, str(error)))
            continue
        images, *sides = _shape(path, signature, signature.batch or 1, size)
        shape = Shape(*sides)
        census = graph.census(model, signature.input_shape(images, size), images)
        record = FileRecord(
            variant=name,
            method="supplied",
            precision=census.precision,
            path=_destination(file, name),
            sha256=file.sha256,
            companions=companions,
            size_bytes=sum(part.stat().st_size for part in file.parts.values()),
            macs=census.macs,
            params=census.params,
            sparsity_pct=census.sparsity_pct,
        )
        if not folder.holds(record):
            copy = replace(file, path=folder.path / record.path)
            for source, destination in zip(file.parts.values(), copy.parts.values(), strict=True):
                with atomic.replacing(destination) as partial:
                    shutil.copyfile(source, partial)
        slot = folder.slot(FileRecord, record=keys.digest(record))
        slot.write(record)
        intake.subjects.append(Subject.of(slot, shape))
    intake.batch = next((signature.batch for signature in signatures.values() if signature.batch), 1)
    for path, signature in signatures.items():
        for batch in batches or [intake.batch]:
            _shape(path, signature, batch, size)
    return intake


def _shape(path: Path, signature: Signature, batch: int, size: tuple[int, int] | None) -> tuple[int, int, int, int]:
    try:
        return signature.shape(batch, size)
    except JobError as error:
        raise InputError(f"{path} cannot be measured. {error}") from error


def _names(paths: Sequence[Path]) -> list[str]:
    """The files' names, with their folders and then numbers where that is needed to tell them apart."""
    stems = [path.stem for path in paths]
    names = [f"{p.absolute().parent.name}/{p.stem}" if stems.count(p.stem) > 1 else p.stem for p in paths]
    return [f"{name} ({names[:i].count(name) + 1})" if name in names[:i] else name for i, name in enumerate(names)]


def _destination(file: HashedFile, name: str) -> str:
    stem = f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', name)[:100].lstrip('.')}.{file.sha256[:8]}"
    # External weights are found by their own names, so such a file gets a folder.
    return f"models/{stem}/model.onnx" if file.companions else f"models/{stem}.onnx"
