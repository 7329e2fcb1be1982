"""Times files against a reference: each alone first, then in groups, in fresh workers, until precise enough."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from effbench_devices import statistics
from effbench_devices.errors import JobFailedError
from effbench_devices.files import HashedFile
from effbench_devices.station import Condition, Station
from effbench_devices.transport import WORKER_CODE
from effbench_devices.worker.wire import Message

MEASURING_CODE = (WORKER_CODE, Path(__file__))

_BUDGET_S = 0.5  # For each file. Slow files take longer, since they too get the least number of workers.
_MIN_WORKERS = 6
_PRECISE_WITHIN = 0.005
_SLOWED_BEYOND = 1.4  # A round's time over the file's best call.
_SCATTERED_BEYOND = 0.06  # A round's ratio, from the worker's median.
_DISTURBED_SHARE = 1 / 3  # Of the workers. The medians and the interval take care of fewer.
_GROUP_FILES = 20
_GROUP_MEMORY_MB = 1000


@dataclass(kw_only=True)
class Timing:
    """One file's raw timings."""

    probe: Message  # From running it alone.
    bursts_ns: list[list[list[int]]] = field(default_factory=list)  # Each call's time, by worker and round.
    reference_ns: list[list[float]] = field(default_factory=list)  # The reference's median in those rounds.
    reference_best_ns: list[int] = field(default_factory=list)  # Its best call in each worker. Older runs lack it.
    states: list[Message] = field(default_factory=list)  # Of the machine, after each worker.
    warnings: list[list[str]] = field(default_factory=list)  # For each worker.

    @property
    def calls(self) -> int:
        return sum(len(burst) for worker in self.bursts_ns for burst in worker)

    @property
    def best_ns(self) -> list[int]:
        return [min(map(min, worker)) for worker in self.bursts_ns]

    @property
    def lasting_warnings(self) -> list[str]:
        seen = Counter(warning for worker in self.warnings for warning in worker)
        common = [warning for warning, count in seen.items() if count >= _DISTURBED_SHARE * len(self.warnings)]
        return [*self.probe["warnings"], *common]

    @property
    def worker_speedups(self) -> list[float]:
        return list(map(float, self._compared(statistics.Calls(self.bursts_ns))[0])) if self.bursts_ns else []

    @property
    def speedup(self) -> statistics.Estimate:
        return self.speedup_from(statistics.Calls(self.bursts_ns))

    def speedup_from(self, calls: statistics.Calls) -> statistics.Estimate:
        """For whoever has these bursts as arrays already."""
        speedups, any_disturbed = self._compared(calls)
        return statistics.geometric_mean(speedups, trimmed=any_disturbed)

    def _compared(self, calls: statistics.Calls) -> tuple[NDArray[np.float64], bool]:
        """Each worker's speed-up, and whether any was disturbed.

        Pairs of rounds cancel what slows both files alike. A neighbour that takes a core strikes call by call, and only
        each file's best call is free of that.
        """
        reference_ns, best_ns = statistics.padded(self.reference_ns), np.array(self.reference_best_ns)
        ratios = reference_ns / calls.rounds_ns
        paired = statistics.row_medians(ratios)
        if not self.reference_best_ns:
            return paired, False
        slowed = _often(calls.rounds_ns / calls.best_ns[:, None], _SLOWED_BEYOND)
        slowed |= _often(reference_ns / best_ns[:, None], _SLOWED_BEYOND)
        disturbed = slowed & _often(np.abs(np.log(ratios / paired[:, None])), _SCATTERED_BEYOND)
        return np.where(disturbed, best_ns / calls.best_ns, paired), bool(disturbed.any())


def _often(rounds: NDArray[np.float64], beyond: float) -> NDArray[np.bool_]:
    """For each worker, whether a quarter of its rounds or more lie beyond that."""
    return np.asarray(4 * (rounds > beyond).sum(axis=1) >= (~np.isnan(rounds)).sum(axis=1))


# Given a group's timings so far, by index, says which need no more workers. Naming the reference, 0, ends the group.
Rule = Callable[[dict[int, Timing]], Collection[int]]


def time_files(
    station: Station,
    files: Sequence[HashedFile],
    condition: Condition,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    finished: Rule | None = None,
) -> Iterator[tuple[int, Timing | JobFailedError]]:
    """Each file's index with its timing or its failure, as they finish. The first file is the reference.

    If the reference fails, nothing can be compared with it, and the error is raised. Without a rule of the caller's,
    a group is finished when it is precise enough or has spent its time.
    """
    reference = _probe(station, files[0], condition)
    memory_mb = min(_GROUP_MEMORY_MB, reference.probe["available_memory_mb"] / 2)
    group = {0: reference}
    for index, file in enumerate(files[1:], start=1):
        try:
            timing = _probe(station, file, condition)
        except JobFailedError as error:
            yield index, error
            continue
        # Each file's own peak includes the runtime, which a group loads only once.
        runtime_mb = station.runtime_facts["memory_mb"]
        needed_mb = sum(member.probe["peak_memory_mb"] - runtime_mb for member in (*group.values(), timing))
        if len(group) > 1 and (len(group) >= _GROUP_FILES or needed_mb > memory_mb):
            yield from _time_group(station, files, group, condition, finished, report_reference=group[0] is reference)
            on_progress(index, len(files))
            group = {0: Timing(probe=reference.probe)}
        group[index] = timing
    yield from _time_group(station, files, group, condition, finished, report_reference=group[0] is reference)


def _probe(station: Station, file: HashedFile, condition: Condition) -> Timing:
    return Timing(probe=station.run("probe", [file], condition))


def _time_group(
    station: Station,
    files: Sequence[HashedFile],
    group: dict[int, Timing],
    condition: Condition,
    finished: Rule | None,
    report_reference: bool,
) -> Iterator[tuple[int, Timing | JobFailedError]]:
    started_s = time.perf_counter()
    retried = False

    def usual_rule(group: dict[int, Timing]) -> list[int]:
        return [0] if _enough(list(group.values()), time.perf_counter() - started_s, condition.min_calls) else []

    while 0 not in (done := (finished or usual_rule)(group)):
        yield from ((index, group.pop(index)) for index in done)
        try:
            result = station.run("time", [files[index] for index in group], condition)
        except JobFailedError as error:
            if error.file_index:
                culprit = list(group)[error.file_index]
                del group[culprit]
                yield culprit, error
            elif retried:
                raise
            else:  # A dropped link is no file's fault, and costs only this worker's rounds.
                retried = True
            continue
        (reference_ns,) = statistics.round_medians(result["bursts_ns"][:1])
        for timing, bursts_ns in zip(group.values(), result["bursts_ns"], strict=True):
            timing.bursts_ns.append(bursts_ns)
            timing.reference_ns.append(reference_ns)
            timing.reference_best_ns.append(min(map(min, result["bursts_ns"][0])))
            timing.states.append(result["state"])
            timing.warnings.append(result["warnings"])
    yield from ((index, timing) for index, timing in group.items() if index or report_reference)


def _enough(timings: list[Timing], elapsed_s: float, min_calls: int) -> bool:
    if len(timings[0].bursts_ns) < _MIN_WORKERS or any(timing.calls < min_calls for timing in timings):
        return False
    if elapsed_s * (1 + 1 / len(timings[0].bursts_ns)) > _BUDGET_S * len(timings):  # One more would overrun.
        return True
    estimates = [timing.speedup for timing in timings[1:]] or [statistics.typical_time(timings[0].reference_ns)]
    return all(estimate.relative_error <= _PRECISE_WITHIN for estimate in estimates)
