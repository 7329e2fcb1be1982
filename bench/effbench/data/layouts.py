"""Tells how the images at a path are kept."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from effbench.data import arrays, classics, folders, tables
from effbench.data.source import Source, is_hidden, some, split_named
from effbench.errors import InputError


def read_source(path: Path) -> Source:
    return _read_folder(path) if path.is_dir() else _read_file(path)


def _read_file(path: Path) -> Source:
    suffix = path.suffix.lower() if path.is_file() else ""
    if suffix in tables.SUFFIXES:
        return tables.read([path])
    if suffix == ".npz":
        return arrays.read([path])
    if suffix == ".parquet":
        return _read_parquet(path.parent, [path])
    raise InputError(
        f"The data {path} is not a folder, nor a .csv, .tsv, .npz or .parquet file. "
        "Unpack an archive, and save a workbook as CSV UTF-8."
    )


def _read_folder(root: Path) -> Source:
    if source := classics.read(root):
        return source
    files = sorted(path for path in root.iterdir() if not is_hidden(path.name) and path.is_file())
    if found := [path for path in files if path.suffix.lower() in tables.SUFFIXES and tables.lists_pictures(path)]:
        source = tables.read(found := _one_set(root, found))
        return replace(source, notes=[f"The labels are those in {some([path.name for path in found])}.", *source.notes])
    shards = (path for depth in range(3) for path in root.glob("*/" * depth + "*.[pP][aA][rR][qQ][uU][eE][tT]"))
    try:
        if found := sorted(path for path in shards if not any(map(is_hidden, path.relative_to(root).parts))):
            return _read_parquet(root, found)
        if found := [path for path in files if path.suffix.lower() == ".npz"]:
            return arrays.read(_one_set(root, found))
    except InputError as error:  # It may hold something else, such as embeddings.
        with suppress(InputError):
            source = folders.read(root)
            return replace(source, notes=[f"The classes' folders are used. {error}", *source.notes])
        raise
    return folders.read(root)


def _one_set(root: Path, files: list[Path]) -> list[Path]:
    """The only file, or those named for splits."""
    named = [path for path in files if split_named(path.stem)]
    if len(files) > 1 and (not named or len({split_named(path.stem) for path in named}) < len(named)):
        raise InputError(f"{root} holds {some([path.name for path in files])}. Give --data one of them.")
    return named or files


def _read_parquet(root: Path, paths: list[Path]) -> Source:
    from effbench.data import parquet  # Importing pyarrow takes a while.

    return parquet.read(root, paths)
