""".npz files, which are read a picture at a time and never unpickled."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from effbench import keys
from effbench.data.digests import content_digests
from effbench.data.pictures import MAX_PIXELS
from effbench.data.source import UNSPLIT, Source, some, split_named
from effbench.errors import InputError

_ROLE_WORDS = {
    "classes": {"classes", "names"},
    "groups": {"group", "groups"},
    "labels": {"y", "label", "labels", "target", "targets"},
    "images": {"x", "image", "images", "img", "imgs", "data"},
}
_UNNAMED = {"arr_0": "images", "arr_1": "labels"}
_CHANNEL_COUNTS = (1, 3, 4)

_Member = tuple[Path, str]  # A file, and an array's name in it.


def read(paths: Sequence[Path]) -> Source:
    """One file, or a file for each split."""
    members: dict[str, dict[str, _Member]] = {role: {} for role in _ROLE_WORDS}
    for path in paths:
        with _opened(path) as file:
            names = list(file.files)
        for name in names:
            words = set(re.split(r"[^a-z]+", name.lower()))
            if "names" in words and words & {"file", "files", "image", "images", "img", "sample"}:
                continue
            role = _UNNAMED.get(name) or next((role for role, known in _ROLE_WORDS.items() if known & words), None)
            split = split_named(name) or (len(paths) > 1 and split_named(path.stem)) or UNSPLIT
            if role and members[role].setdefault(split, (path, name)) != (path, name):
                raise InputError(f"Both {members[role][split][1]} and {name} in {path} look like {role}. Keep one.")
    images = {split: member for split, member in members["images"].items() if split in members["labels"]}
    if not images or (UNSPLIT in images and len(images) > 1):
        raise InputError(
            f"{paths[-1]} needs arrays named like images and labels, or x_train and y_train. It has {some(names, 9)}."
        )
    labels = {split: _column(members["labels"][split], images[split], True) for split in images}
    groups = {split: _column(member, images[split]) for split, member in members["groups"].items() if split in images}
    classes = {tuple(map(str, _listed(_load(member).ravel()))) for member in members["classes"].values()}
    if len(classes) > 1:
        raise InputError(f"The files beside {paths[0]} list different classes. Save all splits with one list of names.")
    white = cache(lambda: _white(list(images.values())))
    return Source(
        fingerprint=keys.digest([content_digests(paths), {split: name for split, (_, name) in images.items()}]),
        labels=labels,
        contents=lambda split: (_as_bytes(picture, white()) for picture in _pictures(images[split])),
        place=lambda split, row: f"{images[split][1]}[{row}] of {images[split][0]}",
        classes=next(iter(classes), ()),
        groups=groups,
        notes=[
            f"Left out {name}, which has no labels." for s, (_, name) in members["images"].items() if s not in images
        ],
    )


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            yield file
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects, which could run code. Save plain arrays of numbers or text "
            f"with numpy.savez. ({error})"
        ) from error


def _load(member: _Member) -> NDArray[Any]:
    with _opened(member[0]) as file:
        return np.asarray(file[member[1]])


def _listed(values: NDArray[Any]) -> list[Any]:
    return list((np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values).tolist())


def _column(member: _Member, images: _Member, may_be_one_hot: bool = False) -> list[Any]:
    values = _load(member)
    with _stream(images) as (_, shape, _, _):
        count = shape[0]
    if may_be_one_hot and values.ndim == 2 and values.shape[1] > 1 and ((values == 1).sum(axis=1) == 1).all():
        values = (values == 1).argmax(axis=1)
    if values.size != count or not count:
        raise InputError(
            f"{member[1]} in {member[0]} has the shape {values.shape}. It needs a value for each of {count:,} images."
        )
    return _listed(values.ravel())


@contextmanager
def _stream(member: _Member) -> Iterator[tuple[Any, tuple[int, ...], bool, np.dtype[Any]]]:
    """An open array of pictures, at its first value, with its shape, whether it is in Fortran order, and its type."""
    path, name = member
    with _opened(path) as file, file.zip.open(f"{name}.npy") as stream:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
        is_pictures = len(shape) == 3 or (len(shape) == 4 and {shape[1], shape[3]} & {*_CHANNEL_COUNTS})
        if not is_pictures or dtype.kind not in "buif" or 0 in shape[1:]:
            raise InputError(
                f"{name} in {path} holds {dtype} in the shape {shape}. It needs numbers in the shape N x H x W, "
                "N x H x W x C or N x C x H x W."
            )
        if math.prod(sorted(shape[1:])[-2:]) > MAX_PIXELS:
            raise InputError(f"The pictures in {path} have more than {MAX_PIXELS:,} pixels. Scale them down.")
        yield stream, shape, is_fortran, dtype


def _pictures(member: _Member) -> Iterator[NDArray[Any]]:
    with _stream(member) as (stream, (count, *sides), is_fortran, dtype):
        size_bytes = math.prod(sides) * dtype.itemsize
        rows = (np.frombuffer(stream.read(size_bytes), dtype).reshape(sides) for _ in range(count))
        for picture in _load(member) if is_fortran else rows:
            yield picture.transpose(1, 2, 0) if len(sides) == 3 and sides[2] not in _CHANNEL_COUNTS else picture


def _white(members: Sequence[_Member]) -> int:
    """The value of a white pixel. It is found over all splits, since a dark one could mislead."""
    low, high, kinds = 0.0, 0.0, set()
    for member in members:
        with _stream(member) as (_, _, _, dtype):
            kinds.add(dtype.name)
        for picture in _pictures(member) if dtype != np.uint8 else ():
            low, high = np.minimum(low, picture.min()), np.maximum(high, picture.max())
    white = 65535 if kinds == {"uint16"} and high > 255 else 255 if high > 1.001 else 1
    if not (low >= -0.001 and high <= white + 0.001):
        raise InputError(
            f"The pixels in {members[0][0]} run from {low:g} to {high:g}. Save them before they are normalised, "
            "from 0 to 255 or from 0 to 1."
        )
    return white


def _as_bytes(picture: NDArray[Any], white: int) -> NDArray[np.uint8]:
    return picture if picture.dtype == np.uint8 else np.rint(picture * (255 / white)).clip(0, 255).astype(np.uint8)
