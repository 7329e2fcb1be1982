"""The host's end of a worker: starts it, sends it files and jobs, and starts another if it is lost."""

import contextlib
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import IO, Any, cast

from effbench_devices import transport
from effbench_devices.device import Device
from effbench_devices.errors import DeviceError, JobFailedError
from effbench_devices.files import HashedFile
from effbench_devices.worker import wire
from effbench_devices.worker.serve import IDLE_LIMIT_S
from effbench_devices.worker.wire import Message

_SILENCE_LIMIT_S = 90  # A busy worker reports every second, but importing torch on a small board takes long.
_EXIT_WAIT_S = 3
_PHASES = {"waiting": "waiting for another effbench run", "building": "building a TensorRT engine"}


class Connection:
    def __init__(self, device: Device, on_status: Callable[[str], None] = lambda text: None) -> None:
        self._device = device
        self._on_status = on_status
        self._process: subprocess.Popen[bytes] | None = None
        self._last_used_s = 0.0

    def request(self, job: str, files: Sequence[HashedFile] = (), libraries: Sequence[str] = (), **details: Any) -> Any:
        """Run a job in a fresh process on the device, and return its result."""
        if self._process is None or time.time() - self._last_used_s > IDLE_LIMIT_S / 2:
            self._start()
        entries = [self._entry(file) for file in files]
        message = {"job": job, "files": entries, "libraries": libraries, "timeout_s": self._device.timeout_s, **details}
        try:
            while "missing" in (reply := self._exchange(message)):
                for file in {files[index].sha256: files[index] for index in reply["missing"]}.values():
                    self._upload(file, keep=[other.sha256 for other in files])
        except (EOFError, BrokenPipeError) as error:
            reason = self._stop() or "The link dropped."
            raise JobFailedError(f"Lost the worker on {self._device.name}. {reason}") from error
        except BaseException:
            self._stop()  # A job may still be running, and its reply would answer the next request.
            raise
        self._last_used_s = time.time()
        if "error" in reply:
            raise JobFailedError(reply["error"], reply["file"])
        return reply["result"]

    def preload(self, libraries: Sequence[str]) -> None:
        """Have a running worker import these while the host does something else."""
        with contextlib.suppress(BrokenPipeError):  # The next request will say so.
            wire.send(self._input, {"job": "preload", "libraries": libraries})

    def close(self) -> None:
        self._stop()

    def _entry(self, file: HashedFile) -> Message:
        place = {"name": next(iter(file.parts))} if self._device.ssh else {"path": str(file.path)}
        return {"key": file.sha256, "precision": file.precision, **place}

    def _upload(self, file: HashedFile, keep: list[str]) -> None:
        self._on_status(f"sending {file.path.name}")
        sizes_bytes = {name: path.stat().st_size for name, path in file.parts.items()}
        self._exchange({"job": "receive", "key": file.sha256, "sizes_bytes": sizes_bytes, "keep": keep}, file)

    def _exchange(self, message: Message, payload: HashedFile | None = None) -> Message:
        wire.send(self._input, {**message, "cache_bytes": self._device.cache_mb * 1e6})
        for path in payload.parts.values() if payload else ():
            with path.open("rb") as part:
                shutil.copyfileobj(part, self._input)
        self._input.flush()
        while "phase" in (reply := wire.receive(self._readable_output())):
            if reply["phase"] in _PHASES:
                self._on_status(f"{_PHASES[reply['phase']]}, {reply['elapsed_s']:.0f} s")
        return reply

    def _readable_output(self) -> IO[bytes]:
        if not select.select([self._output], [], [], _SILENCE_LIMIT_S)[0]:
            raise EOFError
        return self._output

    def _start(self) -> None:
        self._stop()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the process)
        try:
            self._process = subprocess.Popen(
                transport.worker_command(self._device),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                start_new_session=True,  # Ctrl-C reaches only the host, which then closes the worker in order.
            )
        except FileNotFoundError as error:
            raise DeviceError("The ssh command is missing. Install an OpenSSH client.") from error
        self._input = cast(IO[bytes], self._process.stdin)
        self._output: IO[bytes] = cast(Any, self._process.stdout).raw  # select cannot see what a buffer has read ahead.
        with contextlib.suppress(BrokenPipeError):  # What it printed says more than this error.
            self._input.write(transport.worker_zip())
            self._input.flush()
        try:
            seen = b""
            while seen != wire.GREETING:
                seen = (seen + wire.read_exactly(self._readable_output(), 1))[-len(wire.GREETING) :]
        except EOFError:
            errors = self._stop()
            where = self._device.ssh or "this machine"
            message = f"Cannot start a worker on {where}. {errors} {transport.advice(self._device, errors)}"
            raise DeviceError(message.strip()) from None

    def _stop(self) -> str:
        """End the worker, and return the last lines that it or ssh printed."""
        if self._process is None:
            return ""
        process, self._process = self._process, None
        with contextlib.suppress(BrokenPipeError):
            self._input.close()
        try:
            process.wait(_EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        self._output.close()
        with self._errors as errors:
            errors.seek(0)
            return " ".join(errors.read().decode(errors="replace").strip().splitlines()[-2:])
