"""The contract for a place that labelled images come from."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

UNSPLIT = "all"  # Stands for the split of images that come with none.
_SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing", "eval"},
}

Content = Path | bytes | NDArray[Any]  # A picture's file, the bytes of one, or H x W [x C] pixels.


class Shape(NamedTuple):
    height: int
    width: int
    channels: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    """Mappings are by split: UNSPLIT alone, or any of "train", "validation" and "test"."""

    fingerprint: str  # Changes when any image does, and not when the data is copied or moved.
    labels: Mapping[str, Sequence[Any]]  # Names or numbers, as they are stored.
    contents: Callable[[str], Iterable[Content]]  # Of a split, in the order of its labels.
    place: Callable[[str, int], str]  # Where the user finds that row of that split.
    classes: Sequence[str] = ()  # Where the data lists them.
    groups: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # Such as each frame's clip. None for no group.
    digests: Mapping[str, Sequence[bytes]] = field(default_factory=dict)  # Equal for copies of one file.
    notes: Sequence[str] = ()

    @property
    def has_test_images(self) -> bool:
        return bool({"test", "validation"} & self.labels.keys())


@dataclass(frozen=True, slots=True)
class ImageList:
    name: str
    location: Path
    source: Source


def split_named(name: str) -> str | None:
    """The one split that a name such as `seg_train` or `test-00000.parquet` speaks of."""
    words = set(re.split(r"[^a-z]+", name.lower()))
    splits = [split for split, names in _SPLIT_WORDS.items() if names & words]
    return splits[0] if len(splits) == 1 else None


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that systems and tools leave behind."""
    return name.startswith(".") or name.lower() in {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}


def printable(text: str) -> str:
    """A file's name need not be valid text."""
    return text.encode(errors="backslashreplace").decode()


def some(names: Sequence[object], most: int = 5) -> str:
    """The first few, for a message."""
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")
