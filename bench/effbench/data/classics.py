"""CIFAR and the MNIST family, in the files that torchvision downloads."""

import gzip
import pickle
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from effbench import keys
from effbench.data.digests import content_digests
from effbench.data.source import Source, some
from effbench.errors import InputError
from effbench_devices.folders import cache_folder

NAMES = {"cifar10": "CIFAR10", "cifar100": "CIFAR100", "mnist": "MNIST", "fashion-mnist": "FashionMNIST"}
_FASHION = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_PLACES = ("", "raw/", "*/raw/", "cifar-10*-python/", "cifar-10-batches-py/")
_MARKS = ("t10k-labels?idx1-ubyte*", "batches.meta", "meta")
_FORMAT_ERRORS = (pickle.UnpicklingError, struct.error, zlib.error)

_Read = Callable[[Path], NDArray[Any]]


def download(name: str) -> Path:
    """The cache's folder for one of NAMES, which is fetched unless it is there."""
    root = cache_folder() / "downloads" / name
    done = root / "complete"
    if not done.exists():
        try:
            from torchvision import datasets

            getattr(datasets, NAMES[name])(str(root), download=True)  # It checks each file's digest.
        except (ImportError, OSError, RuntimeError) as error:
            raise InputError(
                f"{name} could not be downloaded with torchvision. Give --data a folder that holds a copy. ({error})"
            ) from error
        done.touch()
    return root


def read(root: Path) -> Source | None:
    """None if the folder holds no such set."""
    marks = {path.parent: path for place in _PLACES for mark in _MARKS for path in sorted(root.glob(place + mark))}
    marks = {
        at: path for at, path in marks.items() if path.is_file() and (path.name != "meta" or (at / "test").is_file())
    }
    if len(marks) > 1:
        raise InputError(f"{root} holds several data sets: {some(list(marks))}. Give --data one of them.")
    for folder, mark in marks.items():
        return _mnist(folder) if mark.name.startswith("t10k") else _cifar(mark)
    return None


def _mnist(folder: Path) -> Source:
    def files(kind: str) -> dict[str, list[Path]]:
        found = {s: sorted(folder.glob(f"{p}-{kind}-ubyte*"))[:1] for s, p in [("train", "train"), ("test", "t10k")]}
        return {split: paths for split, paths in found.items() if paths}

    images, labels = files("images?idx3"), files("labels?idx1")
    if images.keys() != labels.keys():
        raise InputError(f"{folder} needs a file of images for each file of labels. Download them again.")
    # The files hold no names, and are called the same in both sets.
    classes = _FASHION if "fashion" in "".join(folder.resolve().parts[-2:]).lower() else ()
    return _source(images, _idx, labels, _idx, classes)


def _idx(path: Path) -> NDArray[np.uint8]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if content[:3] != b"\0\0\x08":
        raise ValueError("It is not an IDX file of bytes.")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def _cifar(meta: Path) -> Source:
    folder, fine = meta.parent, "fine_" * (meta.name == "meta")
    batches = {"train": [folder / "train"], "test": [folder / "test"]}
    if not fine:
        batches = {"train": sorted(folder.glob("data_batch_?")), "test": [folder / "test_batch"]}
    batches = {split: paths for split, paths in batches.items() if paths}

    def images(path: Path) -> NDArray[np.uint8]:
        return np.frombuffer(_unpickled(path)["data"].content, np.uint8).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)

    names = _checked(lambda path: np.array(_unpickled(path)[f"{fine}label_names"]).astype(str), meta)
    return _source(batches, images, batches, lambda path: np.array(_unpickled(path)[f"{fine}labels"]), names.tolist())


class _Inert:
    """Takes the place of NumPy's classes in a pickle, and only keeps an array's bytes."""

    def __init__(self, *_: object) -> None:
        self.content = b""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.content = state[-1]


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        raise pickle.UnpicklingError(f"It asks for {module}.{name}, which could run code.")


def _unpickled(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        fields = _DataOnly(file, encoding="bytes").load()
    return {key.decode() if isinstance(key, bytes) else key: value for key, value in fields.items()}


def _checked(read_file: _Read, path: Path) -> NDArray[Any]:
    try:
        return read_file(path)
    except (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, *_FORMAT_ERRORS) as error:
        raise InputError(f"{path} is not the published file. Download it again. ({error})") from error


def _source(
    images: Mapping[str, list[Path]],
    read_images: _Read,
    labels: Mapping[str, list[Path]],
    read_labels: _Read,
    classes: Sequence[str],
) -> Source:
    values = {
        s: np.concatenate([_checked(read_labels, path) for path in paths]).tolist() for s, paths in labels.items()
    }

    @cache
    def contents(split: str) -> NDArray[np.uint8]:
        pixels = np.concatenate(list(map(partial(_checked, read_images), images[split])))
        if len(pixels) != len(values[split]) or pixels.ndim < 3:
            raise InputError(f"{images[split][0]} does not hold an image for each label. Download it again.")
        return pixels

    return Source(
        fingerprint=keys.digest({split: content_digests(paths) for split, paths in images.items()}),
        labels=values,
        contents=contents,
        place=lambda split, row: f"{split} image {row}",
        classes=classes,
    )
