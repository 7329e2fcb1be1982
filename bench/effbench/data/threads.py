"""Work on many files at once. Pillow and hashlib let go of the interpreter while they work, so threads serve."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MAX_THREADS = 16


def in_threads(work: Callable[[list[T]], R], items: Iterable[T], per_task: int) -> Iterator[R]:
    """The results for each run of items, in order. Only a few runs are in memory at a time."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads, remaining = min(usable, _MAX_THREADS), iter(items)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        while task := list(islice(remaining, per_task)):
            pending.append(pool.submit(work, task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
