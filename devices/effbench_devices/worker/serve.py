"""The worker's main loop: answers the host's requests until its input closes."""

from __future__ import annotations

import contextlib
import importlib
import os
import select
import sys
from functools import partial
from typing import IO

from . import wire
from .errors import JobError
from .store import Store
from .supervisor import Status, supervise
from .wire import Message

# A link can die without closing. The worker then leaves by itself, and the host starts another when it needs one.
IDLE_LIMIT_S = 120


def main() -> None:
    requests = os.fdopen(sys.stdin.fileno(), "rb", buffering=0, closefd=False)
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What libraries print must not reach the replies.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's idle threads would spin, and do not survive a fork.
    with contextlib.suppress(EOFError, BrokenPipeError):
        replies.write(wire.GREETING)
        replies.flush()
        while select.select([requests], [], [], IDLE_LIMIT_S)[0]:
            request = wire.receive(requests)
            if request["job"] == "preload":  # Has no reply, so that the host need not wait for it.
                _preload(request)
            else:
                wire.send(replies, _answer(request, requests, replies))


def _preload(request: Message) -> None:
    # Imported here, a library is already loaded in every process forked later. Jobs report what does not import.
    for library in request["libraries"]:
        with contextlib.suppress(Exception):
            importlib.import_module(library)


def _answer(request: Message, requests: IO[bytes], replies: IO[bytes]) -> Message:
    store = Store(request["cache_bytes"])
    if request["job"] == "receive":
        try:
            store.receive(requests, request["key"], request["sizes_bytes"], request["keep"])
        except (JobError, OSError) as error:
            # The rest of the file is still on its way, so this stream cannot carry another request.
            sys.exit(str(error))
        return {"result": None}
    missing = []
    for index, file in enumerate(request["files"]):
        if "path" not in file:
            folder = store.find(file["key"])
            if folder:
                file["path"] = str(folder / file["name"])
            else:
                missing.append(index)
    if missing:
        return {"missing": missing}
    _preload(request)
    return supervise(partial(_run, request, store), request["timeout_s"], requests, replies)


def _run(request: Message, store: Store, status: Status) -> object:
    if request["job"] == "machine":  # Needs no NumPy, so that a wrong board is named at once.
        from .machine import describe

        return describe()
    try:
        from .jobs import run
    except ImportError as error:
        raise JobError(f"{sys.executable} lacks {error.name}. Install NumPy and onnxruntime in it.") from error
    return run(request, store, status)
