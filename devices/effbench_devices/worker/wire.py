"""Messages between host and worker: a JSON object, then any number of raw bytes. Nothing in them can run code."""

from __future__ import annotations

import json
import struct
from typing import IO, Any, Dict

Message = Dict[str, Any]

# Shell start-up files may print before the worker does, so the host discards everything up to this line.
GREETING = b"\neffbench worker ready\n"
_LENGTH = struct.Struct("!I")


def send(stream: IO[bytes], message: Message) -> None:
    text = json.dumps(message).encode()
    stream.write(_LENGTH.pack(len(text)) + text)
    stream.flush()


def receive(stream: IO[bytes]) -> Message:
    (length,) = _LENGTH.unpack(read_exactly(stream, _LENGTH.size))
    message: Message = json.loads(read_exactly(stream, length))
    return message


def read_exactly(stream: IO[bytes], count: int) -> bytes:
    data = bytearray()
    while len(data) < count:
        chunk = stream.read(count - len(data))
        if not chunk:
            raise EOFError
        data += chunk
    return bytes(data)
