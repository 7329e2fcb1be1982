"""A data set as the rest of effbench sees it: classes, splits, and images of the shape that a model wants."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from effbench import keys
from effbench.data import decoding, fashion_mnist, provenance
from effbench.data.cache import ImageCache
from effbench.data.labels import number_classes
from effbench.data.pictures import SMALL_SIDE, UnreadableError, stored_shape
from effbench.data.source import ImageList, Shape, printable, some
from effbench.data.splits import Split, Splits
from effbench.errors import InputError
from effbench_devices.files import HashedFile
from effbench_methods.plain import Framing

_SAMPLED_PICTURES = 256
_AGREEMENT_IMAGES = 32


class Dataset:
    """Scoring runs over the test images, followed by the validation images unless those are among them."""

    def __init__(
        self,
        listing: ImageList,
        *,
        pretrained: bool,
        trains: bool,
        classes: Sequence[str],
        framing: Framing,
    ) -> None:
        source = listing.source
        self.name, self.framing, self._cache = listing.name, framing, ImageCache(listing.location, source)
        self.classes, self._numbers, own_numbers, label_notes = number_classes(source, classes, pretrained)
        splits = Splits(source, own_numbers, pretrained, trains)
        self._train, self._validation, self._test = splits.train, splits.validation, splits.test
        self.validation_in_test = splits.validation_in_test
        # Unlike `fingerprint`, these two outlive a change to effbench's code.
        self.test_digest = keys.digest([source.fingerprint, self._test.chosen.tobytes(), self.test_labels.tobytes()])
        self.provenance = provenance.of_split(source, splits)
        self._notes = [*source.notes, *label_notes, *splits.notes]
        if self._train and (untested := np.setdiff1d(self._labels(self._train), self.test_labels)).size:
            self._notes.append(f"There is no test image of {some([self.classes[label] for label in untested])}.")
        self.on_decoded: Callable[[int, int], None] | None = None  # For a progress bar.
        labels = {split: numbers.tobytes() for split, numbers in self._numbers.items()}
        self._content = keys.digest([self._cache.key([*self._distinct, self._validation]), self.classes, labels])

    def __str__(self) -> str:
        validation = f"{self._validation.size:,} validation images"
        if self.validation_in_test:
            return f"{self.name}: {self._test.size:,} test images, of which {validation}"
        return f"{self.name}: {self._test.size:,} test and {validation}"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"on_decoded": None}

    @property
    def fingerprint(self) -> str:
        """Changes with any image, label, split or the framing."""
        return keys.digest([self._content, self.framing])

    @property
    def notes(self) -> list[str]:
        """What the user should know, such as the splits that were made. `training` adds any near-duplicates."""
        return [*map(printable, self._notes), *(self._cache.known_duplicates(self._distinct) or ())]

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
        other = copy(self)
        other.framing = framing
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
        files = [self._scored, *([[self._train]] if self._train else [])]
        return sum(self._cache.missing_bytes(splits, shape, self.framing) for splits in files)

    def training(self, shape: Shape) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """N x H x W x C images, mapped from the cache, and their labels."""
        if self._train is None:
            raise InputError(f"{self.name} has no train split. Add one, or measure finished files with bench profile.")
        path = self._decoded([self._train], shape)
        if self.name != fashion_mnist.NAME and self._cache.known_duplicates(self._distinct) is None:
            scored = self._decoded(self._scored, shape)
            sides = [("training", self._train, path, 0), ("test", self._test, scored, 0)]
            if not self.validation_in_test:
                sides.append(("validation", self._validation, scored, self._test.size))
            self._cache.find_duplicates(sides)
        return np.load(path, mmap_mode="r"), self._labels(self._train)

    def validation(self, shape: Shape) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The images that a search may choose on, and their labels."""
        path = self._decoded([self._validation], shape)
        return np.load(path, mmap_mode="r"), self._labels(self._validation)

    def scored_images(self, shape: Shape, sample: bool = False) -> HashedFile:
        """A .npy file of the images to score, or of the first few."""
        first = self._test._replace(chosen=self._test.chosen & (self._test.chosen.cumsum() <= _AGREEMENT_IMAGES))
        return HashedFile.read(self._decoded([first] if sample else self._scored, shape))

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

    @property
    def _distinct(self) -> list[Split]:
        """The splits that share no row."""
        return [self._train, *self._scored] if self._train else self._scored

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
            for picture in self._cache.pictures(Split(self._test.origin, sample)):
                try:
                    shapes.append(stored_shape(picture.content))
                except UnreadableError as error:
                    raise InputError(f"{picture.place()} {error}") from error
        return shapes

    def _labels(self, split: Split) -> NDArray[np.int64]:
        return self._numbers[split.origin][split.chosen]

    def _decoded(self, splits: Sequence[Split], shape: Shape) -> Path:
        return self._cache.decoded(splits, shape, self.framing, self.on_decoded)
