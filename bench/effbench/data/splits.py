"""Makes the splits that a data set lacks: fixed, stratified, and never through a group."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from effbench.data.source import UNSPLIT, Source, some
from effbench.errors import InputError

T = TypeVar("T")

_HELD_OUT_SHARE = 0.1
_MAX_VALIDATION_IMAGES = 2000  # Of those held out from training, each of which is lost to it.


class Split(NamedTuple):
    origin: str  # The source's split.
    chosen: NDArray[np.bool_]  # Its rows that belong here.

    @property
    def size(self) -> int:
        return int(self.chosen.sum())


class Splits:
    def __init__(self, source: Source, labels: Mapping[str, NDArray[np.int64]], pretrained: bool, trains: bool) -> None:
        self._source, self._labels = source, labels
        self.notes: list[str] = []
        _require_whole_groups(source)
        given = {split: Split(split, np.ones(len(values), bool)) for split, values in labels.items()}
        if UNSPLIT in given and pretrained and not trains:
            given = {"test": given[UNSPLIT]}
            self.notes.append("The data has no splits, so all of it is scored. It should be new to the model.")
        elif UNSPLIT in given and pretrained:
            pretrained = False
            self.notes.append("If the weights were trained on these images, every accuracy here is too high.")
        self.train = given.get("train", given.get(UNSPLIT))
        held_out_count = round(_HELD_OUT_SHARE * self.train.size) if self.train else 0
        if "test" in given:
            self.test = given["test"]
        elif "validation" in given:
            self.test = given.pop("validation")
            self.notes.append("There is no test split, so the validation split serves as one.")
        elif pretrained:
            raise InputError("The data has only training images, which the model has seen. Add a test split.")
        elif test := self._hold_out("test", held_out_count):
            self.test = test
        else:
            units = "groups" if source.groups else "images"
            raise InputError(f"No class has two {units}, so none can be set aside for testing. Add {units}.")
        validation = given.get("validation")
        if not validation and self.train and not pretrained:
            validation = self._hold_out("validation", min(held_out_count, _MAX_VALIDATION_IMAGES))
        self.validation_in_test = validation is None
        self.validation = validation or self._fifth_of_test()

    def _hold_out(self, role: str, count: int) -> Split | None:
        assert self.train is not None
        part = self._part(self.train, count, for_training=True)
        if not part.size:
            return None
        self.train = Split(part.origin, self.train.chosen & ~part.chosen)
        whole = ", in whole groups" if self._source.groups else ""
        self.notes.append(
            f"The {role} split was made by setting aside {part.size:,} training images, from each class alike{whole}."
        )
        return part

    def _fifth_of_test(self) -> Split:
        part = self._part(self.test, max(1, round(self.test.size / 5)), for_training=False)
        if not 0 < part.size < self.test.size:
            units = "group" if self._source.groups else "image"
            raise InputError(f"The test split has one {units}, too few to divide. Add more, or a validation split.")
        self.notes.append(f"The validation split was made from {part.size:,} of the {self.test.size:,} test images.")
        return part

    def _part(self, split: Split, count: int, for_training: bool) -> Split:
        """`for_training`: the rest is trained on, so every class that can should be on both sides."""
        rows, groups = np.flatnonzero(split.chosen), self._source.groups.get(split.origin)
        digests = self._source.digests.get(split.origin)
        # In the order of their contents, files keep their sides when they are renamed or others are added.
        rows = np.array(sorted(rows.tolist(), key=digests.__getitem__) if digests else _shuffled(rows.tolist()), int)
        labels = self._labels[split.origin][rows]
        taken = _stratified(labels, count, for_training)
        if digests:
            taken = _first_of_each_class(labels, np.bincount(labels[taken], minlength=labels.max() + 1))
        if (ties := groups or digests) and len(units := _units([ties[row] for row in rows.tolist()])) < len(rows):
            units = _shuffled(units) if groups else units  # In the order of their first rows, large groups would lead.
            whole = _in_units(labels, units, Counter(labels[taken].tolist()), for_training)
            if whole.any() or self._source.groups:
                taken = whole
        chosen = np.zeros_like(split.chosen)
        chosen[rows[taken]] = True
        return Split(split.origin, chosen)


def _stratified(labels: NDArray[np.int64], count: int, every_class: bool) -> NDArray[np.bool_]:
    """About `count` of the rows, in the proportions of their classes."""
    by_class = np.argsort(labels, kind="stable")
    taken = np.zeros(len(labels), bool)
    taken[by_class[(2 * np.arange(count) + 1) * len(labels) // max(1, 2 * count)]] = True
    if every_class:
        classes, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
        absent = ~np.isin(classes, labels[taken])
        taken[firsts[absent]] = True
        taken[firsts[sizes == 1]] = False
    return taken


def _first_of_each_class(labels: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.bool_]:
    by_class, taken = np.argsort(labels, kind="stable"), np.zeros(len(labels), bool)
    ordered = labels[by_class]
    taken[by_class] = np.arange(len(labels)) - np.searchsorted(ordered, ordered) < counts[ordered]
    return taken


def _units(ties: Sequence[Any]) -> list[list[int]]:
    """The rows that must stay together."""
    units = defaultdict(list)
    for row, tie in enumerate(ties):
        units[(row,) if tie is None else tie].append(row)
    return list(units.values())


def _shuffled(items: list[T]) -> list[T]:
    """RandomState's stream is frozen, so the order is the same with every version of NumPy."""
    return [items[index] for index in np.random.RandomState(0).permutation(len(items)).tolist()]


def _in_units(
    labels: NDArray[np.int64], units: list[list[int]], wanted: Counter[int], every_class: bool
) -> NDArray[np.bool_]:
    """Whole units that come close to the wanted number of each class."""
    taken, numbers = np.zeros(len(labels), bool), labels.tolist()
    left = Counter(numbers)
    have: Counter[int] = Counter()
    # The second round gives a class that is still absent the smallest unit that has it.
    for filling, candidates in enumerate([units, sorted(units, key=len)]):
        for rows in candidates:
            if taken[rows[0]]:
                continue
            held = Counter(numbers[row] for row in rows).items()
            if any(count == left[label] for label, count in held) if every_class else len(rows) == len(labels):
                continue
            if filling:
                helps = any(not have[label] for label, _ in held) if every_class else not have
            else:
                helps = sum(abs(wanted[c] - have[c]) - abs(wanted[c] - have[c] - count) for c, count in held) > 0
            if helps:
                taken[rows] = True
                for label, count in held:
                    have[label] += count
                    left[label] -= count
    return taken


def _require_whole_groups(source: Source) -> None:
    counts = Counter(group for groups in source.groups.values() for group in set(groups) - {None})
    if shared := sorted(str(group) for group, count in counts.items() if count > 1):
        raise InputError(
            f"The group(s) {some(shared)} have images in more than one split, so accuracy would be too high. Move each "
            "into one split, or give the images without splits. If the column means something else, rename it."
        )
