"""Measures a cost table: every block alone, and some whole networks to calibrate it and check it."""

import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean

from effbench_devices import calibration, statistics
from effbench_devices.errors import JobFailedError
from effbench_devices.files import HashedFile
from effbench_devices.measuring import MEASURING_CODE
from effbench_devices.station import Condition, Station
from effbench_devices.tables import Costs

TABLING_CODE = (*MEASURING_CODE, Path(__file__), Path(calibration.__file__))

# In each pass every file meets a fresh worker, in other company. Blocks and networks take turns, so that both see the
# same spells of the machine. A network's error is not averaged over blocks, so networks get more.
_PASSES = ("networks", "blocks", "networks", "blocks", "networks")
_SHARES = {"blocks": 0.15, "networks": 0.5}  # Of the time that a worker gives a file in a report.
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
        shuffler, kinds = random.Random(0), {"blocks": weights, "networks": whole}
        groups = [
            (kind, group)
            for kind in _PASSES
            for group in _groups(shuffler.sample(list(kinds[kind].items()), len(kinds[kind])), room)
        ]
        workers = defaultdict(list)
        for done, (kind, group) in enumerate(groups, start=1):
            workers[kind].append((group, statistics.round_medians(self._timed(group, kind))))
            advance(done, len(groups))
        alone_ns, whole_ns = (calibration.without_drift(workers[kind]) for kind in kinds)
        self._alone_ms = {key: alone_ns[block.file] / 1e6 for key, block in self._blocks.items()}
        return self._calibrated(self._alone_ms, {name: whole_ns[n.file] / 1e6 for name, n in self._networks.items()})

    def energy_mj(self, advance: Advance) -> Costs:
        """After `latency_ms`. A window takes seconds, so a block's energy is its time times its family's power."""
        members = defaultdict(list)
        for key in sorted(self._blocks, key=self._alone_ms.__getitem__):
            members[self._blocks[key].family].append(key)
        total, per_image = len(members) + len(self._networks), 1 / self._condition.batch
        alone_mj, whole_mj = dict[str, float](), dict[str, float]()
        for done, keys in enumerate(members.values(), start=1):
            power_w = self._metered(self._blocks[keys[len(keys) // 2]].file, self._unpaced, "duration_s")
            alone_mj |= {key: power_w * self._alone_ms[key] * per_image for key in keys}
            advance(done, total)
        for done, (name, network) in enumerate(self._networks.items(), start=len(members) + 1):
            whole_mj[name] = 1000 * self._metered(network.file, self._condition, "calls") * per_image
            advance(done, total)
        return self._calibrated({key: alone_mj[key] for key in self._blocks}, whole_mj)

    def _timed(self, files: Sequence[HashedFile], kind: str) -> list[list[list[int]]]:
        condition = self._unpaced if kind == "blocks" else self._condition
        run = partial(self._station.run, "time", files, condition, share=_SHARES[kind])
        try:
            return list(run()["bursts_ns"])
        except JobFailedError:  # A dropped link should not cost the whole table.
            return list(run()["bursts_ns"])

    def _metered(self, file: HashedFile, condition: Condition, per: str) -> float:
        """Joules for each second or call."""
        return fmean(
            window["energy_j"] / window[per] for window in self._station.run("energy", [file], condition)["windows"]
        )

    def _calibrated(self, alone: Mapping[str, float], whole: Mapping[str, float]) -> Costs:
        traits = {key: (block.weights, block.inputs) for key, block in self._blocks.items()}
        return calibration.calibrated(alone, traits, {name: net.keys for name, net in self._networks.items()}, whole)


def _groups(weighed: Sequence[tuple[HashedFile, int]], room: float) -> list[list[HashedFile]]:
    """Of even size, since a file that is left alone cannot be told from its worker's drift."""
    for count in range(-(-len(weighed) // _GROUP_FILES), len(weighed) + 1):
        groups = [weighed[start::count] for start in range(count)]
        if all(sum(weights for _, weights in group) <= room for group in groups):
            break
    return [[file for file, _ in group] for group in groups]
