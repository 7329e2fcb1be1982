"""The points of one condition. Those of a large one are kept in the user's cache, until a record changes."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from effbench import accuracy, atomic, keys, points, records
from effbench.folder import RunFolder
from effbench.points import Point, read_point
from effbench.records import Sheet
from effbench_devices import statistics
from effbench_devices.folders import cache_folder

_CACHED_FROM_POINTS = 200  # Fewer are read as quickly as Python starts.


def read_points(folder: RunFolder, sheet: Sheet, shared: dict[str, Any]) -> list[Point]:
    if len(sheet.entries) < _CACHED_FROM_POINTS:
        return _compute(folder, sheet, shared)
    name = keys.digest([os.fsencode(folder.path.resolve()), sheet.setting.identity, sheet.setting.device])
    path, stamp = cache_folder() / "points" / f"{name}.msgpack", _stamp(folder, sheet).encode()
    with suppress(OSError, msgspec.DecodeError):
        content = path.read_bytes()
        if content.startswith(stamp):
            # The only path in a point is its folder, which is given as the caller spelled it.
            return msgspec.msgpack.decode(content[len(stamp) :], type=list[Point], dec_hook=lambda *_: folder.path)
    found = _compute(folder, sheet, shared)
    with suppress(OSError):
        atomic.write(path, stamp + msgspec.msgpack.encode(found, enc_hook=lambda _: ""))
    return found


def _compute(folder: RunFolder, sheet: Sheet, shared: dict[str, Any]) -> list[Point]:
    condition = sheet.setting.condition
    reference = read_point(folder, sheet.entries[0], condition, None, shared)
    return [reference, *(read_point(folder, entry, condition, reference, shared) for entry in sheet.entries[1:])]


def _stamp(folder: RunFolder, sheet: Sheet) -> str:
    """Changes with the records, which --remeasure replaces under the same names, and with the code."""
    with os.scandir(folder.path / "records") as listing:
        states = {entry.name: (entry.stat().st_size, entry.stat().st_ctime_ns) for entry in listing}
    code = keys.code_digest(*(Path(str(module.__file__)) for module in (points, records, statistics, accuracy)))
    return keys.digest([sheet, states, code])
