"""Accuracy, taken from the file in the runtime that will run it."""

import json
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from effbench import keys
from effbench.data import list_images, open_dataset, provenance
from effbench.data.dataset import Dataset
from effbench.data.labels import outputs_for
from effbench.data.source import Shape
from effbench.errors import InputError
from effbench.folder import RunFolder
from effbench.records import AccuracyRecord, Hits
from effbench_devices.errors import DeviceError, JobFailedError
from effbench_devices.files import HashedFile
from effbench_devices.station import Condition, Station
from effbench_devices.transport import WORKER_CODE
from effbench_methods import resize_rule
from effbench_methods.plain import DIFFICULTY_BINS, Framing

_SAME_WITHIN = 1e-4  # Of the largest score: float32 rounding passes, and one step of an int8 grid does not.
_MAX_THREADS = 8


Preprocessing = dict[str, Any] | None


class _Reading(NamedTuple):
    """How one file is given the images, and how its answers are understood."""

    framing: Framing
    outputs: NDArray[np.int64]  # For each of the data's classes, the file's output of that name, or -1.
    output_count: int


class Scorer:
    def __init__(self, folder: RunFolder, dataset: Dataset, host: Callable[[], Station]) -> None:
        """`host` gives this machine's processor, which scores for boards that compute as it does."""
        self._folder, self._dataset, self._host = folder, dataset, host
        self._images = cache(lambda framing, shape, sample: dataset.framed(framing).scored_images(shape, sample))

    def score(self, station: Station, file: HashedFile, shape: Shape, preprocessing: Preprocessing) -> str:
        """The name of the file's accuracy record on that device."""
        slot = self._folder.slot(
            AccuracyRecord,
            file=file.sha256,
            data=self._dataset.fingerprint,
            shape=shape,
            preprocessing=preprocessing,
            kernels=station.kernels,
            code=keys.code_digest(WORKER_CODE, Path(__file__), Path(resize_rule.__file__)),
        )
        if slot.read() is None:
            reading = self._reading(file)
            predict = partial(self._predict, file=file, shape=shape, preprocessing=preprocessing, reading=reading)
            on_host = station.device.ssh is not None and self._host_computes_the_same(station, predict)
            result = predict(self._host() if on_host else station)
            graded = self._dataset.grade(np.array(result["classes"]), reading.outputs)
            hits = {name: Hits.of(correct) for name, correct in graded.items()}
            counts, _ = np.histogram(result["difficulties"], DIFFICULTY_BINS, (0, 1))
            slot.write(AccuracyRecord(on_host=on_host, difficulty_counts=counts.tolist(), **hits))
        return slot.name

    def _reading(self, file: HashedFile) -> _Reading:
        """effbench's own files name their classes and their resize rule. For others, the data's hold."""
        dataset, metadata = self._dataset, _own_metadata(file.path)
        framing = resize_rule.parse(metadata["resize"]) if "resize" in metadata else dataset.framing
        if framing is None:
            raise JobFailedError(f"The file's resize rule is not known here: {metadata['resize']}. Upgrade effbench.")
        try:
            names = (
                msgspec.json.decode(metadata["classes"], type=list[str]) if "classes" in metadata else dataset.classes
            )
            outputs = outputs_for(dataset.classes, np.unique(dataset.scored_labels), names, "the file")
        except msgspec.DecodeError as error:
            raise JobFailedError("The class names in the file's metadata are damaged. Export it again.") from error
        except InputError as error:  # The other files may still suit the data.
            raise JobFailedError(str(error)) from error
        return _Reading(framing, outputs, len(names))

    def _host_computes_the_same(self, board: Station, predict: Callable[..., Any]) -> bool:
        theirs = predict(board, sample=True)
        try:
            ours = predict(self._host(), sample=True)
        except DeviceError:  # The file may need the board's runtime.
            return False
        tolerance = _SAME_WITHIN * np.abs(ours["scores"]).max()
        return ours["classes"] == theirs["classes"] and np.allclose(ours["scores"], theirs["scores"], 0, tolerance)

    def _predict(
        self,
        station: Station,
        *,
        file: HashedFile,
        shape: Shape,
        preprocessing: Preprocessing,
        reading: _Reading,
        sample: bool = False,
    ) -> Any:
        return station.run(
            "predict",
            [file, self._images(reading.framing, shape, sample)],
            Condition(threads=min(station.machine["usable_cpus"], _MAX_THREADS)),
            preprocessing=preprocessing,
            class_count=reading.output_count,
            labels=[] if sample else reading.outputs[self._dataset.test_labels].tolist(),
            keep_scores=sample,
        )


def open_for_scoring(
    data: str | Path, files: Sequence[Path], framing: Framing, classes: str | Path | Sequence[str] | None
) -> Dataset:
    """Where `bench run` made one of the files from these images, only those that it set aside are scored."""
    images = list_images(data)
    origins = {file: json.loads(_own_metadata(file).get("origin", "{}")) for file in files}
    trained = {file: origin for file, origin in origins.items() if provenance.may_have_trained(images, origin)}
    dataset = open_dataset(images, pretrained=not trained, framing=framing, classes=classes)
    for file, origin in trained.items():
        if not provenance.is_same_split(images.source, dataset.provenance, origin):
            raise InputError(
                f"{file.name} was trained on {origin.get('data')}, which these images are or are named like, and they "
                "have changed too much to tell which it has seen. Give that data as it was, or put images that are "
                "new to it in a split called test."
            )
    return dataset


def _own_metadata(path: Path) -> dict[str, str]:
    if path.suffix.lower() != ".onnx":  # A PyTorch program is only ever scored by the run that made it.
        return {}
    import onnx  # A repeated run never needs it.
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:  # Whoever measures the file says so.
        return {}
    return {entry.key: entry.value for entry in model.metadata_props} if model.producer_name == "effbench" else {}
