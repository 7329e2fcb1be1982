"""Runs each job in a fresh process, so that a crash or a hang ends that job alone."""

from __future__ import annotations

import contextlib
import mmap
import os
import select
import signal
import struct
import threading
import time
from typing import IO, Callable

from . import wire
from .errors import JobError
from .wire import Message

PHASES = ("running", "waiting", "building")
_BUILD_TIMEOUT_S = 3600
_POLL_S = 1.0


class Status:
    """What the job is doing. It is in shared memory because a message would wake other processes amid a timing."""

    _LAYOUT = struct.Struct("dii")

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, self._LAYOUT.size)
        self.set()

    def set(self, file: int = -1, phase: str = "running") -> None:
        self._memory[:] = self._LAYOUT.pack(time.monotonic(), file, PHASES.index(phase))

    def get(self) -> tuple[float, int | None, str]:
        """Seconds since the last sign of life, the index of the file in use, and the phase."""
        set_at_s, file, phase = self._LAYOUT.unpack(self._memory[:])
        return time.monotonic() - set_at_s, None if file < 0 else file, PHASES[phase]


def supervise(job: Callable[[Status], object], timeout_s: float, requests: IO[bytes], replies: IO[bytes]) -> Message:
    """Run `job` and return the reply for the host. Raises EOFError if the host goes away."""
    status = Status()
    result_in, result_out = os.pipe()
    lifeline_in, lifeline_out = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            for descriptor in (result_in, lifeline_out, replies.fileno()):
                os.close(descriptor)
            _work(job, status, result_out, lifeline_in)
        finally:
            os._exit(0)
    os.close(result_out)
    os.close(lifeline_in)
    try:
        with os.fdopen(result_in, "rb") as results:
            reply = _wait(results, status, timeout_s, requests, replies)
    finally:
        os.close(lifeline_out)
        for kill in (os.killpg, os.kill):  # The child may not have made its group yet.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(child, signal.SIGKILL)
        _, exit_status = os.waitpid(child, 0)
    if reply is None:
        ending = signal.Signals(os.WTERMSIG(exit_status)).name if os.WIFSIGNALED(exit_status) else "exit"
        hint = ", which often means that memory ran out" if ending == "SIGKILL" else ""
        reply = {"error": f"The runtime crashed ({ending}{hint})."}
    return {**reply, "file": status.get()[1]}


def _work(job: Callable[[Status], object], status: Status, result_out: int, lifeline: int) -> None:
    os.setpgid(0, 0)  # A meter's own processes end with this one.

    def end_with_parent() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        reply = {"result": job(status)}
    except JobError as error:
        reply = {"error": str(error)}
    except Exception as error:  # Runtimes raise errors of any type.
        reply = {"error": f"{type(error).__name__}: {error}"}
    wire.send(os.fdopen(result_out, "wb"), reply)


def _wait(
    results: IO[bytes], status: Status, timeout_s: float, requests: IO[bytes], replies: IO[bytes]
) -> Message | None:
    while True:
        ready, _, _ = select.select([results, requests], [], [], min(_POLL_S, timeout_s))
        if requests in ready:  # The host sends nothing during a job, so this is the end of its stream.
            raise EOFError
        if ready:
            try:
                return wire.receive(results)
            except EOFError:
                return None
        silent_s, file, phase = status.get()
        limit_s = {"running": timeout_s, "building": max(timeout_s, _BUILD_TIMEOUT_S), "waiting": float("inf")}[phase]
        if silent_s > limit_s:
            return {"error": f"The runtime hung: no call finished in {limit_s:g} s. A device file can raise timeout_s."}
        wire.send(replies, {"phase": phase, "file": file, "elapsed_s": silent_s})
