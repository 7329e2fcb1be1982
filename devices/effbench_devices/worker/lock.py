"""The machine-wide lock that keeps effbench's own runs from disturbing each other's timings."""

from __future__ import annotations

import fcntl
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator


@contextmanager
def _folder(name: str) -> Iterator[int]:
    # Any user can lock a folder, where a file in /tmp may be closed to all but its owner.
    path = Path(tempfile.gettempdir(), name)
    try:
        path.mkdir()
        path.chmod(0o755)
    except FileExistsError:
        pass
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def machine_lock(exclusive: bool, on_wait: Callable[[], None] = lambda: None) -> Iterator[Callable[[], None]]:
    """Hold the lock: shared for computing, exclusive for timing.

    Long computations call the yielded function between steps, which pauses them while another run times.
    """

    def take(descriptor: int, mode: int) -> None:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, mode)

    with _folder("effbench-queue.lock") as queue, _folder("effbench-machine.lock") as machine:

        def take_turn() -> None:
            # flock has no order of arrival. Whoever waits holds the queue, so that nobody can slip in before them.
            fcntl.flock(machine, fcntl.LOCK_UN)
            take(queue, fcntl.LOCK_EX)
            take(machine, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            fcntl.flock(queue, fcntl.LOCK_UN)

        take_turn()
        yield take_turn
