"""`bench table`: what each block of a space costs on a device."""

import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from effbench import atomic
from effbench.arguments import Measuring, image_size
from effbench.errors import InputError
from effbench.progress import Progress
from effbench_devices import tables
from effbench_devices.errors import DeviceError
from effbench_devices.station import Condition
from effbench_devices.tables import CostTable
from effbench_methods import backbones
from effbench_methods.once_for_all.names import SPACES

if TYPE_CHECKING:
    from effbench_methods.interface import Catalogue

ADAPTIVE_DEPTH = "adaptive-depth"


def cost_table(
    space: str,
    *,
    out: str | Path | None = None,
    csv: str | Path | None = None,
    data: str | Path | None = None,
    resolution: int | tuple[int, int] | None = None,
    model: str | None = None,
    quiet: bool = False,
    **measuring: Any,
) -> CostTable:
    """Measure the table, and write it as JSON to `out` and as CSV to `csv` where those are given.

    `data` and `resolution` set the images that it is for. The other keywords are those of `Measuring`.
    """
    how, size = Measuring(**measuring), image_size(resolution, "--resolution")
    if space not in (*SPACES, ADAPTIVE_DEPTH):
        raise InputError(f"Unknown space {space!r}. Choose from: {', '.join(SPACES)}, {ADAPTIVE_DEPTH}.")
    if model is not None and space != ADAPTIVE_DEPTH:
        raise InputError(f"--model is for --space {ADAPTIVE_DEPTH}. The space {space} has its own network.")
    backbones.check_name(model or backbones.DEFAULT)
    if len(how.devices()) > 1 or len(how.conditions()) > 1:
        raise InputError("A table is for one --device, --batch, --threads and --fps. Make one for each.")
    name = f"{space}:{model or backbones.DEFAULT}" if space == ADAPTIVE_DEPTH else space
    setting = name, how.devices()[0].name, how.conditions()[0]
    _check_outputs(Path(out) if out else None, Path(csv) if csv else None, setting)
    if find_spec("torch") is None:
        raise InputError("bench table needs PyTorch on this machine, though not on a board. Install torch.")
    progress = Progress(quiet)
    with how.stations(progress) as (station,):
        from effbench.tabulating.building import measure

        catalogue = _catalogue(space, model, data, size, progress)
        if out and Path(out).is_file():
            earlier, power_mode = tables.read(Path(out)), station.machine["board"]["power_mode"]
            if (earlier.hardware, earlier.power_mode, earlier.images) != (
                station.hardware,
                power_mode,
                tuple(catalogue.images),
            ):
                raise InputError(f"{out} is for other hardware or images, and would be lost. Choose another name.")
        table = measure(catalogue, station, how.conditions()[0], progress)
    if out:
        atomic.write(Path(out), table.json)
    if csv:
        atomic.write(Path(csv), _csv(table))
    return table


def _check_outputs(out: Path | None, csv: Path | None, setting: tuple[str, str, Condition]) -> None:
    """Only an earlier table of the same space, device and condition is replaced, with its CSV if that is unedited."""
    if out and (out.suffix.lower() == ".csv" or (csv and out.resolve() == csv.resolve())):
        raise InputError(f"{out} would hold the JSON that bench search reads. For a spreadsheet, add --csv FILE.csv.")
    replaceable = {}
    with suppress(DeviceError):
        earlier = tables.read(out) if out and out.is_file() else None
        if earlier and (earlier.space, earlier.device, earlier.condition) == setting:
            replaceable = {out: earlier.json, csv: _csv(earlier)}
    for path in filter(None, (out, csv)):
        if path.exists() and not (path.is_file() and path in replaceable and path.read_bytes() == replaceable[path]):
            raise InputError(
                f"{path} is not an earlier run of this very table, and would be lost. Choose another name."
            )
        # A folder that cannot be written must not wait for the end of the measuring.
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


def _csv(table: CostTable) -> bytes:
    from effbench.table import csv_text

    return csv_text(table.rows).encode()


def _catalogue(
    name: str, model: str | None, data: str | Path | None, size: tuple[int, int] | None, progress: Progress
) -> "Catalogue":
    """For the images that a run with the same options would train on."""
    from effbench.data import open_dataset
    from effbench.starting import NO_WEIGHTS, find_start
    from effbench_methods.adaptive_depth import catalogue as adaptive_depth
    from effbench_methods.once_for_all import catalogue, spaces
    from effbench_methods.once_for_all.space import Images

    if name == ADAPTIVE_DEPTH:
        start = find_start(data, model or backbones.DEFAULT, NO_WEIGHTS, None, None, size and size[::-1], progress)
        shape = start.shape
        return adaptive_depth.catalogue_of(start.model, (shape.channels, shape.height, shape.width, len(start.classes)))
    images = spaces.usual_images(name)
    if data is not None:
        dataset = open_dataset(data, pretrained=False)
        shape = dataset.shape_for(backbones.SMALL_SIDE if name == "small" else images.height)
        images = Images(shape.channels, shape.height, shape.width, len(dataset.classes))
    images = images._replace(height=size[0], width=size[1]) if size else images
    return catalogue.catalogue_of(spaces.space(name, images))
