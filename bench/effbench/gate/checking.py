"""A check from end to end: its arguments, its devices, and the verdict."""

from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from effbench.arguments import Measuring, image_size, listed
from effbench.errors import InputError
from effbench.gate.findings import Policy, Verdict
from effbench.gate.rules import Rules
from effbench.profiling import image_options
from effbench.progress import Progress
from effbench_devices.station import Station, connect


def check(
    subject: str | Path,
    *,
    against: str | Path | None = None,
    baseline: str | Path | None = None,
    save_baseline: str | Path | None = None,
    variant: str | Sequence[str] | None = None,
    min_speedup: float | None = None,
    max_accuracy_drop: str | float | None = None,
    max_energy_ratio: float | None = None,
    max_p99: str | float | None = None,
    max_size: str | float | None = None,
    energy: bool = False,
    max_time: str | float | None = None,
    on_inconclusive: Policy | None = None,
    markdown: str | Path | None = None,
    junit: str | Path | None = None,
    json: str | Path | None = None,
    data: str | Path | None = None,
    classes: str | Path | Sequence[str] | None = None,
    crop: float | None = None,
    scale: float | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    resolution: int | Sequence[int] | None = None,
    quiet: bool = False,
    **measuring: Any,
) -> Verdict:
    """Time an ONNX file `against` another, or a run's variants against its reference or a `baseline`.

    Amounts are text with a unit, or numbers in points, milliseconds, bytes and seconds. The other keywords are those of
    `Measuring`: device, host, batch, threads, fps, meter and so on.
    """
    how, path, variants = Measuring(**measuring), Path(subject), listed(variant)
    limits: dict[str, Any] = {
        "min_speedup": min_speedup,
        "max_accuracy_drop": max_accuracy_drop,
        "max_energy_ratio": max_energy_ratio,
        "max_p99": max_p99,
        "max_size": max_size,
    }
    rules = Rules.of(**limits, energy=energy, max_time=max_time, on_inconclusive=on_inconclusive)
    _check_form(path, against, baseline, save_baseline, variants)
    if save_baseline is not None and any(limit is not None for limit in limits.values()):
        raise InputError("--save-baseline records, and judges nothing. Give the limits to the check with --baseline.")
    if save_baseline is None and (data is None) != (max_accuracy_drop is None):
        raise InputError("--max-accuracy-drop and --data go together: the limit, and the images to compare on.")
    framing, preprocessing = image_options(data, classes, crop, scale, mean, std)
    size = image_size(resolution, "--resolution")
    reports = {
        form: Path(file)
        for form, file in {"markdown": markdown, "junit": junit, "json": json}.items()
        if file is not None
    }
    inputs = [path, path / "manifest.json", against, baseline, save_baseline, data, *listed(classes)]
    _check_destinations(list(reports.values()), inputs)
    progress = Progress(quiet)
    with ExitStack() as stack:
        stations = [stack.enter_context(connect(device, progress.status, _import_the_rest)) for device in how.devices()]
        for station in stations:
            _check_station(station, how, rules)
        from effbench.gate import lineup, outputs
        from effbench.gate.sitting import Sitting

        pair = None if against is None else lineup.pair(path, Path(against))
        lineups = {station: pair or lineup.of_run(path, station.device.name, variants) for station in stations}
        dataset = None
        if data is not None:
            from effbench.scoring import open_for_scoring

            files = [entrant.path for entrants in lineups.values() for entrant in entrants]
            dataset = open_for_scoring(data, files, framing, classes)
        sitting = Sitting(
            lineups=lineups,
            how=how,
            rules=rules,
            dataset=dataset,
            preprocessing=preprocessing,
            size=size,
            scratch=Path(stack.enter_context(TemporaryDirectory(prefix="effbench-"))),
            progress=progress,
        )
        if save_baseline is not None:
            verdict = sitting.save_baseline(Path(save_baseline), whole_run=not variants)
        elif baseline is not None:
            verdict = sitting.against_baseline(Path(baseline), whole_run=not variants)
        else:
            verdict = sitting.against_reference()
    for form, file in reports.items():
        # Written in place, since a CI system may hold the file open, and it may be /dev/stdout.
        file.write_text(getattr(outputs, form)(verdict), encoding="utf-8")
    return verdict


def _import_the_rest() -> None:
    """While the worker imports its own libraries, so that a quick check waits for neither."""
    for module in ("effbench.gate.sitting", "scipy.special"):
        import_module(module)


def _check_form(path: Path, against: object, baseline: object, save_baseline: object, variants: list[str]) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Name an ONNX file, or a run's folder.")
    if sum(given is not None for given in (against, baseline, save_baseline)) > 1:
        raise InputError("Give only one of --against, --baseline and --save-baseline.")
    if path.is_dir() and against is not None:
        raise InputError(f"{path} is a folder, and --against compares two files. Guard a run with --baseline.")
    if not path.is_dir() and (against is None or variants):
        raise InputError(
            f"{path} is a file. Compare it with --against OLD.onnx. --baseline, --save-baseline and --variant are for "
            "a run's folder, which bench profile makes from any files."
        )


def _check_destinations(reports: list[Path], inputs: Sequence[str | Path | None]) -> None:
    taken = {Path(given).resolve() for given in inputs if given is not None}
    for path in reports:
        if path.resolve() in taken or path.suffix.lower() == ".onnx":
            raise InputError(f"A report would overwrite {path}. Give each report a file of its own.")
        taken.add(path.resolve())
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file for the report.")
    for path in reports:
        path.parent.mkdir(parents=True, exist_ok=True)


def _check_station(station: Station, how: Measuring, rules: Rules) -> None:
    if station.is_torch:
        raise InputError(f"{station.device.name} has only PyTorch. Install onnxruntime-gpu to run ONNX files.")
    for condition in how.conditions():
        station.check(condition)
    if rules.energy_ratio and station.meter is None:
        raise InputError(f"--max-energy-ratio cannot be checked on {station.device.name}. {station.meter_problem}")
