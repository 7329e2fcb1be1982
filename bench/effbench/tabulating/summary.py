"""A cost table's own error, in words."""

from statistics import fmean

from effbench.wording import counted, one_line
from effbench_devices.tables import Costs, CostTable


def error_lines(table: CostTable) -> list[str]:
    condition = table.condition
    parts = [table.hardware, table.runtime, table.power_mode, f"batch {condition.batch}"]
    parts += [counted(condition.threads, "thread"), f"{condition.fps:g} fps" if condition.fps else None]
    energy = _error(table.energy_mj, 10) if table.energy_mj else f"not measured. {table.meter_problem or ''}"
    lines = [f"Table for {table.device} ({', '.join(filter(None, parts))})"]
    return [one_line(line) for line in (*lines, f"Latency: {_error(table.latency_ms, 5)}", f"Energy: {energy}")]


def _error(costs: Costs, within_pct: int) -> str:
    if not (errors_pct := [100 * check.error for check in costs.checks]):
        return "the sum of its blocks. Its error is not known."
    close = sum(error_pct <= within_pct for error_pct in errors_pct)
    return (
        f"off by {fmean(errors_pct):.1f}% on average and {max(errors_pct):.1f}% at most, on "
        f"{counted(len(errors_pct), 'network')} that it has not seen; {close} within {within_pct}%."
    )
