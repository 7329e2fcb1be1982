"""`bench run`: train, export, measure and report."""

from collections.abc import Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from effbench import suites
from effbench.arguments import Measuring, channel_values, image_size
from effbench.errors import InputError
from effbench.progress import Progress
from effbench_devices.files import HashedFile
from effbench_devices.station import Station
from effbench_methods import backbones
from effbench_methods.backbones import library
from effbench_methods.plain import FileFormat, Int8Scheme

if TYPE_CHECKING:
    from effbench.results import Results


def run(
    suite: str | Path,
    *,
    data: str | Path | None = None,
    model: str = backbones.DEFAULT,
    weights: str | Path | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    resolution: int | Sequence[int] | None = None,
    effort: str = "quick",
    epochs: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    quiet: bool = False,
    **measuring: Any,
) -> "Results":
    """Make a suite's variants and measure them. What `out` already holds is reused.

    The other keywords are those of `Measuring`: device, host, batch, threads, fps, meter and so on.
    """
    how = Measuring(**measuring)
    overrides = {name: value for name, value in {"epochs": epochs, "seed": seed}.items() if value is not None}
    resolved = suites.resolve(suite, effort, overrides)
    backbones.check_name(model)
    checkpoint = _checkpoint(weights, normalised=mean is not None and std is not None)
    if checkpoint is None and not all(candidate.recipe.epochs for candidate in resolved.candidates):
        raise InputError("Without --weights, 0 epochs would measure an untrained network. Give 1 or more.")
    if find_spec("torch") is None:
        raise InputError("bench run needs PyTorch, which this environment lacks. Install torch.")
    progress = Progress(quiet)
    with how.stations(progress) as stations:
        # Imported once the devices have answered, so that a wrong one is reported at once.
        from effbench.candidates import Task, make_files
        from effbench.data import open_dataset
        from effbench.data.source import Shape
        from effbench.folder import RunFolder
        from effbench.records import Manifest
        from effbench.reports import draw
        from effbench.sweep import Subject, Sweep

        # The default images have nothing to do with someone's checkpoint, so it gets none unless they are named.
        dataset = None if checkpoint and data is None else open_dataset(data, pretrained=checkpoint is not None)
        side = library.usual_side(model)
        shape = dataset.shape_for(side) if dataset else Shape(side, side, 3)
        height, width = image_size(resolution, "--resolution") or shape[:2]
        task = Task(
            folder=RunFolder(Path(out or Path("results", resolved.name))),
            dataset=dataset,
            shape=shape._replace(height=height, width=width),
            model=model,
            weights=checkpoint,
            mean=channel_values(mean, "--mean", shape.channels),
            std=channel_values(std, "--std", shape.channels),
            formats=list(dict.fromkeys(form for station in stations for form in _formats(station))),
            stations=stations,
            conditions=how.conditions(),
        )
        with task.folder.claimed():
            facts = {
                "channel_multiple": max(station.channel_multiple for station in stations),
                "widest_weight_bits": 7 if any(station.int8_scheme == "u8s7" for station in stations) else 8,
            }
            made = make_files(task, [candidate.for_devices(facts) for candidate in resolved.candidates], progress)
            sweep = Sweep(task.folder, dataset, progress, remeasure=how.remeasure)
            for station in stations:
                subjects = [Subject.of(slot, task.shape) for form, slot in made.files if _suits(form, station)]
                subjects.sort(key=lambda subject: subject.variant != suites.REFERENCE)
                sweep.measure(station, subjects, how.conditions())
            sweep.require_results()
            subject = f"{model} on {dataset.name}" if dataset else model
            budget = f"effort {effort}, {resolved.candidates[0].recipe.epochs} epoch(s)"
            manifest = Manifest(
                title=f"{resolved.name}: {subject} at {width} x {height} ({budget})",
                sheets=sweep.sheets,
                trainings=made.trainings,
                failures=made.failures + sweep.failures,
                notes=dataset.notes if dataset else [],
            )
            settings = {
                "effbench": version("effbench"),
                "suite": resolved,
                "effort": effort,
                "data": dataset and str(data or dataset.name),
                "model": model,
                "weights": weights and str(weights),
                "mean": task.mean,
                "std": task.std,
                "shape": task.shape._asdict(),
                "devices": [station.device for station in stations],
                "conditions": how.conditions(),
            }
            task.folder.finish(manifest, settings)
            return draw([task.folder], task.folder)


def _checkpoint(weights: str | Path | None, normalised: bool) -> HashedFile | None:
    if weights is None:
        return None
    if not Path(weights).is_file():
        raise InputError(f"The weights {weights} do not exist. Name a safetensors or PyTorch file.")
    if not normalised:
        # A guess would lower every accuracy without a sign.
        raise InputError(
            "--weights needs the --mean and --std that they were trained with, on a scale of 0 to 1. Many use "
            "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225; for none, give --mean 0 --std 1."
        )
    return HashedFile.read(Path(weights))


def _release(text: str) -> list[int]:
    return [int(part) for part in text.split(".")[:2]]


def _suits(form: FileFormat, station: Station) -> bool:
    return not station.is_torch if form.is_learned else form in _formats(station)


def _formats(station: Station) -> list[FileFormat]:
    """The kinds of file that suit the device. The reference is float32 on every device."""
    if station.is_torch and "int8" in station.runtime.precisions:
        raise InputError(f"PyTorch programs are made in float32 and float16. Remove int8 from {station.device.name}.")
    if station.is_torch and _release(station.runtime_facts["version"]) < _release(version("torch")):
        raise InputError(
            f"{station.device.name} has PyTorch {station.runtime_facts['version']}, which may not load programs made "
            f"by {version('torch')}. Install onnxruntime-gpu there, or the same PyTorch on both machines."
        )
    return [
        FileFormat(
            container="pt2" if station.is_torch else "onnx",
            precision=precision,
            int8_scheme=cast(Int8Scheme, station.int8_scheme) if precision == "int8" else None,
        )
        for precision in dict.fromkeys(("float32", *station.runtime.precisions))
    ]
