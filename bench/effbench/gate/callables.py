"""A check of two Python callables, in this process."""

import gc
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from effbench.errors import InputError
from effbench.gate import trials
from effbench.gate.findings import Comparison, Reading, Verdict
from effbench.gate.rules import Rules
from effbench.gate.sequential import GLANCE, Allowance, Budget, Decision
from effbench_devices import statistics
from effbench_devices.worker import energy, machine, timing
from effbench_devices.worker.lock import machine_lock
from effbench_devices.worker.meters import Meter, MeterError, open_meter

Call = Callable[[], object]

_SHORTEST_TIMED_NS = 20_000  # Quicker callables are repeated, or reading the clock would pull their ratio towards 1.


def check_callables(new: Call, against: Call, *, meter: str = "auto", **keywords: Any) -> Verdict:
    """The keywords are those of `check`, except the ones that need files."""
    rules = Rules.of(**keywords)
    if rules.accuracy_drop or rules.p99 or rules.size:
        raise InputError("max_accuracy_drop, max_p99 and max_size are for ONNX files, not for callables.")
    calls = [against, new]
    readings = [Reading(name=getattr(call, "__name__", type(call).__name__)) for call in calls]
    comparison = Comparison(place="this process", against=readings[0].name, readings=readings)
    with ExitStack() as stack:
        opened = _meter(stack, meter, rules)
        stack.enter_context(machine_lock(exclusive=True))
        budget = Budget(rules.time_s(len(calls)), 2 if opened else 1)
        _time(comparison, calls, Decision(rules.speedup), budget.next_stage())
        if opened:
            goals = {1: Decision(rules.energy_ratio) if rules.energy_ratio else GLANCE}
            trials.meter(
                comparison, lambda i: trials.per_call_j(energy.measure(opened, calls[i])), goals, budget.next_stage()
            )
    return Verdict(comparisons=[comparison], on_inconclusive=rules.on_inconclusive)


def _meter(stack: ExitStack, spec: str, rules: Rules) -> Meter | None:
    try:
        if spec == "none" or not rules.energy:
            raise MeterError("The meter is switched off.")
        opened = stack.enter_context(open_meter(spec, machine.sysroot(), None))
        energy.live_power_w(opened)
    except MeterError as error:
        if rules.energy_ratio or spec not in ("auto", "none"):
            raise InputError(f"Energy cannot be measured. {error}") from error
        return None
    return opened


def _time(comparison: Comparison, calls: list[Call], decision: Decision, allowance: Allowance) -> None:
    """A block of rounds stands in for a worker, since a callable cannot be moved to another process."""
    repeats = [math.ceil(_SHORTEST_TIMED_NS / max(1, timing.warm_up(call))) for call in calls]
    timed = [_repeated(call, count) for call, count in zip(calls, repeats, strict=True)]
    rounds_ns: list[list[list[float]]] = [[], []]
    speedups: list[float] = []
    while not trials.is_over(decision, speedups, allowance):
        with _no_collections():
            block = statistics.round_medians(timing.rounds(timed, None, lambda index: None))
        for blocks, times_ns, count in zip(rounds_ns, block, repeats, strict=True):
            blocks.append([time_ns / count for time_ns in times_ns])
        speedups += statistics.worker_speedups(rounds_ns[1][-1:], rounds_ns[0][-1:])
    for reading, blocks, goal in zip(comparison.readings, rounds_ns, (None, decision), strict=True):
        trials.note_speed(comparison, reading, blocks, speedups, goal)


def _repeated(call: Call, count: int) -> Call:
    def repeat() -> None:
        for _ in range(count):
            call()

    return call if count == 1 else repeat


@contextmanager
def _no_collections() -> Iterator[None]:
    """One callable's garbage would be collected in the other's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
