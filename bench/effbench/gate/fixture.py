"""What `assert_speedup` does: a check, whose samples go into pytest-benchmark's table and saved runs."""

from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any

import msgspec
import pytest

from effbench.errors import InputError
from effbench.gate import outputs
from effbench.gate.callables import check_callables
from effbench.gate.checking import check
from effbench.gate.findings import Comparison, Reading, Verdict

Side = str | Path | Callable[[], object]


class AssertSpeedup:
    def __init__(self, benchmark: Any) -> None:
        self._benchmark = benchmark
        self._comparisons = 0

    def __call__(self, new: Side, against: Side, **keywords: Any) -> Verdict:
        """Fail the test if the check fails, and skip it if it is inconclusive. The keywords are those of `check`."""
        __tracebackhide__ = True
        self._benchmark._mode = "assert_speedup(...)"  # Or pytest-benchmark warns that its fixture went unused.
        if self._benchmark.disabled:
            pytest.skip("Benchmarks are disabled, as they are under xdist, so no speed-up was checked.")
        keywords = {"energy": True, **keywords}
        if callable(new) and callable(against):
            verdict = check_callables(new, against, **keywords)
        elif not callable(new) and not callable(against):
            verdict = check(new, against=against, **{"quiet": True, **keywords})
        else:
            raise InputError("assert_speedup compares two ONNX files or two callables, not one of each.")
        for comparison in verdict.comparisons:
            self._comparisons += 1
            for role, reading in zip(("old", "new"), comparison.readings, strict=True):
                self._add_row(role, reading, comparison, verdict)
        if verdict.outcome == "inconclusive":
            pytest.skip(outputs.text(verdict))
        if not verdict:
            pytest.fail(outputs.text(verdict))
        return verdict

    def _add_row(self, role: str, reading: Reading, comparison: Comparison, verdict: Verdict) -> None:
        # pytest-benchmark has no public way to take samples that were timed elsewhere.
        row = copy(self._benchmark)
        number = f" {self._comparisons}" if self._comparisons > 1 else ""
        row.group = row.group or f"{row.fullname}{number}"
        row.name, row.fullname = f"{row.name}[{role}{number}]", f"{row.fullname}[{role}{number}]"
        figures = {name: value for name, value in msgspec.to_builtins(reading).items() if name != "samples_ms"}
        row.extra_info = {**row.extra_info, **figures, "place": comparison.place, "outcome": verdict.outcome}
        stats = row._make_stats(1)
        for sample_ms in reading.samples_ms:
            stats.update(sample_ms / 1000)
