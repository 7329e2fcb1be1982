"""The `assert_speedup` fixture. pytest loads this in every run, so it imports nothing more until it is used."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from effbench.gate.fixture import AssertSpeedup


class _WithBenchmark:
    # Naming `benchmark` as an argument is what lets --benchmark-only and --benchmark-skip find the test.
    @pytest.fixture
    def assert_speedup(self, benchmark: Any) -> AssertSpeedup:
        """assert_speedup(new, against=old, min_speedup=1.5), for two ONNX files or two callables."""
        from effbench.gate.fixture import AssertSpeedup

        return AssertSpeedup(benchmark)


class _WithoutBenchmark:
    @pytest.fixture
    def assert_speedup(self) -> None:
        """Needs pytest-benchmark."""
        pytest.fail("assert_speedup needs the pytest-benchmark plugin: pip install pytest-benchmark", pytrace=False)


def pytest_configure(config: pytest.Config) -> None:
    has_benchmark = config.getoption("benchmark_disable", None) is not None
    config.pluginmanager.register(_WithBenchmark() if has_benchmark else _WithoutBenchmark(), "effbench-fixtures")
