"""Turns pictures of any size and mode into arrays of one shape, as a viewer shows them."""

import io
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from effbench.data.source import Content, Shape
from effbench_methods.plain import Framing

SMALL_SIDE = 32
MAX_PIXELS = 170_000_000  # Just under the point at which Pillow refuses.
# Pillow hands some other formats, such as EPS, to programs that would run them.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
_NEEDS_PLUGIN = (".heic", ".heif")
_COMMON_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
SUFFIXES = (*_COMMON_SUFFIXES, ".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm", *_NEEDS_PLUGIN)
_GREY_MODES = {"1", "L", "LA", "F", "I", "I;16", "I;16B", "I;16L"}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_QUARTER_TURNS = (5, 6, 7, 8)
_LEAST_DRAFT_SIDE = 128
_HUGE_PIXELS = 16_000_000
_one_huge_picture = threading.Lock()  # Keeps memory from growing with the number of threads.


class UnreadableError(Exception):
    """The message completes a sentence that starts with the picture's place."""


class TooLargeError(UnreadableError):
    pass


def stored_shape(content: Content) -> Shape:
    """Read from the header, where the format allows."""
    with _opened(content) as picture:
        width, height = picture.size
        if picture.format != "TIFF" and "exif" in picture.info and _orientation(picture) in _QUARTER_TURNS:
            width, height = height, width
        return Shape(height, width, 1 if picture.mode in _GREY_MODES else 3)


def to_array(content: Content, shape: Shape, framing: Framing) -> NDArray[np.uint8]:
    if isinstance(content, np.ndarray) and not framing.crop_share and np.atleast_3d(content).shape == shape:
        return content.reshape(shape)
    with _opened(content) as picture:
        small = _framed(picture, shape, framing)
        if to_srgb := "icc_profile" in picture.info and _to_srgb(picture.info["icc_profile"], small.mode):
            small = to_srgb.apply(small)
        mode = "L" if shape.channels == 1 else "RGB"
        return np.frombuffer((small if small.mode == mode else small.convert(mode)).tobytes(), np.uint8).reshape(shape)


@contextmanager
def _opened(content: Content) -> Iterator[Image.Image]:
    try:
        if isinstance(content, np.ndarray):
            picture = Image.fromarray(content[..., 0] if content.shape[2:] == (1,) else content)
        else:
            picture = Image.open(io.BytesIO(content) if isinstance(content, bytes) else content, formats=_formats())
        with picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield picture
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"has more than {MAX_PIXELS:,} pixels. Scale it down.") from error
    except PermissionError as error:
        raise UnreadableError("may not be read by you. Change its permissions.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        if getattr(content, "suffix", "").lower() in _NEEDS_PLUGIN:
            raise UnreadableError("is a HEIF picture, which cannot be read. Convert it to JPEG.") from error
        raise UnreadableError("holds no readable image, or is cut short. Replace or remove it.") from error


@cache
def _formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _orientation(picture: Image.Image) -> Any:
    try:
        return picture.getexif().get(ExifTags.Base.Orientation, 1)
    except (OSError, ValueError, SyntaxError):  # A viewer ignores damaged tags.
        return 1


def _framed(picture: Image.Image, shape: Shape, framing: Framing) -> Image.Image:
    # A JPEG decodes several times faster at a half, a quarter or an eighth of its size.
    side = max(math.ceil(max(shape[:2]) / (framing.crop_share or 1)), _LEAST_DRAFT_SIDE)
    size, draft = picture.size, picture.draft(None, (side, side))
    with _one_huge_picture if picture.width * picture.height > _HUGE_PIXELS else nullcontext():
        picture.load()
        orientation = _orientation(picture)
        wanted = (shape.height, shape.width) if orientation in _QUARTER_TURNS else (shape.width, shape.height)
        # The last row and column of a draft may lie partly outside the picture.
        size, extent = (size, draft[1][2:]) if draft else (picture.size, picture.size)
        part = _central_part(size, wanted, framing.crop_share) if framing.crop_share else (0, 0, 1, 1)
        left, top, right, bottom = (share * side for share, side in zip(part, extent * 2, strict=True))
        resampling = Image.Resampling[framing.interpolation.upper()]
        small = _plain(picture).resize(wanted, resampling, (left, top, right, bottom))
    # ImageOps.exif_transpose would also rewrite the tags, and fails on the odd ones that cameras leave.
    return small.transpose(_TURNS[orientation]) if orientation in _TURNS else small


def _plain(picture: Image.Image) -> Image.Image:
    """With a byte for each channel, no palette, and white behind what is transparent."""
    if picture.mode == "F":
        return Image.fromarray((np.nan_to_num(np.asarray(picture)).clip(0, 1) * 255).round().astype(np.uint8))
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit values at 255.
        return Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
    if picture.mode in ("RGBA", "LA", "PA") or "transparency" in picture.info:
        clear, flat = picture.convert("RGBA"), Image.new("RGB", picture.size, "white")
        flat.paste(clear, mask=clear)
        return flat
    return picture if picture.mode in ("L", "RGB", "CMYK") else picture.convert("RGB")


def _central_part(size: tuple[int, int], wanted: tuple[int, int], share: float) -> tuple[float, float, float, float]:
    """Left, top, right and bottom, as shares of the picture. They are rounded as timm's resize and crop round."""
    width, height = (math.floor(side / share) for side in wanted)
    if size[0] * height > size[1] * width:
        width = height * size[0] // size[1]
    else:
        height = width * size[1] // size[0]
    left, top = round((width - wanted[0]) / 2), round((height - wanted[1]) / 2)
    return left / width, top / height, (left + wanted[0]) / width, (top + wanted[1]) / height


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes | None, mode: str) -> Any:
    """The conversion from an embedded colour profile, such as a phone's Display P3. None if none is needed."""
    from PIL import ImageCms

    try:
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile or b""))
        if mode == "L" or "sRGB" in ImageCms.getProfileDescription(own):
            return None
        return ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):  # A viewer ignores a damaged profile.
        return None
