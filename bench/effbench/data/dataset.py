"""A data set's splits, and its images decoded once into a cache."""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from effbench import atomic, keys
from effbench.data import decoding, duplicates, fashion_mnist
from effbench.data.decoding import Picture
from effbench.data.duplicates import Side
from effbench.data.labels import number_classes
from effbench.data.layouts import read_source
from effbench.data.pictures import SMALL_SIDE, UnreadableError, stored_shape
from effbench.data.source import Shape, Source
from effbench.data.splits import Split, Splits
from effbench.errors import InputError
from effbench_devices.files import HashedFile
from effbench_devices.folders import cache_folder
from effbench_methods.plain import Framing

_SAMPLED_PICTURES = 256
_AGREEMENT_IMAGES = 32


class Dataset:
    """Scoring runs over the test images, followed by the validation images unless those are among them."""

    def __init__(
        self,
        name: str,
        location: Path,
        *,
        pretrained: bool,
        trains: bool,
        classes: Sequence[str],
        framing: Framing,
    ) -> None:
        self._source = source = read_source(location)
        self.name, self.framing, self._location = _printable(name), framing, location.resolve()
        self.classes, self._numbers, label_notes = number_classes(source, classes, pretrained)
        splits = Splits(source, self._numbers, pretrained, trains)
        self._train, self._validation, self._test = splits.train, splits.validation, splits.test
        self.validation_in_test = splits.validation_in_test
        self._notes = [*source.notes, *label_notes, *splits.notes]
        self.on_decoded: Callable[[int, int], None] | None = None  # For a progress bar.
        self._version = _version_of(source)
        labels = {split: numbers.tobytes() for split, numbers in self._numbers.items()}
        parts = [
            split and (split.origin, split.chosen.tobytes()) for split in (self._train, self._validation, self._test)
        ]
        self._content = keys.digest([self._version, self.classes, labels, parts])

    def __str__(self) -> str:
        validation = f"{self._validation.size:,} validation images"
        if self.validation_in_test:
            return f"{self.name}: {self._test.size:,} test images, of which {validation}"
        return f"{self.name}: {self._test.size:,} test and {validation}"

    def __getstate__(self) -> dict[str, Any]:
        """Another process lists the images again, and only if it has to decode some."""
        return {name: value for name, value in vars(self).items() if name != "_source"} | {"on_decoded": None}

    @property
    def fingerprint(self) -> str:
        """Changes with any image, label, split or the framing."""
        return keys.digest([self._content, self.framing])

    @property
    def notes(self) -> list[str]:
        """What the user should know, such as the splits that were made. `training` adds any near-duplicates."""
        found = self._duplicates_path.read_text("utf-8").splitlines() if self._duplicates_path.exists() else []
        return [*map(_printable, self._notes), *found]

    @property
    def counts(self) -> dict[str, int]:
        """Images by split. With `validation_in_test`, the validation images are counted among the test images too."""
        train = self._train.size if self._train else 0
        return {"train": train, "validation": self._validation.size, "test": self._test.size}

    @property
    def has_training_images(self) -> bool:
        return self._train is not None

    def framed(self, framing: Framing) -> "Dataset":
        """The same images, for a model that wants them framed in another way."""
        other = object.__new__(Dataset)
        vars(other).update(vars(self), framing=framing)
        return other

    @property
    def usual_size(self) -> Shape:
        """The median size of the stored pictures, from the headers of a sample."""
        heights, widths, channels = zip(*self._sampled_shapes, strict=True)
        return Shape(int(np.median(heights)), int(np.median(widths)), max(channels))

    @property
    def shape(self) -> Shape:
        """For a network that is made for small images."""
        return self.shape_for(SMALL_SIDE)

    def shape_for(self, usual_side: int) -> Shape:
        """The pictures' own size if they share one, of at most twice the usual side. Otherwise the usual square."""
        usual = self.usual_size
        if len({shape[:2] for shape in self._sampled_shapes}) > 1 or max(usual[:2]) > 2 * usual_side:
            return Shape(usual_side, usual_side, usual.channels)
        return usual

    @property
    def test_labels(self) -> NDArray[np.int64]:
        return self._labels(self._test)

    @property
    def scored_labels(self) -> NDArray[np.int64]:
        return np.concatenate([self._labels(split) for split in self._scored])

    def undecoded_bytes(self, shape: Shape) -> int:
        """What `training` and `scored_images` have still to write into the cache."""
        roles = {"scored": len(self.scored_labels), "train": self.counts["train"]}
        missing = [
            count for role, count in roles.items() if not decoding.is_whole(self._path(role, shape), count, shape)
        ]
        return sum(missing) * math.prod(shape)

    def training(self, shape: Shape) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """N x H x W x C images, mapped from the cache, and their labels."""
        if self._train is None:
            raise InputError(f"{self.name} has no train split. Add one, or measure finished files with bench profile.")
        path = self._decoded("train", [self._train], shape)
        if self.name != fashion_mnist.NAME and not self._duplicates_path.exists():
            atomic.write(self._duplicates_path, _printable("\n".join(self._duplicate_notes(path, shape))).encode())
        return np.load(path, mmap_mode="r"), self._labels(self._train)

    def validation(self, shape: Shape) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The images that a search may choose on, and their labels."""
        path = self._decoded("validation", [self._validation], shape)
        return np.load(path, mmap_mode="r"), self._labels(self._validation)

    def scored_images(self, shape: Shape, sample: bool = False) -> HashedFile:
        """A .npy file of the images to score, or of the first few."""
        most = _AGREEMENT_IMAGES if sample else None
        return HashedFile.read(self._decoded("sample" if sample else "scored", self._scored, shape, most))

    def grade(
        self, predicted: NDArray[np.int64], outputs: NDArray[np.int64] | None = None
    ) -> dict[str, NDArray[np.bool_]]:
        """Which predictions are right, on the `test`, `validation` and `held_out` images.

        `outputs` is the model's number for each class, where that is not the data's.
        """
        wanted = self.scored_labels if outputs is None else outputs[self.scored_labels]
        test, validation = np.split(predicted == wanted, [self._test.size])
        if self.validation_in_test:
            used = self._validation.chosen[self._test.chosen]
            return {"test": test, "validation": test[used], "held_out": test[~used]}
        return {"test": test, "validation": validation, "held_out": test}

    @cached_property
    def _source(self) -> Source:
        source = read_source(self._location)
        if _version_of(source) != self._version:
            raise InputError(f"{self._location} has changed since the run began. Run the command again.")
        return source

    @property
    def _folder(self) -> Path:
        return cache_folder() / "images" / keys.digest(ascii(self._location)) / self._version

    @property
    def _duplicates_path(self) -> Path:
        return self._folder / f"{self._content}-duplicates.txt"

    @property
    def _scored(self) -> list[Split]:
        return [self._test] if self.validation_in_test else [self._test, self._validation]

    @cached_property
    def _sampled_shapes(self) -> list[Shape]:
        # Spread over the split, since one class may be grey or of one size where the others are not.
        sample = np.zeros_like(self._test.chosen)
        sample[np.linspace(0, len(sample) - 1, _SAMPLED_PICTURES).round().astype(int)] = True
        shapes = []
        with decoding.quietly():
            for picture in self._pictures(Split(self._test.origin, sample)):
                try:
                    shapes.append(stored_shape(picture.content))
                except UnreadableError as error:
                    raise InputError(f"{picture.place()} {error}") from error
        return shapes

    def _labels(self, split: Split) -> NDArray[np.int64]:
        return self._numbers[split.origin][split.chosen]

    def _pictures(self, split: Split) -> Iterator[Picture]:
        for row, content in compress(enumerate(self._source.contents(split.origin)), split.chosen.tolist()):
            yield Picture(content, partial(self._source.place, split.origin, row))

    def _path(self, role: str, shape: Shape) -> Path:
        return self._folder / f"{self.fingerprint}-{role}-{'x'.join(map(str, shape))}.npy"

    def _decoded(self, role: str, splits: Sequence[Split], shape: Shape, most: int | None = None) -> Path:
        path, count = self._path(role, shape), sum(split.size for split in splits)
        count, done = min(count, most or count), 0

        def advance(more: int) -> None:
            nonlocal done
            done += more
            if self.on_decoded:
                self.on_decoded(done, count)

        if not decoding.is_whole(path, count, shape):
            # Otherwise each picture added to a folder would leave another whole copy of it in the cache.
            for outdated in set(self._folder.parent.glob("*")) - {self._folder}:
                shutil.rmtree(outdated, ignore_errors=True)
            pictures = islice(chain.from_iterable(map(self._pictures, splits)), count)
            decoding.decode(path, pictures, count, shape, self.framing, advance)
        return path

    def _duplicate_notes(self, train_path: Path, shape: Shape) -> list[str]:
        assert self._train is not None
        scored_path = self._decoded("scored", self._scored, shape)

        def side(role: str, split: Split, path: Path, first: int = 0) -> Side:
            rows = np.flatnonzero(split.chosen).tolist()
            return Side(
                role, path, range(first, first + len(rows)), lambda at: self._source.place(split.origin, rows[at])
            )

        sides = [side("training", self._train, train_path), side("test", self._test, scored_path)]
        if not self.validation_in_test:
            sides.insert(1, side("validation", self._validation, scored_path, self._test.size))
        return duplicates.notes(sides)


def _version_of(source: Source) -> str:
    return keys.digest([source.fingerprint, keys.code_digest(Path(__file__).parent)])


def _printable(text: str) -> str:
    """A file's name need not be valid text."""
    return text.encode(errors="backslashreplace").decode()
