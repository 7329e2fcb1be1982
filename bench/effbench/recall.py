"""Recall by class, and the classes that a variant loses. Top-1 accuracy hides the loss of a rare one."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from effbench.records import ClassesRecord, Hits

_MIN_LOST_IMAGES = 3
_MIN_DROP_POINTS = 10


@dataclass(frozen=True, slots=True)
class ClassChange:
    """One class's test images, and how many of them a variant and the reference get right."""

    name: str
    images: int
    right: int
    reference_right: int
    is_lost: bool

    @property
    def points(self) -> float:
        return 100 * (self.right - self.reference_right) / self.images


class Recall:
    """Compares variants with one reference."""

    def __init__(self, classes: ClassesRecord, reference: Hits) -> None:
        self.names, self._labels = classes.names, np.array(classes.test_labels)
        self._reference = reference.correct
        self.images = np.bincount(self._labels, minlength=len(self.names))
        self.reference_right = self._count(self._reference)
        self._clear_z = NormalDist().inv_cdf(1 - 0.05 / len(self.names))  # Bonferroni's, since every class is tested.
        self._worst: dict[Hits, ClassChange | None] = {}

    def compare(self, hits: Hits) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """For each class, the images that are right, and whether the class is lost.

        It is lost if a quarter of its recall is gone beyond chance, or else half: a rare class has too few images for
        any test.
        """
        correct = hits.correct
        gained, lost = self._count(correct > self._reference), self._count(correct < self._reference)
        net = lost - gained
        large = (net >= _MIN_LOST_IMAGES) & (100 * net >= _MIN_DROP_POINTS * self.images)
        clear = (4 * net >= self.reference_right) & (net > self._clear_z * np.sqrt(gained + lost))
        return self.reference_right - net, large & (clear | (2 * net >= self.reference_right))

    def worst(self, hits: Hits) -> ClassChange | None:
        """The lost class, or else any class, whose recall falls most. None if none falls."""
        if hits not in self._worst:
            right, is_lost = self.compare(hits)
            drops = (self.reference_right - right) / np.maximum(self.images, 1)
            index = int(np.argmax(drops + 2 * is_lost))
            images, ours, theirs = (int(counts[index]) for counts in (self.images, right, self.reference_right))
            change = ClassChange(self.names[index], images, ours, theirs, bool(is_lost[index]))
            self._worst[hits] = change if ours < theirs else None
        return self._worst[hits]

    def _count(self, chosen: NDArray[np.bool_]) -> NDArray[np.intp]:
        return np.bincount(self._labels[np.flatnonzero(chosen)], minlength=len(self.names))
