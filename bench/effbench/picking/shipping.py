"""Checks a chosen file, and copies it out of its run's folder."""

import shutil
from pathlib import Path

from effbench import atomic
from effbench.errors import InputError
from effbench.folder import RunFolder
from effbench.points import Point
from effbench.results import Section
from effbench.wording import one_line
from effbench_devices.files import HashedFile, sha256_of


def checked(point: Point) -> HashedFile:
    """The point's file, if it is the one that was measured. A folder from elsewhere cannot name any outside itself."""
    folder, names = RunFolder(point.folder), (point.file.path, *point.file.companions)
    for name in names:
        if not name.isprintable() or Path(name).is_absolute() or any(part[0] == "." for part in Path(name).parts):
            raise InputError(f"The records in {folder.path} name the file {name!r}, which is not one of a run's.")
    if not folder.holds(point.file):
        raise InputError(
            f"The file of {one_line(point.variant)}, {point.path}, is missing or has changed since it was measured. "
            "Repeat the command that made this run."
        )
    return folder.hashed(point.file)


def destination(point: Point, output: Path, section: Section, force: bool) -> Path:
    """Where the file will go, once it is clear that nothing is lost by that."""
    file = checked(point)
    path = output / file.path.name if output.is_dir() else output
    if path.suffix.lower() != file.path.suffix:
        raise InputError(f"{output} is no folder, and the file is {file.path.suffix}. Try -o model{file.path.suffix}.")
    runs = {(p.folder / "models").resolve() for p in {p.folder: p for p in section.points}.values()}
    for source, target in _pairs(file, path):
        if not runs.isdisjoint(target.resolve().parents):
            raise InputError(f"{target} is among the run's own files. Choose another -o.")
        if target.is_dir() or (target.exists() and not force and not _is_spare(target, source, section)):
            remedy = "Choose another -o" + ("." if target.is_dir() else ", or replace it with --force.")
            raise InputError(f"{target} exists, and is not a copy of a file of this run. {remedy}")
    return path


def copy(point: Point, path: Path) -> None:
    # The model comes last, so that it never appears without its weights.
    for source, target in reversed(_pairs(RunFolder(point.folder).hashed(point.file), path)):
        with atomic.replacing(target) as partial:
            shutil.copyfile(source, partial)


def _pairs(file: HashedFile, path: Path) -> list[tuple[Path, Path]]:
    if path.name in file.companions:
        raise InputError(f"The file's weights are named {path.name}. Choose another -o.")
    return [(file.path, path), *((file.path.parent / name, path.parent / name) for name in file.companions)]


def _is_spare(target: Path, source: Path, section: Section) -> bool:
    """Whether the run holds the same bytes, as it does after an earlier pick."""
    if not target.is_file():
        return False
    sha256 = sha256_of(target)
    return sha256 == sha256_of(source) or any(
        p.file.sha256 == sha256 and RunFolder(p.folder).holds(p.file) for p in section.points
    )
