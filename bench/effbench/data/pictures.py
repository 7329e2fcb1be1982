"""Turns pictures of any size and mode into arrays of one shape."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from effbench.data.source import Shape

_GREY_MODES = {"1", "L", "LA", "I", "I;16", "I;16B", "I;16L"}
SMALL_SIDE = 32


def to_array(picture: Image.Image, shape: Shape) -> NDArray[np.uint8]:
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit values at 255.
        picture = Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
    picture = picture.convert("L" if shape.channels == 1 else "RGB")
    if picture.size != (shape.width, shape.height):
        picture = picture.resize((shape.width, shape.height), Image.Resampling.BILINEAR)
    return np.asarray(picture).reshape(shape)


def suitable_shape(sample: Iterable[Image.Image], usual_side: int) -> Shape:
    """The pictures' own size if they share one, of at most twice the usual side. Otherwise the usual square."""
    kinds = {(picture.size, picture.mode) for picture in sample}
    (width, height), *other_sizes = {size for size, _ in kinds}
    if other_sizes or max(width, height) > 2 * usual_side:
        width = height = usual_side
    return Shape(height, width, 1 if all(mode in _GREY_MODES for _, mode in kinds) else 3)
