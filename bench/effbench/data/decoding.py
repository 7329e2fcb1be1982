"""Decodes pictures into .npy files in the cache, and reads those back without holding them in memory."""

import math
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from effbench import atomic
from effbench.data.pictures import TooLargeError, UnreadableError, to_array
from effbench.data.source import Content, Shape
from effbench.data.threads import in_threads
from effbench.errors import InputError
from effbench_methods.plain import Framing

_TASK_BYTES = 500_000  # Of decoded pixels.
_MAX_TASK_PICTURES = 32
_MAX_NAMED = 20
_BLOCK_BYTES = 8_000_000


class Picture(NamedTuple):
    content: Content
    place: Callable[[], str]


def decode(
    path: Path,
    pictures: Iterable[Picture],
    count: int,
    shape: Shape,
    framing: Framing,
    on_decoded: Callable[[int, int], None] | None,
) -> None:
    """Write an N x H x W x C array. Unreadable pictures are named together, so that one repair is enough."""
    size_bytes = count * math.prod(shape)
    per_task = min(max(1, _TASK_BYTES // math.prod(shape)), _MAX_TASK_PICTURES)
    problems: list[str] = []
    done = 0
    with atomic.replacing(path) as partial_path, partial_path.open("wb") as file, quietly():
        if size_bytes > shutil.disk_usage(path.parent).free:
            raise InputError(
                f"The decoded images need {size_bytes / 1e6:,.0f} MB in {path.parent}. "
                "Free some space, or move the cache with EFFBENCH_HOME."
            )
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (count, *shape)})
        for results in in_threads(partial(_decoded, shape=shape, framing=framing), pictures, per_task):
            problems += [result for result in results if isinstance(result, str)]
            if len(problems) >= _MAX_NAMED:
                raise InputError("\n".join([*problems[:_MAX_NAMED], "There may be more."]))
            if not problems:
                file.writelines(np.ascontiguousarray(result).data for result in results)
            done += len(results)
            if on_decoded:
                on_decoded(done, count)
        if problems:
            raise InputError("\n".join(problems))


@contextmanager
def quietly() -> Iterator[None]:
    """Pillow warns of odd tags, and of sizes that are within our own limit."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


def blocks(path: Path, rows: Iterable[int]) -> Iterator[NDArray[np.uint8]]:
    """Those images of a decoded file, a few megabytes at a time."""
    stored, remaining = np.load(path, mmap_mode="r"), iter(rows)
    size_bytes = math.prod(stored.shape[1:])
    with path.open("rb", buffering=0) as file:
        while wanted := list(islice(remaining, max(1, _BLOCK_BYTES // size_bytes))):
            block = np.empty((len(wanted), *stored.shape[1:]), np.uint8)
            for image, row in zip(block, wanted, strict=True):
                file.seek(stored.offset + row * size_bytes)
                file.readinto(image.data)
            yield block


def _decoded(pictures: list[Picture], shape: Shape, framing: Framing) -> list[NDArray[np.uint8] | str]:
    results: list[NDArray[np.uint8] | str] = []
    for picture in pictures:
        try:
            results.append(to_array(picture.content, shape, framing))
        except TooLargeError as error:
            raise InputError(f"{picture.place()} {error}") from error
        except UnreadableError as error:
            results.append(f"{picture.place()} {error}")
    return results
