"""A data set's splits, and its images decoded once into a cache."""

import shutil
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, compress, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from effbench import atomic, keys
from effbench.data.pictures import SMALL_SIDE, suitable_shape, to_array
from effbench.data.source import Shape, Source
from effbench.errors import InputError
from effbench_devices.files import HashedFile
from effbench_devices.folders import cache_folder

_HELD_OUT_SHARE = 0.1
_MAX_VALIDATION_IMAGES = 2000  # Of those held out from training, each of which is lost to it.
_SAMPLED_PICTURES = 256
_AGREEMENT_IMAGES = 32


class Split(NamedTuple):
    origin: str  # The source's split.
    chosen: NDArray[np.bool_]  # Its rows that belong here.


class Dataset:
    """Scoring runs over the test images, followed by the validation images unless those are among them."""

    def __init__(self, name: str, source: Source, pretrained: bool) -> None:
        self.name, self.classes, self._source = name, source.classes, source
        self.notes: list[str] = []  # What the user should know, such as the splits that were made.
        if len(np.unique(np.concatenate(list(source.labels.values())))) < 2:
            raise InputError(f"{name} has images of one class only, and a classifier needs two or more.")
        splits = {split: Split(split, np.ones(len(labels), bool)) for split, labels in source.labels.items()}
        self._train = splits.get("train")
        held_out_count = round(_HELD_OUT_SHARE * len(source.labels.get("train", ())))
        if "test" in splits or "validation" in splits:
            self._test = splits.pop("test" if "test" in splits else "validation")
        elif pretrained:
            raise InputError(f"{name} has only training images, which the model has seen. Add a test split.")
        else:
            self._test = self._hold_out(held_out_count)
        self.validation_in_test = "validation" not in splits and (pretrained or self._train is None)
        if self.validation_in_test:
            self._validation = self._stratified(self._test, round(len(self._test.chosen) / 5))
        elif "validation" in splits:
            self._validation = splits["validation"]
        else:
            self._validation = self._hold_out(min(held_out_count, _MAX_VALIDATION_IMAGES))
        code = keys.code_digest(Path(__file__).parent)
        self.fingerprint = keys.digest([source.fingerprint, self.validation_in_test, code])

    def __str__(self) -> str:
        validation = f"{self._validation.chosen.sum():,} validation images"
        if self.validation_in_test:
            return f"{self.name}: {self._test.chosen.sum():,} test images, of which {validation}"
        return f"{self.name}: {self._test.chosen.sum():,} test and {validation}"

    @property
    def has_training_images(self) -> bool:
        return self._train is not None

    @cached_property
    def shape(self) -> Shape:
        """For a network that is made for small images."""
        return self.shape_for(SMALL_SIDE)

    def shape_for(self, usual_side: int) -> Shape:
        """For a network that is made for images of about that side."""
        return suitable_shape(islice(self._pictures(self._test), _SAMPLED_PICTURES), usual_side)

    @property
    def test_labels(self) -> NDArray[np.int64]:
        return self._labels(self._test)

    def training(self, shape: Shape) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """N x H x W x C images and their labels."""
        if self._train is None:
            raise InputError(f"{self.name} has no train split. Add one, or measure finished files with bench profile.")
        labels = self._labels(self._train)
        return np.load(self._decoded("train", self._pictures(self._train), len(labels), shape), mmap_mode="r"), labels

    def validation(self, shape: Shape) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The images that a search may choose on, and their labels."""
        labels = self._labels(self._validation)
        path = self._decoded("validation", self._pictures(self._validation), len(labels), shape)
        return np.load(path, mmap_mode="r"), labels

    def scored_images(self, shape: Shape, sample: bool = False) -> HashedFile:
        """A .npy file of the images to score, or of the first few."""
        splits = [self._test] if self.validation_in_test else [self._test, self._validation]
        count = min(sum(int(split.chosen.sum()) for split in splits), _AGREEMENT_IMAGES if sample else np.inf)
        pictures = chain.from_iterable(map(self._pictures, splits))
        return HashedFile.read(self._decoded("sample" if sample else "scored", pictures, int(count), shape))

    def grade(self, predicted: NDArray[np.int64]) -> dict[str, NDArray[np.bool_]]:
        """Which predictions are right, on the `test`, `validation` and `held_out` images."""
        test_labels = self.test_labels
        test = predicted[: len(test_labels)] == test_labels
        if self.validation_in_test:
            used = self._validation.chosen[self._test.chosen]
            return {"test": test, "validation": test[used], "held_out": test[~used]}
        validation = predicted[len(test_labels) :] == self._labels(self._validation)
        return {"test": test, "validation": validation, "held_out": test}

    def _labels(self, split: Split) -> NDArray[np.int64]:
        return self._source.labels[split.origin][split.chosen]

    def _pictures(self, split: Split) -> Iterator[Image]:
        yield from compress(self._source.pictures(split.origin), split.chosen)

    def _hold_out(self, count: int) -> Split:
        assert self._train is not None
        part = self._stratified(self._train, count)
        self._train = Split("train", self._train.chosen & ~part.chosen)
        return part

    def _stratified(self, split: Split, count: int) -> Split:
        """A fixed part of the split that keeps the proportions of its classes."""
        rows = np.flatnonzero(split.chosen)
        if count < 1:
            raise InputError(f"The {split.origin} split of {self.name} has {len(rows)} image(s), too few to divide.")
        # RandomState's stream is frozen, so the part is the same with every version of NumPy.
        shuffled = np.random.RandomState(0).permutation(rows)
        by_class = shuffled[np.argsort(self._source.labels[split.origin][shuffled], kind="stable")]
        chosen = np.zeros_like(split.chosen)
        chosen[by_class[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]] = True
        return Split(split.origin, chosen)

    def _decoded(self, role: str, pictures: Iterable[Image], count: int, shape: Shape) -> Path:
        path = cache_folder() / "images" / f"{self.fingerprint}-{role}-{'x'.join(map(str, shape))}.npy"
        size_bytes = count * int(np.prod(shape))
        if path.exists() and path.stat().st_size > size_bytes:
            return path
        with atomic.replacing(path) as partial, partial.open("wb") as file:
            if size_bytes > shutil.disk_usage(path.parent).free:
                raise InputError(
                    f"The decoded images need {size_bytes / 1e6:,.0f} MB in {path.parent}. "
                    "Free some space, or move the cache with EFFBENCH_HOME."
                )
            header = {"descr": "|u1", "fortran_order": False, "shape": (count, *shape)}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(to_array(picture, shape).tobytes() for picture in islice(pictures, count))
        return path
