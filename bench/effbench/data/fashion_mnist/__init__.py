"""The Fashion-MNIST subset that comes with effbench."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from effbench_devices.files import sha256_of

_FILE = Path(__file__).parent / "subset.npz"


class FashionSubset:
    def __init__(self) -> None:
        self.fingerprint = sha256_of(_FILE)
        with np.load(_FILE) as arrays:
            self.classes: tuple[str, ...] = tuple(arrays["classes"].tolist())
            self.labels: Mapping[str, NDArray[np.int64]] = {
                split: arrays[f"{split}_labels"].astype(np.int64) for split in ("train", "validation", "test")
            }

    def pictures(self, split: str) -> Iterator[Image.Image]:
        with np.load(_FILE) as arrays:
            return map(Image.fromarray, arrays[f"{split}_images"][..., 0])
