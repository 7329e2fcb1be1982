"""A user's command that prints watts, one reading a line, once for each run or as a stream."""

from __future__ import annotations

import math
import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from .contract import MeterError, PowerSensor, Timing

_SILENCE_LIMIT_S = 10.0
_ASSUMED_REFRESH_S = 0.5  # Most external meters give one or two readings a second.
_FIX = "It must print watts, a bare number on each line, and flush each line."


def split_command(line: str) -> list[str]:
    """Empty when the line is blank or a quote is left open."""
    try:
        return shlex.split(line)
    except ValueError:
        return []


class _Run:
    """One run of the command."""

    def __init__(self, words: list[str]) -> None:
        self._program = words[0]
        self._partial_line = b""
        self._last_line = b""
        self._gave_reading = False
        with ExitStack() as stack:
            self._stderr = stack.enter_context(tempfile.TemporaryFile())
            try:
                self._process = subprocess.Popen(
                    words,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=self._stderr,
                    env={**os.environ, "PYTHONUNBUFFERED": "1"},
                    start_new_session=True,  # So that its children can be ended with it.
                )
            except OSError as error:
                raise MeterError(
                    f"The meter command {self._program} did not start ({error.strerror}). "
                    "Check its path on the measured machine."
                ) from None
            assert self._process.stdout is not None
            self._stdout = stack.enter_context(self._process.stdout)
            stack.callback(self._stop)
            self.close = stack.pop_all().close

    def next_readings_w(self) -> list[float]:
        """Wait for new readings. Empty when the command has done its job and exited."""
        deadline_s = time.monotonic() + _SILENCE_LIMIT_S
        while True:
            left_s = deadline_s - time.monotonic()
            if left_s <= 0 or not select.select([self._stdout], [], [], left_s)[0]:
                raise self._failure(f"gave no reading for {_SILENCE_LIMIT_S:g} s")
            chunk = os.read(self._stdout.fileno(), 1 << 16)
            *lines, self._partial_line = (self._partial_line + (chunk or b"\n")).split(b"\n")
            self._last_line = next((line for line in reversed(lines) if line.strip()), self._last_line)
            readings_w = [watts for watts in map(_parse_watts, lines) if watts is not None]
            if readings_w:
                self._gave_reading = True
                return readings_w
            if not chunk:
                self._check_exit()
                return []

    def _check_exit(self) -> None:
        try:
            status = self._process.wait(_SILENCE_LIMIT_S)
        except subprocess.TimeoutExpired:
            raise self._failure("closed its output and kept running") from None
        if status or not self._gave_reading:
            raise self._failure(f"failed with status {status}" if status else "ended without a reading")

    def _failure(self, what: str) -> MeterError:
        self._stderr.seek(0)
        words = (self._stderr.read().strip() or self._last_line)[-200:].decode(errors="replace")
        quote = f" Its last output was {words!r}." if words else ""
        return MeterError(f"The meter command {self._program} {what}.{quote} {_FIX}")

    def _stop(self) -> None:
        # Ask first, so that a logger can release its device.
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal_number)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1.0)


class CommandSensor(PowerSensor):
    name = "command-sampled"

    def __init__(self, words: list[str]) -> None:
        self._words = words
        # Arguments stay out of the scope, which is published with results: they may hold a password.
        self.scope = f"what {Path(words[0]).name} measures"
        self._run = first_run = _Run(words)
        try:
            self.read_power_w()
            start_s = time.monotonic()
            self.read_power_w()
        except BaseException:
            self.close()
            raise
        # A stream shows how often its meter refreshes. A command that exits does not.
        refresh_s = max(time.monotonic() - start_s, 0.1 if self._run is first_run else _ASSUMED_REFRESH_S)
        self.timing = Timing(refresh_s, settle_s=4 * refresh_s, window_s=7 * refresh_s, poll_s=refresh_s / 2)

    def read_power_w(self) -> float:
        readings_w = self._run.next_readings_w()
        if not readings_w:
            self._run.close()
            self._run = _Run(self._words)
            readings_w = self._run.next_readings_w()
        return sum(readings_w) / len(readings_w)

    def close(self) -> None:
        self._run.close()


def _parse_watts(line: bytes) -> float | None:
    try:
        watts = float(line)
    except ValueError:
        return None  # A header or a blank line.
    return watts if math.isfinite(watts) and watts >= 0 else None
