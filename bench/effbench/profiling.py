"""`bench profile`: measure anyone's ONNX classifiers."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from effbench.arguments import Measuring, channel_values, image_size, listed
from effbench.errors import InputError
from effbench.progress import Progress
from effbench_methods.plain import Framing

if TYPE_CHECKING:
    from effbench.results import Results

_MAX_FILES = 1000
_LEAST_CROP = 0.1


def profile(
    files: str | Path | Sequence[str | Path],
    *,
    data: str | Path | None = None,
    classes: str | Path | Sequence[str] | None = None,
    crop: float | None = None,
    scale: float | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    resolution: int | Sequence[int] | None = None,
    frame: int | Sequence[int] = (640, 480),
    layers: bool = False,
    out: str | Path | None = None,
    quiet: bool = False,
    **measuring: Any,
) -> "Results":
    """Measure the files against the first. With `data`, they are given (pixel / scale - mean) / std.

    `classes` names the outputs, and `crop` is the central share of each picture to use. Neither applies to effbench's
    own files, which carry both. The other keywords are those of `Measuring`: device, host, batch and so on.
    """
    how = Measuring(**measuring)
    paths = [Path(file) for file in listed(files)]
    if not 1 <= len(paths) <= _MAX_FILES:
        raise InputError(f"Name from 1 to {_MAX_FILES:,} ONNX files.")
    for path in paths:
        if not str(path).isprintable():
            raise InputError(f"The name {str(path)!r} is not plain UTF-8 text. Rename the file.")
        if not path.is_file():
            raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Name an ONNX file.")
    framing, preprocessing = image_options(data, classes, crop, scale, mean, std)
    size, frame_size = image_size(resolution, "--resolution"), image_size(frame, "--frame") or (480, 640)
    progress = Progress(quiet)
    with how.stations(progress) as stations:
        for station in stations:
            if station.is_torch:
                raise InputError(f"{station.device.name} has only PyTorch. Install onnxruntime-gpu to run ONNX files.")
        # Imported once the devices have answered, so that a wrong one is reported at once.
        from effbench.breakdown import Breakdown
        from effbench.folder import RunFolder
        from effbench.intake import take_in
        from effbench.records import Manifest
        from effbench.reports import draw
        from effbench.scoring import open_for_scoring
        from effbench.sweep import Sweep

        dataset = None if data is None else open_for_scoring(data, paths, framing, classes)
        size = size or (dataset.shape[:2] if dataset else None)
        folder = RunFolder(Path(out or Path("results", "profile")))
        with folder.claimed():
            intake = take_in(folder, paths, stations[0], listed(how.batch), size)
            conditions = how.conditions(intake.batch, size)
            sweep = Sweep(folder, dataset, progress, remeasure=how.remeasure, preprocessing=preprocessing)
            for station in stations:
                sweep.measure(station, intake.subjects, conditions, Breakdown(sweep, frame_size, layers).records)
            sweep.require_results()
            others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
            manifest = Manifest(
                title=f"profile: {paths[0].name}{others}",
                sheets=sweep.sheets,
                failures=intake.failures + sweep.failures,
                notes=dataset.notes if dataset else [],
            )
            settings = {
                "effbench": version("effbench"),
                "files": [str(path) for path in paths],
                "data": data and str(data),
                "classes": classes and dataset and dataset.classes,
                "crop": crop,
                "preprocessing": preprocessing,
                "frame": {"height": frame_size[0], "width": frame_size[1]},
                "devices": [station.device for station in stations],
                "conditions": conditions,
            }
            folder.finish(manifest, settings)
            return draw([folder], folder)


def image_options(
    data: object,
    classes: object,
    crop: float | None,
    scale: float | None,
    mean: float | Sequence[float] | None,
    std: float | Sequence[float] | None,
) -> tuple[Framing, dict[str, Any] | None]:
    """Check the options that say how other people's files are given their images."""
    if data is None and (classes is not None or crop is not None):
        raise InputError("--classes and --crop say how images are scored. Name the images with --data.")
    if crop is not None and not _LEAST_CROP <= crop <= 1:
        raise InputError(f"--crop takes a share from {_LEAST_CROP} to 1, such as 0.875.")
    return Framing(crop_share=crop), _preprocessing(scale, mean, std)


def _preprocessing(
    scale: float | None, mean: float | Sequence[float] | None, std: float | Sequence[float] | None
) -> dict[str, Any] | None:
    """None leaves it to each file's input type."""
    if scale is None and mean is None and std is None:
        return None
    return {
        "scale": (channel_values(scale, "--scale", 1) or [255])[0],
        "mean": channel_values(mean, "--mean", 3) or [0],
        "std": channel_values(std, "--std", 3) or [1],
    }
