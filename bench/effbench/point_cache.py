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
from effbench_devices import measuring, statistics
from effbench_devices.folders import cache_folder

_CACHED_FROM_POINTS = 40  # Fewer are read at once anyway.


def read_points(folder: RunFolder, sheet: Sheet, shared: dict[str, Any]) -> list[Point]:
    if len(sheet.entries) < _CACHED_FROM_POINTS:
        return _compute(folder, sheet, shared)
    try:
        stamp = _stamp(folder, sheet).encode()
    except OSError:
        return _compute(folder, sheet, shared)  # Which names the missing record.
    path = cache_folder() / "points" / f"{keys.digest(sheet)}.msgpack"
    with suppress(OSError, msgspec.DecodeError):
        content = path.read_bytes()
        if content.startswith(stamp):
            # The only path in a point is its folder, which may have moved.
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
    every = (
        name for e in sheet.entries for name in (e.file, e.timing, e.accuracy, e.energy, e.layers, e.resize, *e.repeats)
    )
    place = folder.record_path("any").parent
    states = [os.stat(f"{place}/{name}.json") for name in every if name]  # noqa: PTH116 (a Path takes 3 times as long)
    modules = (accuracy, measuring, points, records, statistics)
    code = keys.code_digest(*(Path(str(module.__file__)) for module in modules))
    return keys.digest([[(state.st_size, state.st_mtime_ns) for state in states], code])
