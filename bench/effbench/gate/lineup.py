"""The files of a check: two that the user names, or those of a run's folder.

A folder may come from anywhere, so it gives only names, input sizes and the paths of ONNX files inside itself. The
device, its address and its meter are always the user's own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from effbench.arguments import image_size
from effbench.errors import InputError
from effbench.folder import RunFolder
from effbench.records import FileRecord, Sheet


@dataclass(frozen=True, slots=True)
class Entrant:
    name: str
    path: Path
    size: tuple[int, int] | None = None  # Height and width, for a file that takes any.


def pair(new: Path, old: Path) -> list[Entrant]:
    """The reference comes first."""
    for path in (new, old):
        if not str(path).isprintable():
            raise InputError(f"The name {str(path)!r} is not plain UTF-8 text. Rename the file.")
        if not path.is_file():
            raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Name an ONNX file.")
    return [Entrant(str(path) if new.name == old.name else path.name, path) for path in (old, new)]


def of_run(path: Path, device: str, variants: Sequence[str]) -> list[Entrant]:
    """The reference and the named variants, or all. Where the run had that device, its own files are taken."""
    folder = RunFolder(path)
    sheets = [sheet for sheet in folder.manifest().sheets if sheet.entries]
    sheet = next((sheet for sheet in sheets if sheet.setting.device == device), sheets[0] if sheets else None)
    if sheet is None or len(sheet.entries) < 2:
        raise InputError(f"{path} holds nothing to compare with its reference. Check a run of two or more files.")
    reference, *others = (folder.record(FileRecord, entry.file) for entry in sheet.entries)
    names = [file.variant for file in others]
    if unknown := [name for name in variants if name not in names]:
        raise InputError(f"{path} has no variant {unknown[0]!r} beside its reference. Choose from: {names}.")
    chosen = [file for file in others if not variants or file.variant in variants]
    return [_entrant(folder, sheet, file) for file in (reference, *chosen)]


def _entrant(folder: RunFolder, sheet: Sheet, file: FileRecord) -> Entrant:
    relative = Path(file.path)
    if relative.is_absolute() or ".." in relative.parts:
        raise InputError(f"{folder.path} names {file.path!r}, which lies outside it. Repeat the run.")
    if relative.suffix != ".onnx":  # Loading a PyTorch program can run code.
        raise InputError(f"{file.path!r} in {folder.path} is not an ONNX file, and bench check times only those.")
    if not (folder.path / relative).is_file():
        raise InputError(f"{folder.path} lacks {file.path!r}. Commit or fetch its models folder too.")
    size = file.resolution or sheet.setting.condition.resolution
    return Entrant(file.variant, folder.path / relative, image_size(size and size[::-1], "A run's resolution"))
