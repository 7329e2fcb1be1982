"""Numbers the classes, so that a label means the same in every split and in the model."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from effbench.data.source import UNSPLIT, Source, printable, some
from effbench.errors import InputError

_MAX_CLASSES = 100_000
_LABEL_COLUMNS = ("label", "labels", "finelabel", "class", "classname", "labelname", "category", "target")
_GROUP_COLUMNS = ("group", "groupid")
_CONTROLS = re.compile(r"[\x00-\x1f\ufeff]")


class Numbered(NamedTuple):
    classes: tuple[str, ...]
    labels: dict[str, NDArray[np.int64]]  # By split.
    own_labels: dict[str, NDArray[np.int64]]  # In the data's own order of classes, so that no model moves a split.
    notes: list[str]


def column_named(header: Sequence[str], names: Iterable[str]) -> int | None:
    """The position of the first of those columns that is there, whatever its case and spacing."""
    plain = [re.sub(r"[\W_]", "", title).lower() for title in header]
    return next((plain.index(name) for name in names if name in plain), None)


def label_column(header: Sequence[str]) -> int | None:
    return column_named(header, _LABEL_COLUMNS)


def group_column(header: Sequence[str]) -> int | None:
    return column_named(header, _GROUP_COLUMNS)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from error


def read_class_file(path: Path) -> tuple[str, ...]:
    """A name on each line, in the order of the model's outputs."""
    if not path.is_file():
        raise InputError(f"The class file {path} does not exist. Name a text file with a class on each line.")
    names = tuple(filter(None, map(_tidy, read_text(path).splitlines())))
    if len(names) < 2:
        raise InputError(f"{path} names {len(names)} class(es). Put each class on a line of its own.")
    return names


def number_classes(source: Source, given: Sequence[str], pretrained: bool) -> Numbered:
    """`given` are the names of the model's outputs, where the user supplied them."""
    only_scored = not {"train", UNSPLIT} & source.labels.keys()
    classes, numbers, notes = _own_classes(source, keep_gaps=pretrained or only_scored or bool(given))
    labels = {}
    for split, values in source.labels.items():
        labels[split] = np.array([numbers.get(value, -1) for value in values], np.int64)
        for row in np.flatnonzero(labels[split] < 0)[:1].tolist():
            raise InputError(
                f"{source.place(split, row)} has the label {values[row]!r}, which is not one of the {len(classes)} "
                f"classes ({some(classes)}). Correct or remove it."
            )
    used = np.unique(np.concatenate(list(labels.values())))
    if len(used) < 2:
        raise InputError(f"The data has images of one class only ({classes[used[0]]}). A classifier needs two or more.")
    # A name that training lacks cannot be learned, and would shift the numbers after it away from a model's.
    if "train" in labels and not (
        source.classes or (pretrained and (given or classes == tuple(_counting(len(classes)))))
    ):
        for split, numbers_used in labels.items():
            if unknown := [classes[number] for number in np.setdiff1d(numbers_used, labels["train"])]:
                raise InputError(
                    f"The {split} split has images of {some(unknown)}, which the train split lacks. "
                    "Correct the name, or add training images."
                )
    if given:
        outputs = outputs_for(classes, used, given, "--classes")
        return Numbered(tuple(given), {split: outputs[numbers] for split, numbers in labels.items()}, labels, notes)
    if pretrained and _are_numbers(classes) and list(classes) != sorted(classes, key=int):
        notes.append(
            f"The classes are in the order of their names ({some(classes)}), as in torchvision's ImageFolder. "
            "If the model has another order, give it with --classes."
        )
    return Numbered(classes, labels, labels, notes)


def outputs_for(classes: Sequence[str], used: Iterable[int], outputs: Sequence[str], owner: str) -> NDArray[np.int64]:
    """For each of the data's classes, the model's output of that name. Every `used` class must have one."""
    if tuple(classes) == tuple(outputs) or (list(outputs) == _counting(len(classes)) and not _are_numbers(classes)):
        return np.arange(len(classes))
    if _are_numbers(classes) and not _are_numbers(outputs) and not set(classes) & set(outputs):
        # The data has class numbers, perhaps padded with zeros, and no names.
        classes, outputs = [str(int(name)) for name in classes], _counting(len(outputs))
    keys = Counter(map(_key, outputs))
    numbers = {_key(name): number for number, name in enumerate(outputs) if keys[_key(name)] == 1}
    numbers |= {
        name: number for number, name in enumerate(outputs) if keys[_key(name)] > 1 and outputs.count(name) == 1
    }
    found = np.array([numbers.get(_key(name), numbers.get(name, -1)) for name in classes], np.int64)
    if missing := [classes[number] for number in used if found[number] < 0]:
        raise InputError(
            f"The data has images of {some(missing)}, which {owner} must name exactly once. "
            f"It names {some(outputs)}. Make the names agree."
        )
    return found


def _own_classes(source: Source, keep_gaps: bool) -> tuple[tuple[str, ...], dict[Any, int], list[str]]:
    """The class names, the class number of each stored label, and notes.

    `keep_gaps`: a whole number is the position of a model's output, so those without images keep their places.
    """
    counts = Counter(chain.from_iterable(source.labels.values()))
    names = [value for value, _ in counts.most_common() if isinstance(value, str) and _tidy(value)]
    if not names:
        whole = sorted(int(value) for value in counts if isinstance(value, int | float) and value % 1 == 0)
        if source.classes or (keep_gaps and whole and whole[0] >= 0 and whole[-1] < _MAX_CLASSES):
            classes = tuple(source.classes or _counting(whole[-1] + 1))
            return classes, {number: number for number in range(len(classes))}, []
        whole = [number for number in whole if number >= 0 or whole == [-1, 1]]  # Otherwise -1 is "unlabelled".
        return tuple(map(str, whole)), {value: number for number, value in enumerate(whole)}, []
    spellings = {_key(name): _tidy(name) for name in [*reversed(names), *source.classes]}  # The commonest wins.
    classes = tuple(source.classes or sorted(spellings.values()))
    positions = {_key(name): number for number, name in enumerate(classes)}
    numbers = {name: positions[_key(name)] for name in names if _key(name) in positions}
    merged = sorted({f"{_tidy(name)} as {classes[n]}" for name, n in numbers.items() if _tidy(name) != classes[n]})
    return classes, numbers, [f"Names that differ only in case are one class: {some(merged)}."] if merged else []


def _tidy(name: str) -> str:
    """macOS stores an accent apart from its letter."""
    return " ".join(unicodedata.normalize("NFC", _CONTROLS.sub(" ", printable(name))).split())


def _key(name: str) -> str:
    tidy = _tidy(name)
    return tidy.casefold() if len(tidy) > 1 else tidy  # In a set of letters, A and a are two classes.


def _counting(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def _are_numbers(names: Sequence[str]) -> bool:
    return all(name.isdecimal() for name in names)
