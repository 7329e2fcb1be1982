"""Small answers that are slow to find, kept in the user's cache."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from effbench import atomic, keys
from effbench_devices.folders import cache_folder

T = TypeVar("T")


def remembered(kind: type[T], inputs: object, find: Callable[[], T]) -> T:
    """`inputs` must cover the code that finds the answer, so that one in another format is never opened."""
    path = cache_folder() / "answers" / f"{keys.digest([kind.__name__, inputs])}.json"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=kind)
    answer = find()
    with suppress(OSError):  # A CI runner's home may be read-only.
        atomic.write(path, msgspec.json.encode(answer))
    return answer
