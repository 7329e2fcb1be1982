"""Measures a cost table: every block alone, and some whole networks to calibrate it and check it."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median

from effbench_devices import calibration
from effbench_devices.errors import JobFailedError
from effbench_devices.files import HashedFile
from effbench_devices.measuring import MEASURING_CODE
from effbench_devices.station import Condition, Station
from effbench_devices.tables import Costs

TABLING_CODE = (*MEASURING_CODE, Path(__file__), Path(calibration.__file__))

_PASSES = 2  # Each file meets this many workers, in other company and at other times.
_SHARE = 0.2  # Of the time that a worker gives a file in a report.
_GROUP_FILES = 60
_GROUP_MEMORY_MB = 1000
_BYTES_PER_WEIGHT = 12  # In float32, as loaded and as rearranged.

Advance = Callable[[int, int], None]


@dataclass(frozen=True, slots=True, kw_only=True)
class Block:
    file: HashedFile
    family: str  # The same layers at other sizes, which draw much the same power.
    weights: int
    inputs: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Network:
    file: HashedFile
    keys: Sequence[str]


class Tabling:
    def __init__(
        self, station: Station, condition: Condition, blocks: Mapping[str, Block], networks: Mapping[str, Network]
    ) -> None:
        self._station, self._condition, self._blocks, self._networks = station, condition, blocks, networks
        self._unpaced = replace(condition, fps=None)  # A block never waits for a frame.
        self._alone_ms: dict[str, float] = {}

    def latency_ms(self, advance: Advance) -> Costs:
        weights = {block.file: block.weights for block in self._blocks.values()}
        whole = {net.file: sum(self._blocks[key].weights for key in net.keys) for net in self._networks.values()}
        probe = self._station.run("probe", [min(weights, key=weights.__getitem__)], self._unpaced)
        room = min(_GROUP_MEMORY_MB, probe["available_memory_mb"] / 2) * 1e6 / _BYTES_PER_WEIGHT
        shuffler, times_ns = random.Random(0), defaultdict(list)
        groups = [
            (group, condition)
            for _ in range(_PASSES)
            for files, condition in ((weights, self._unpaced), (whole, self._condition))
            for group in _groups(shuffler.sample(list(files.items()), len(files)), room)
        ]
        for done, (group, condition) in enumerate(groups, start=1):
            for file, bursts_ns in zip(group, self._timed(group, condition), strict=True):
                times_ns[file].append(median(map(median, bursts_ns)))
            advance(done, len(groups))
        self._alone_ms = {key: min(times_ns[block.file]) / 1e6 for key, block in self._blocks.items()}
        return self._calibrated(self._alone_ms, {n: min(times_ns[net.file]) / 1e6 for n, net in self._networks.items()})

    def energy_mj(self, advance: Advance) -> Costs:
        """After `latency_ms`. A window takes seconds, so a block's energy is its time times its family's power."""
        members = defaultdict(list)
        for key in sorted(self._blocks, key=self._alone_ms.__getitem__):
            members[self._blocks[key].family].append(key)
        total, per_image = len(members) + len(self._networks), 1 / self._condition.batch
        alone_mj, whole_mj = {}, {}
        for done, keys in enumerate(members.values(), start=1):
            power_w = self._metered(self._blocks[keys[len(keys) // 2]].file, self._unpaced, "duration_s")
            alone_mj |= {key: power_w * self._alone_ms[key] * per_image for key in keys}
            advance(done, total)
        for done, (name, network) in enumerate(self._networks.items(), start=len(members) + 1):
            whole_mj[name] = 1000 * self._metered(network.file, self._condition, "calls") * per_image
            advance(done, total)
        return self._calibrated({key: alone_mj[key] for key in self._blocks}, whole_mj)

    def _timed(self, files: Sequence[HashedFile], condition: Condition) -> list[list[list[int]]]:
        try:
            result = self._station.run("time", files, condition, share=_SHARE)
        except JobFailedError:  # A dropped link should not cost the whole table.
            result = self._station.run("time", files, condition, share=_SHARE)
        return list(result["bursts_ns"])

    def _metered(self, file: HashedFile, condition: Condition, per: str) -> float:
        """Joules for each second or call."""
        return fmean(
            window["energy_j"] / window[per] for window in self._station.run("energy", [file], condition)["windows"]
        )

    def _calibrated(self, alone: Mapping[str, float], whole: Mapping[str, float]) -> Costs:
        traits = {key: (block.weights, block.inputs) for key, block in self._blocks.items()}
        return calibration.calibrated(alone, traits, {name: net.keys for name, net in self._networks.items()}, whole)


def _groups(weighed: Sequence[tuple[HashedFile, int]], room: float) -> Iterator[list[HashedFile]]:
    group, used = list[HashedFile](), 0
    for file, weights in weighed:
        if group and (len(group) == _GROUP_FILES or used + weights > room):
            yield group
            group, used = [], 0
        group.append(file)
        used += weights
    yield group
