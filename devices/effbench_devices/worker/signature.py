"""Works out how a classifier takes its images, and puts pixels in that form."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence

import numpy as np

from .errors import JobError
from .wire import Message

_CHANNEL_COUNTS = (1, 3)


class Signature(NamedTuple):
    layout: str  # The input's axes. F is an image's pixels in a row.
    dtype: str
    batch: int | None  # None where the size is free.
    channels: int
    height: int | None
    width: int | None

    def shape(self, batch: int, resolution: Sequence[int] | None) -> tuple[int, int, int, int]:
        """N, H, W and C of the pixels to supply."""
        height, width = self.height, self.width
        if height is None or width is None:
            if resolution is None:
                raise JobError("The file takes images of any size. Name one with --resolution.")
            height, width = height or resolution[0], width or resolution[1]
        if self.batch not in (None, batch):
            raise JobError(f"The file's batch size is fixed at {self.batch}. Use --batch {self.batch}, not {batch}.")
        return batch, height, width, self.channels

    def input_shape(self, batch: int, resolution: Sequence[int] | None) -> tuple[int, ...]:
        sizes = dict(zip("NHWC", self.shape(batch, resolution)))
        sizes["F"] = sizes["H"] * sizes["W"]
        return tuple(sizes[axis] for axis in self.layout)

    def prepare(self, pixels: Any, preprocessing: Message | None) -> Any:
        """From N x H x W x C bytes to the file's input: (pixel / scale - mean) / std."""
        dtype = np.dtype(self.dtype)
        if preprocessing is None:  # Floats run from 0 to 1, and integers span a byte.
            preprocessing = {"scale": 255 if dtype.kind == "f" else 1, "mean": [128 * (dtype == np.int8)], "std": [1]}
        mean, std = (np.array(preprocessing[name], np.float32) for name in ("mean", "std"))
        if not {len(mean), len(std)} <= {1, self.channels}:
            raise JobError(f"The file has {self.channels} input channel(s). Give --mean and --std that many values.")
        values = (pixels.astype(np.float32) / np.float32(preprocessing["scale"]) - mean) / std
        if dtype.kind != "f":
            values = np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
        if self.layout == "NF":
            values = values.reshape(len(values), -1)
        else:
            unused = [axis for axis in "NHWC" if axis not in self.layout]  # These have size 1.
            values = values.transpose(["NHWC".index(axis) for axis in [*unused, *self.layout]])[(0,) * len(unused)]
        return np.ascontiguousarray(values, dtype)


def infer(dimensions: Sequence[object], dtype: str) -> Signature:
    """`dimensions` holds an integer for each fixed size, and anything else for a free one."""
    sizes = [size if isinstance(size, int) and size > 0 else None for size in dimensions]
    layout = None
    if len(sizes) == 4:
        layout = "NCHW" if sizes[1] in _CHANNEL_COUNTS else "NHWC" if sizes[3] in _CHANNEL_COUNTS else None
    elif len(sizes) == 3:
        layout = "CHW" if sizes[0] == 3 else "HWC" if sizes[2] in _CHANNEL_COUNTS else "NHW"
    elif len(sizes) == 2 and sizes[1] and math.isqrt(sizes[1]) ** 2 == sizes[1]:
        return Signature("NF", dtype, sizes[0], 1, math.isqrt(sizes[1]), math.isqrt(sizes[1]))
    if layout is None:
        raise JobError(f"The input's shape, {list(dimensions)}, is not that of grey or RGB images.")
    named = dict(zip(layout, sizes))
    return Signature(layout, dtype, named.get("N", 1), named.get("C") or 1, named["H"], named["W"])
