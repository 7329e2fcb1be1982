"""Data sets by name or path."""

import re
from collections.abc import Sequence
from pathlib import Path

from effbench.data import arrays, classics, fashion_mnist, folders, tables
from effbench.data.dataset import Dataset
from effbench.data.labels import read_class_file
from effbench.data.source import Source, is_hidden, some, split_named
from effbench.errors import InputError
from effbench_methods.plain import Framing

DEFAULT = "fashion-mnist-subset"


def open_dataset(
    data: str | Path | None,
    pretrained: bool,
    *,
    framing: Framing = Framing(),  # noqa: B008 (frozen)
    classes: str | Path | Sequence[str] | None = None,
    trains: bool = False,
) -> Dataset:
    """Lists the images and makes the splits, and decodes nothing.

    `pretrained` says that the model has already seen the training images, so none of them can validate it. Images that
    come without splits are then all test images, unless `trains` asks for some to train on.
    `classes` are the names of the model's outputs, or a file of them.
    """
    given = read_class_file(Path(classes)) if isinstance(classes, str | Path) else tuple(classes or ())
    path = Path(data or DEFAULT)
    known = next((name for name in classics.NAMES if _letters(name) == _letters(data)), None)
    if data is None or data == DEFAULT:
        name, path, source = DEFAULT, fashion_mnist.FILE, arrays.read([fashion_mnist.FILE])
    elif data != "" and path.exists():
        name, source = path.resolve().name, _read_folder(path) if path.is_dir() else _read_file(path)
    elif known:
        name, source = known, classics.download(known)
    else:
        hint = "ImageNet cannot be downloaded: name your copy's folder" if _letters(data) == "imagenet" else ""
        choices = f"Name a folder or a file, or one of {', '.join([DEFAULT, *classics.NAMES])}"
        raise InputError(f"The data {data} does not exist. {hint or choices}.")
    return Dataset(name, path, source, pretrained=pretrained, trains=trains, classes=given, framing=framing)


def _letters(name: object) -> str:
    return re.sub("[-_ ]", "", name.lower()) if isinstance(name, str) else ""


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
        return tables.read(_one_set(root, found))
    shards = (path for depth in range(3) for path in root.glob("*/" * depth + "*.[pP][aA][rR][qQ][uU][eE][tT]"))
    if found := sorted(path for path in shards if not any(map(is_hidden, path.relative_to(root).parts))):
        return _read_parquet(root, found)
    if found := [path for path in files if path.suffix.lower() == ".npz"]:
        return arrays.read(_one_set(root, found))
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
