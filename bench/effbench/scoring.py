"""Accuracy, taken from the file in the runtime that will run it."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from effbench import keys
from effbench.data.dataset import Dataset
from effbench.data.source import Shape
from effbench.folder import RunFolder
from effbench.records import AccuracyRecord, Hits
from effbench_devices.errors import DeviceError
from effbench_devices.files import HashedFile
from effbench_devices.station import Condition, Station
from effbench_devices.transport import WORKER_CODE
from effbench_methods.plain import DIFFICULTY_BINS

_SAME_WITHIN = 1e-4  # Of the largest score: float32 rounding passes, and one step of an int8 grid does not.
_MAX_THREADS = 8


Preprocessing = dict[str, Any] | None


class Scorer:
    def __init__(self, folder: RunFolder, dataset: Dataset, host: Callable[[], Station]) -> None:
        """`host` gives this machine's processor, which scores for boards that compute as it does."""
        self._folder, self._dataset, self._host = folder, dataset, host
        self._images = cache(dataset.scored_images)

    def score(self, station: Station, file: HashedFile, shape: Shape, preprocessing: Preprocessing) -> str:
        """The name of the file's accuracy record on that device."""
        slot = self._folder.slot(
            AccuracyRecord,
            file=file.sha256,
            data=self._dataset.fingerprint,
            shape=shape,
            preprocessing=preprocessing,
            kernels=station.kernels,
            code=keys.code_digest(WORKER_CODE, Path(__file__)),
        )
        if slot.read() is None:
            predict = partial(self._predict, file=file, shape=shape, preprocessing=preprocessing)
            on_host = station.device.ssh is not None and self._host_computes_the_same(station, predict)
            result = predict(self._host() if on_host else station)
            graded = self._dataset.grade(np.array(result["classes"]))
            hits = {name: Hits.of(correct) for name, correct in graded.items()}
            counts, _ = np.histogram(result["difficulties"], DIFFICULTY_BINS, (0, 1))
            slot.write(AccuracyRecord(on_host=on_host, difficulty_counts=counts.tolist(), **hits))
        return slot.name

    def _host_computes_the_same(self, board: Station, predict: Callable[..., Any]) -> bool:
        theirs = predict(board, sample=True)
        try:
            ours = predict(self._host(), sample=True)
        except DeviceError:  # The file may need the board's runtime.
            return False
        tolerance = _SAME_WITHIN * np.abs(ours["scores"]).max()
        return ours["classes"] == theirs["classes"] and np.allclose(ours["scores"], theirs["scores"], 0, tolerance)

    def _predict(
        self, station: Station, *, file: HashedFile, shape: Shape, preprocessing: Preprocessing, sample: bool = False
    ) -> Any:
        return station.run(
            "predict",
            [file, self._images(shape, sample)],
            Condition(threads=min(station.machine["usable_cpus"], _MAX_THREADS)),
            preprocessing=preprocessing,
            class_count=len(self._dataset.classes),
            labels=[] if sample else self._dataset.test_labels.tolist(),
            keep_scores=sample,
        )
