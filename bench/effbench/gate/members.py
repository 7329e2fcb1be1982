"""A file that is ready to be measured, and the quick way to get one."""

import mmap
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from effbench.errors import InputError
from effbench.gate.lineup import Entrant
from effbench_devices.errors import JobFailedError
from effbench_devices.files import HashedFile
from effbench_devices.station import Station
from effbench_devices.worker.runtimes import CPU

_EXTERNAL_WEIGHTS_KEY = b"\n\x08location"  # As protobuf stores it.


@dataclass(frozen=True, slots=True, kw_only=True)
class Member:
    name: str
    file: HashedFile
    batch: int  # The size that it is fixed at, or 1.
    macs: int | None = None
    correct: NDArray[np.bool_] | None = None  # For each test image.
    images: str | None = None  # A digest of them, with their labels.

    @property
    def size_bytes(self) -> int:
        return sum(part.stat().st_size for part in self.file.parts.values())


def needs_parsing(entrant: Entrant, station: Station) -> bool:
    """Importing onnx takes as long as a quick check. A processor can time a self-contained file without it."""
    if station.runtime.provider != CPU or entrant.path.stat().st_size == 0:
        return True
    with entrant.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(_EXTERNAL_WEIGHTS_KEY) >= 0


def unparsed(entrant: Entrant, station: Station) -> Member:
    file = HashedFile.read(entrant.path)
    try:
        return Member(name=entrant.name, file=file, batch=station.run("signature", [file])["batch"] or 1)
    except JobFailedError as error:
        raise InputError(f"{entrant.path} cannot be measured. {error}") from error
