"""The contract for a place that labelled images come from."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image


class Shape(NamedTuple):
    height: int
    width: int
    channels: int


class Source(Protocol):
    fingerprint: str  # Changes when any image or label does.
    classes: tuple[str, ...]
    labels: Mapping[str, NDArray[np.int64]]  # By split: any of "train", "validation" and "test".

    def pictures(self, split: str) -> Iterator[Image]:
        """In the order of the labels."""
