"""A run's folder: its records, its manifest, and the lock that keeps a second run out."""

import hashlib
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import filelock
import msgspec

from effbench import atomic, keys
from effbench.errors import InputError
from effbench.records import FORMAT_VERSION, FileRecord, Manifest
from effbench_devices.files import HashedFile, sha256_of

T = TypeVar("T")

_MARKER = ".effbench"
_MANIFEST = "manifest.json"
_OUTPUTS = (
    "report.html",
    "pareto.png",
    "pareto.svg",
    "summary.md",
    "results.csv",
    "layers.csv",
    "settings.json",
    "plots",
)


class DamagedError(InputError):
    pass


class _Envelope(msgspec.Struct):
    format_version: int
    content: msgspec.Raw = msgspec.Raw()


@dataclass(frozen=True, slots=True)
class RunFolder:
    path: Path

    @property
    def has_run(self) -> bool:
        return (self.path / _MANIFEST).is_file()

    def _check_ours(self) -> None:
        """Refuse a folder in which effbench would overwrite someone else's files."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Name a folder with --out.")
        # Copying a run's folder with a wildcard leaves the hidden marker behind.
        if not ((self.path / _MARKER).exists() or any(self.path.glob("records/timing-*.json"))):
            for name in (_MANIFEST, *_OUTPUTS):
                if (self.path / name).exists():
                    raise InputError(f"{self.path / name} is not effbench's, and would be lost. Choose another --out.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self._check_ours()
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / _MARKER).touch()
        try:
            held = filelock.FileLock(self.path / ".lock", timeout=0).acquire()
        except filelock.Timeout:
            raise InputError(f"Another run is using {self.path}. Wait for it, or choose another --out.") from None
        with held:
            for place in (".", "records", "models", "checkpoints", "plots"):  # What a killed run was writing.
                for partial in (self.path / place).glob(f".*.{'[0-9a-f]' * 8}.partial"):
                    partial.unlink(missing_ok=True)
            yield

    def publish(self, contents: Mapping[str, bytes]) -> None:
        """Write reports, or remove those that are empty. A file that effbench did not leave like that is set aside."""
        marker = self.path / _MARKER
        ours: dict[str, list[str]] = {}
        with suppress(FileNotFoundError, msgspec.DecodeError):
            ours = msgspec.json.decode(marker.read_bytes(), type=dict[str, list[str]])
        for name, content in contents.items():
            path, present = self.path / name, []
            if path.is_file():
                present = [sha256_of(path)]
                if present[0] not in ours.get(name, ()) and path.read_bytes() != content:
                    kept = path.replace(path.with_stem(f"{path.stem}.kept-{present.pop()[:8]}"))
                    logging.getLogger("effbench").warning("%s may be yours, so it is kept as %s.", path, kept.name)
            ours[name] = [hashlib.sha256(content).hexdigest(), *present]  # Either may be there after a crash.
        atomic.write(marker, msgspec.json.encode(ours))
        for name, content in contents.items():
            if content:
                atomic.write(self.path / name, content)
            else:
                (self.path / name).unlink(missing_ok=True)

    def slot(self, kind: type[T], **inputs: object) -> "Slot[T]":
        """The place of the record that these inputs produce."""
        return Slot(self, kind, f"{kind.__name__.removesuffix('Record').lower()}-{keys.digest(inputs)}", inputs)

    def record(self, kind: type[T], name: str) -> T:
        return _read(self.record_path(name), kind)

    def record_path(self, name: str) -> Path:
        return self.path / "records" / f"{name}.json"

    def hashed(self, file: FileRecord) -> HashedFile:
        path = (self.path / file.path).absolute()
        return HashedFile(path=path, sha256=file.sha256, companions=file.companions, precision=file.precision)

    def holds(self, file: FileRecord) -> bool:
        """Whether the model file is there and unchanged."""
        try:
            return HashedFile.read(self.path / file.path, file.companions).sha256 == file.sha256
        except FileNotFoundError:
            return False

    def manifest(self) -> Manifest:
        if not self.has_run:
            raise InputError(f"{self.path} holds no finished run. Name the --out folder of bench run or bench profile.")
        return _read(self.path / _MANIFEST, Manifest)

    def finish(self, manifest: Manifest, settings: Mapping[str, object]) -> None:
        self.publish({"settings.json": msgspec.json.format(msgspec.json.encode(settings)) + b"\n"})
        _write(self.path / _MANIFEST, manifest)


@dataclass(frozen=True, slots=True)
class Slot(Generic[T]):
    folder: RunFolder
    kind: type[T]
    name: str
    inputs: Mapping[str, object]

    def read(self) -> T | None:
        """The record, or None if the work is still to be done."""
        path = self.folder.record_path(self.name)
        try:
            return _read(path, self.kind) if path.exists() else None
        except DamagedError:
            logging.getLogger("effbench").warning("%s is damaged, so that work is done again.", path)
            path.unlink()
            return None

    def write(self, record: T) -> T:
        _write(self.folder.record_path(self.name), record, inputs=self.inputs)
        return record


def _write(path: Path, content: object, **more: object) -> None:
    atomic.write(path, msgspec.json.encode({"format_version": FORMAT_VERSION, **more, "content": content}) + b"\n")


def _read(path: Path, kind: type[T]) -> T:
    try:
        envelope = msgspec.json.decode(path.read_bytes(), type=_Envelope)
        if envelope.format_version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {envelope.format_version}, and this effbench reads up to "
                f"{FORMAT_VERSION}. Upgrade effbench."
            )
        return msgspec.json.decode(envelope.content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, FileNotFoundError) as error:
        raise DamagedError(f"{path} is missing or damaged. Repeat the command that made this run.") from error
