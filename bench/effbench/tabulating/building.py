"""Makes the files of a catalogue, and measures its table on a device."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from effbench.progress import Progress
from effbench_devices.errors import JobFailedError
from effbench_devices.files import HashedFile
from effbench_devices.station import Condition, Station
from effbench_devices.tables import CostTable
from effbench_devices.tabling import Block, Network, Tabling
from effbench_devices.worker.lock import machine_lock
from effbench_methods.export.pieces import Joiner
from effbench_methods.interface import Catalogue, Piece
from effbench_methods.plain import FileFormat


def measure(catalogue: Catalogue, station: Station, condition: Condition, progress: Progress) -> CostTable:
    energy_mj, problem, name = None, station.meter_problem, station.device.name
    with _files(catalogue, station, progress) as (blocks, networks):
        tabling = Tabling(station, condition, blocks, networks)
        with progress.stage(f"Timing {len(blocks)} blocks and {len(networks)} networks on {name}") as advance:
            latency_ms = tabling.latency_ms(advance)
        if station.meter:
            try:
                with progress.stage(f"Metering them on {name}") as advance:
                    energy_mj = tabling.energy_mj(advance)
            except JobFailedError as error:  # The timings are still good.
                problem = str(error)
    return CostTable(
        space=catalogue.space,
        images=catalogue.images,
        device=name,
        hardware=station.hardware,
        runtime=station.runtime_name,
        power_mode=station.machine["board"]["power_mode"],
        condition=condition,
        latency_ms=latency_ms,
        energy_mj=energy_mj,
        meter=station.meter["name"] if energy_mj and station.meter else None,
        meter_problem=problem,
        variants={variant: list(catalogue.examples[variant]) for variant in catalogue.wholes},
    )


@contextmanager
def _files(
    catalogue: Catalogue, station: Station, progress: Progress
) -> Iterator[tuple[dict[str, Block], dict[str, Network]]]:
    form = FileFormat(container="pt2" if station.is_torch else "onnx")
    joiner, total = Joiner(catalogue.images, form), len(catalogue.pieces) + len(catalogue.examples)
    with tempfile.TemporaryDirectory() as folder:
        with (
            machine_lock(False, lambda: progress.status("waiting for another effbench run")) as give_way,
            progress.stage(f"Exporting the blocks of {catalogue.space}") as advance,
        ):
            paths: list[Path] = []

            def file(pieces: Sequence[Piece]) -> HashedFile:
                paths.append(Path(folder, f"{len(paths)}.{form.container}"))
                paths[-1].write_bytes(joiner.file(pieces))
                advance(len(paths), total)
                give_way()
                return HashedFile.read(paths[-1])

            blocks = {
                key: Block(file=file([p]), family=p.family, weights=joiner.weights(p), inputs=math.prod(p.input_shape))
                for key, p in catalogue.pieces.items()
            }
            networks = {}
            for name, keys in catalogue.examples.items():
                whole = [catalogue.wholes[name]] if catalogue.wholes else [catalogue.pieces[key] for key in keys]
                networks[name] = Network(file=file(whole), keys=keys)
        yield blocks, networks
