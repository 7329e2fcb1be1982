"""Reads a search's table and predictor, and refuses those that are for something else."""

from dataclasses import dataclass
from pathlib import Path

from effbench.errors import InputError
from effbench.tabulating.summary import error_lines
from effbench_devices import tables
from effbench_devices.tables import CostTable
from effbench_methods.once_for_all import costs, predictor_files, spaces
from effbench_methods.once_for_all.accuracy import Models
from effbench_methods.once_for_all.names import SPACES, check_space
from effbench_methods.once_for_all.space import Images, Space


@dataclass(frozen=True, slots=True, kw_only=True)
class Sources:
    space: Space
    models: Models
    error_points: float | None  # Of the accuracy model in use.
    table: CostTable | None
    costs: dict[str, costs.Summed]  # By column.
    notes: list[str]


def read_sources(
    name: str,
    predictor: Path,
    path: Path | None,
    sampled: bool,
    device: str | None,
    batch: int | None,
    threads: int | None,
) -> Sources:
    check_space(name)
    table = tables.read(path) if path else None
    if table and table.space not in (None, name):
        raise InputError(f"{path} is a table for the space {table.space}, not {name}. Make one with bench table.")
    models = predictor_files.read(predictor)
    space = models.predictor.space
    if space.name != name:
        raise InputError(
            f"{predictor} predicts the space {space.name}, not {name}. --suite once-for-all leaves a predictor for its "
            "own supernet."
        )
    if sampled and models.samples is None:
        raise InputError(f"{predictor} holds no sampled subnets. Leave out --sampled.")
    summed = {}
    if table and path:
        _check_setting(table, path, {"device": device, "batch": batch, "threads": threads})
        _check_blocks(table, path, space)
        quantities = {"latency_ms": table.latency_ms, "energy_mj": table.energy_mj}
        summed = {column: costs.Summed(space, q.blocks, q.offset) for column, q in quantities.items() if q}
    elif (device, batch, threads) != (None, None, None):
        raise InputError("--device, --batch and --threads say what the --table must be for. Give one.")
    error_points = models.table_error_points if sampled else models.predictor_error_points
    notes = [*(error_lines(table) if table else []), _accuracy_line(models, sampled, error_points)]
    summed["macs"] = costs.macs(space)
    return Sources(space=space, models=models, error_points=error_points, table=table, costs=summed, notes=notes)


def _check_setting(table: CostTable, path: Path, wanted: dict[str, object]) -> None:
    own = {"device": table.device, "batch": table.condition.batch, "threads": table.condition.threads}
    for option, value in wanted.items():
        if value not in (None, own[option]):
            raise InputError(
                f"{path} is a table for {option} {own[option]}, not {value}. "
                f"Make one with bench table --{option} {value}."
            )


def _check_blocks(table: CostTable, path: Path, space: Space) -> None:
    if table.images and table.images != space.images:
        raise InputError(
            f"{path} is a table for {Images(*table.images)}, and the predictor is for {space.images}. Give bench table "
            "the --data and --resolution of the run that made the predictor."
        )
    if missing := _missing(table, space):
        other = next((name for name in SPACES if not _missing(table, spaces.space(name))), None)
        resolution, _, key = missing.partition("/")
        problem = f"is a table for the space {other}" if other else f"lacks {key} at resolution {resolution}"
        raise InputError(f"{path} {problem}, so it cannot serve {space}. Make one with bench table.")


def _missing(table: CostTable, space: Space) -> str | None:
    return next((entry.key for entry in space.catalogue if entry.key not in table.latency_ms.blocks), None)


def _accuracy_line(models: Models, sampled: bool, error_points: float | None) -> str:
    if models.samples is None:
        return (
            "Accuracy: the released predictor's, on images held out from ImageNet's training set. That is about 5 "
            "points above its validation set, so use it to rank."
        )
    model = "sampled table" if sampled else "predictor"
    error = f", with an error of {error_points:.2f} points on held-out subnets" if error_points is not None else ""
    return f"Accuracy: the {model}'s, on the validation images{error}."
