"""Costs that a file's latency leaves out or lumps together: resizing a frame, and time per operator."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import onnx

from effbench.data.source import Shape
from effbench.records import LayersRecord, ResizeRecord
from effbench.sweep import Subject, Sweep
from effbench_devices import statistics
from effbench_devices.device import Runtime
from effbench_devices.files import HashedFile
from effbench_devices.station import Condition, Station
from effbench_devices.worker.runtimes import CPU

_RESIZE_WORKERS = 3


@dataclass(frozen=True)
class Breakdown:
    sweep: Sweep
    frame: tuple[int, int]  # Height and width of a camera's picture.
    with_layers: bool

    def records(self, station: Station, condition: Condition, subject: Subject) -> dict[str, str]:
        names = {"resize": self._resize(station, replace(condition, batch=1, fps=None), subject.shape)}
        if self.with_layers:
            slot = self.sweep.cost_slot(LayersRecord, station, condition, file=subject.file.sha256)
            if self.sweep.is_wanted(slot):
                self.sweep.store(
                    slot, msgspec.convert({"layers": station.run("layers", [subject.file], condition)}, LayersRecord)
                )
            names["layers"] = slot.name
        return names

    def _resize(self, station: Station, condition: Condition, shape: Shape) -> str:
        slot = self.sweep.cost_slot(ResizeRecord, station, condition, frame=self.frame, shape=shape)
        if self.sweep.is_wanted(slot):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "resize.onnx")
                onnx.save(_resizing_graph(self.frame, shape), path)
                files, runtime = [HashedFile.read(path)], Runtime(provider=CPU)
                workers = [station.run("time", files, condition, runtime) for _ in range(_RESIZE_WORKERS)]
            self.sweep.store(
                slot, ResizeRecord(rounds_ns=statistics.round_medians([run["bursts_ns"][0] for run in workers]))
            )
        return slot.name


def _resizing_graph(frame: tuple[int, int], shape: Shape) -> onnx.ModelProto:
    """Bytes from a camera to a float input. A board has no image library, but it has ONNX Runtime."""
    height, width, channels = shape
    return onnx.parser.parse_model(f"""
        <ir_version: 7, opset_import: ["" : 13]>
        resize (uint8[1, {frame[0]}, {frame[1]}, {channels}] frame) => (float[1, {channels}, {height}, {width}] image)
        <int64[4] sizes = {{1, {height}, {width}, {channels}}}, float scale = {{255}}> {{
            small = Resize <mode = "linear"> (frame, "", "", sizes)
            planar = Transpose <perm = [0, 3, 1, 2]> (small)
            values = Cast <to = 1> (planar)
            image = Div (values, scale)
        }}
    """)
