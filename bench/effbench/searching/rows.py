"""Predicted subnets as rows of results.csv."""

import json

from effbench.searching.inputs import Sources
from effbench.table import Row
from effbench.wording import number
from effbench_methods.once_for_all import costs
from effbench_methods.once_for_all.evolution import Front

# Those that every results.csv has. What is not predicted stays empty.
_COLUMNS = """variant method precision device runtime power_mode batch threads fps top1_pct top1_low_pct top1_high_pct
val_top1_pct accuracy_device latency_ms latency_low_ms latency_high_ms p99_ms speedup speedup_low speedup_high energy_mj
energy_low_mj energy_high_mj power_w energy_meter peak_memory_mb macs params sparsity_pct size_bytes on_front tied_with
source file arch""".split()  # noqa: SIM905
_NORMAL_95 = 1.96


def describe(column: str, value: float) -> str:
    if column == "macs":
        return f"{number(value / 1e6, '#.4g')}M MACs"
    return f"{number(value, '#.4g')} {'ms' if column == 'latency_ms' else 'mJ'}"


def rows_of(sources: Sources, front: Front) -> list[Row]:
    space, table = sources.space, sources.table
    shared: Row = dict.fromkeys(_COLUMNS) | {"method": "once-for-all", "on_front": True, "source": "predicted"}
    lists = {
        "variant": [space.name_of(genes) for genes in front.genes],
        "arch": [json.dumps(space.arch(genes)) for genes in front.genes],
        **dict.fromkeys(("top1_pct", "val_top1_pct"), front.top1_pct.clip(0, 100).tolist()),
        "macs": sources.costs["macs"](front.genes).round().astype(int).tolist(),
        "params": costs.params(space)(front.genes).round().astype(int).tolist(),
    }
    if sources.error_points is not None:
        for end, sign in (("low", -1), ("high", 1)):
            lists[f"top1_{end}_pct"] = (front.top1_pct + sign * _NORMAL_95 * sources.error_points).clip(0, 100).tolist()
    shared["precision"] = "float32"
    if table:
        condition = table.condition
        shared |= {"device": table.device, "runtime": table.runtime, "power_mode": table.power_mode}
        shared |= {"batch": condition.batch, "threads": condition.threads, "fps": condition.fps}
        shared["energy_meter"] = table.meter
        for name, unit, quantity in (("latency", "ms", table.latency_ms), ("energy", "mj", table.energy_mj)):
            if quantity:
                values = sources.costs[f"{name}_{unit}"](front.genes)
                lists[f"{name}_{unit}"] = values.tolist()
                if quantity.margin is not None:
                    lists[f"{name}_low_{unit}"] = (values / (1 + quantity.margin)).tolist()
                    lists[f"{name}_high_{unit}"] = (values * (1 + quantity.margin)).tolist()
    return [shared | dict(zip(lists, cells, strict=True)) for cells in zip(*lists.values(), strict=True)]
