"""A source's pictures, decoded once for each shape and framing into the user's cache."""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import numpy as np

from effbench import atomic, keys
from effbench.data import decoding, duplicates
from effbench.data.decoding import Picture
from effbench.data.layouts import read_source
from effbench.data.source import Shape, Source, printable
from effbench.data.splits import Split
from effbench.errors import InputError
from effbench_devices.folders import cache_folder
from effbench_methods.plain import Framing


class ImageCache:
    def __init__(self, location: Path, source: Source) -> None:
        self._location, self._fingerprint = location.resolve(), source.fingerprint
        self.source = source
        # Other labels or groups give other splits, whose files are to replace the old ones.
        columns = [ascii(list(map(str, each))) for each in (*source.labels.values(), *source.groups.values())]
        self._edition = keys.digest([source.fingerprint, columns, keys.code_digest(Path(__file__).parent)])

    def __getstate__(self) -> dict[str, Any]:
        """Another process lists the images again, and only if it has to decode some."""
        return {name: value for name, value in vars(self).items() if name != "source"}

    @cached_property
    def source(self) -> Source:
        source = read_source(self._location)
        if source.fingerprint != self._fingerprint:
            raise InputError(f"{self._location} has changed since the run began. Run the command again.")
        return source

    def key(self, splits: Sequence[Split]) -> str:
        """Of those pictures, and of the code that reads them."""
        rows = [(split.origin, split.chosen.tobytes()) for split in splits]
        return keys.digest([self._fingerprint, rows, keys.code_digest(Path(__file__).parent)])

    def pictures(self, split: Split) -> Iterator[Picture]:
        for row, content in compress(enumerate(self.source.contents(split.origin)), split.chosen.tolist()):
            yield Picture(content, partial(self.source.place, split.origin, row))

    def missing_bytes(self, splits: Sequence[Split], shape: Shape, framing: Framing) -> int:
        size_bytes, path = sum(split.size for split in splits) * math.prod(shape), self._path(splits, shape, framing)
        return 0 if path.exists() and path.stat().st_size > size_bytes else size_bytes

    def decoded(
        self, splits: Sequence[Split], shape: Shape, framing: Framing, on_decoded: Callable[[int, int], None] | None
    ) -> Path:
        """A .npy file of the splits' images, one after the other."""
        path, count = self._path(splits, shape, framing), sum(split.size for split in splits)
        if self.missing_bytes(splits, shape, framing):
            # Otherwise each picture added to a folder would leave another whole copy of it in the cache.
            for outdated in set(self._folder.parent.glob("*")) - {self._folder}:
                shutil.rmtree(outdated, ignore_errors=True)
            pictures = islice(chain.from_iterable(map(self.pictures, splits)), count)
            decoding.decode(path, pictures, count, shape, framing, on_decoded)
        return path

    def known_duplicates(self, splits: Sequence[Split]) -> list[str] | None:
        """None until `find_duplicates` has run for them, in this run or an earlier one."""
        path = self._duplicates_path(splits)
        return path.read_text("utf-8").splitlines() if path.exists() else None

    def find_duplicates(self, sides: Sequence[tuple[str, Split, Path, int]]) -> None:
        """For each split: its role, itself, its decoded file and its first row there."""

        def place(split: Split, index: int) -> str:
            return self.source.place(split.origin, int(np.flatnonzero(split.chosen)[index]))

        notes = duplicates.notes(
            [
                duplicates.Side(role, path, range(first, first + split.size), partial(place, split))
                for role, split, path, first in sides
            ]
        )
        atomic.write(self._duplicates_path([split for _, split, _, _ in sides]), printable("\n".join(notes)).encode())

    @property
    def _folder(self) -> Path:
        return cache_folder() / "images" / keys.digest(ascii(self._location)) / self._edition

    def _path(self, splits: Sequence[Split], shape: Shape, framing: Framing) -> Path:
        return self._folder / f"{keys.digest([self.key(splits), framing])}-{'x'.join(map(str, shape))}.npy"

    def _duplicates_path(self, splits: Sequence[Split]) -> Path:
        return self._folder / f"{self.key(splits)}-duplicates.txt"
