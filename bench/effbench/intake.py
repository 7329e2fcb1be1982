"""Takes other people's ONNX files into a run's folder: checks them, copies them and counts what they hold."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx

from effbench import architectures, atomic, graph, keys
from effbench.data.source import Shape
from effbench.errors import InputError
from effbench.folder import RunFolder
from effbench.records import Failure, FileRecord
from effbench.remembering import remembered
from effbench.sweep import Subject
from effbench_devices.errors import JobFailedError
from effbench_devices.files import HashedFile
from effbench_devices.station import Station
from effbench_devices.transport import WORKER_CODE
from effbench_devices.worker.errors import JobError
from effbench_devices.worker.signature import Signature


@dataclass(slots=True)
class Intake:
    batch: int = 1  # To use if the user names none.
    subjects: list[Subject] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)


def take_in(
    folder: RunFolder,
    paths: Sequence[Path],
    station: Station,
    batches: Sequence[int],
    size: tuple[int, int] | None,
) -> Intake:
    intake = Intake()
    signatures: dict[Path, Signature] = {}
    for path, name in zip(paths, _names(paths), strict=True):
        untrained = architectures.is_architecture(path)
        if untrained:
            file = _built(path, size, folder, name)
        else:
            file = _copy(HashedFile.read(path, graph.companions_of(path)), folder, name)
        try:
            signature = signatures[path] = _signature(station, file)
        except JobFailedError as error:
            if not intake.subjects:
                raise InputError(f"{path} cannot be measured. {error}") from error
            intake.failures.append(Failure(name, station.device.name, str(error)))
            continue
        model = onnx.load(file.path)
        metadata = (
            {entry.key: entry.value for entry in model.metadata_props} if model.producer_name == "effbench" else {}
        )
        images, *sides = _shape(path, signature, signature.batch or 1, size)
        census = graph.census(model, signature.input_shape(images, size), images)
        record = FileRecord(
            variant=name,
            method="supplied",
            precision=metadata.get("precision", census.precision),
            path=file.path.relative_to(folder.path.absolute()).as_posix(),
            sha256=file.sha256,
            companions=file.companions,
            size_bytes=sum(part.stat().st_size for part in file.parts.values()),
            macs=census.macs,
            params=census.params,
            sparsity_pct=census.sparsity_pct,
            note=architectures.NOTE if untrained else "",
            facts={"untrained": True} if untrained else {},
        )
        slot = folder.slot(FileRecord, record=keys.digest(record))
        slot.write(record)
        intake.subjects.append(replace(Subject.of(slot, Shape(*sides)), preprocessing_inside=bool(metadata)))
    intake.batch = next((signature.batch for signature in signatures.values() if signature.batch), 1)
    for path, signature in signatures.items():
        for batch in batches or [intake.batch]:
            _shape(path, signature, batch, size)
    return intake


def _signature(station: Station, file: HashedFile) -> Signature:
    """The device must load the file to tell, which is most of what a repeated command would wait for."""
    inputs = [file.sha256, station.kernels, keys.code_digest(WORKER_CODE)]
    return Signature(**remembered(dict[str, Any], inputs, lambda: station.run("signature", [file])))


def _shape(path: Path, signature: Signature, batch: int, size: tuple[int, int] | None) -> tuple[int, int, int, int]:
    try:
        return signature.shape(batch, size)
    except JobError as error:
        raise InputError(f"{path} cannot be measured. {error}") from error


def _names(paths: Sequence[Path]) -> list[str]:
    """The files' names, with their folders and then numbers where that is needed to tell them apart."""
    stems = [architectures.name_of(path) if architectures.is_architecture(path) else path.stem for path in paths]
    names = [f"{p.absolute().parent.name}/{s}" if stems.count(s) > 1 else s for p, s in zip(paths, stems, strict=True)]
    return [f"{name} ({names[:i].count(name) + 1})" if name in names[:i] else name for i, name in enumerate(names)]


def _built(path: Path, size: tuple[int, int] | None, folder: RunFolder, name: str) -> HashedFile:
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, "model.onnx")
        built.write_bytes(architectures.exported(path, size))
        return _copy(HashedFile.read(built), folder, name)


def _copy(file: HashedFile, folder: RunFolder, name: str) -> HashedFile:
    """Only the copy is loaded, since ONNX refuses the linked weights that download caches hold."""
    stem = f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', name)[:100].lstrip('.')}.{file.sha256[:8]}"
    # External weights are found by their own names, so such a file gets a folder.
    relative = f"{stem}/model.onnx" if file.companions else f"{stem}.onnx"
    copy = replace(file, path=folder.path.absolute() / "models" / relative)
    for source, destination in zip(file.parts.values(), copy.parts.values(), strict=True):
        with atomic.replacing(destination) as partial:
            shutil.copyfile(source, partial)
    return copy
