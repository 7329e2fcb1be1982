"""Spreads training, export and scoring over a Dask cluster that shares the run's folder."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from effbench import keys
from effbench.errors import InputError
from effbench.progress import Progress
from effbench.records import Failure
from effbench.suites import Candidate
from effbench_devices.device import Device
from effbench_devices.errors import DeviceError
from effbench_devices.station import connect

if TYPE_CHECKING:
    from effbench.candidates import Task

_CONNECT_S = 10
_PACKAGES = ("effbench", "effbench_methods", "effbench_devices")
_DIED = "Each worker that took it up died, perhaps for want of memory. Lower batch_size, or give the workers more."


@contextmanager
def connected(address: str | None) -> Iterator[Cluster | None]:
    """Joins as a client only, which opens no port."""
    if address is None:
        yield None
        return
    if find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask. Install it with: pip install distributed")
    from distributed import Client

    try:
        # Without an address, Dask would start a cluster of its own.
        client = Client(address.strip() or "?://", timeout=_CONNECT_S, set_as_default=False, direct_to_workers=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}. Give the address that it printed.") from error
    with client:
        yield Cluster(client)


@dataclass(frozen=True, slots=True)
class _Order:
    task: Task
    candidate: Candidate
    directory: Path  # That relative paths start from.
    export: bool  # False where a search on the devices must come first.
    kernels: list[tuple[Device, Any]]  # A worker that computes as one of these devices does may score for it.


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client

    def check(self, folder: Path) -> None:
        threads = self._client.nthreads()
        if not threads:
            raise InputError("The Dask cluster has no workers. Start some with: dask worker ADDRESS --nthreads 1")
        if max(threads.values()) > 1:
            raise InputError("Trainings cannot share a process. Start the Dask workers with --nthreads 1.")
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".", suffix=".partial") as token:
            ours = _survey(Path(token.name).absolute(), Path.cwd())
            answers = self._client.run(_survey, Path(token.name).absolute(), Path.cwd(), on_error="return")
        for worker, theirs in answers.items():
            if isinstance(theirs, Exception) or theirs["code"] != ours["code"]:
                raise InputError(f"The worker {worker} lacks this effbench or torch. Install the same ones there.")
            if not theirs["shares_files"]:
                raise InputError(
                    f"The worker {worker} does not see {folder.absolute()} and {Path.cwd()}. Run from a file system "
                    "that all workers mount at the same path, and keep --out, --data and --weights on it."
                )

    def make(self, task: Task, candidates: Sequence[Candidate], progress: Progress) -> dict[str, list[Failure]]:
        """The failures of each candidate that is done with. The others are trained, and wait for their search."""
        from distributed import KilledWorker, as_completed

        portable = replace(task, stations=(), conditions=())
        kernels = [(station.device, station.kernels) for station in task.stations if not station.device.ssh]
        futures: dict[str, Any] = {}
        for candidate in candidates:
            order = _Order(portable, candidate, Path.cwd(), task.search_inputs(candidate) is None, kernels)
            before = [futures[other.name] for other in candidate.needs if other.name in futures]
            futures[candidate.name] = self._client.submit(_make, order, *before, pure=False)
        names, outcomes = {future: name for name, future in futures.items()}, {}
        with progress.stage(f"Making {len(candidates)} candidate(s) on the cluster") as advance:
            for done, future in enumerate(as_completed(names, loop=self._client.loop), start=1):
                try:
                    outcomes[names[future]] = future.result()
                except KilledWorker:
                    outcomes[names[future]] = [Failure(names[future], None, _DIED)]
                advance(done, len(names))
        return {name: failures for name, failures in outcomes.items() if failures is not None}


def _survey(token: Path, directory: Path) -> dict[str, Any]:
    folders = [Path(spec.origin).parent for name in _PACKAGES if (spec := find_spec(name)) and spec.origin]
    code = [keys.code_digest(*folders), version("torch")]
    return {"code": code, "shares_files": token.exists() and directory.is_dir()}


def _make(order: _Order, *before: list[Failure] | None) -> list[Failure] | None:
    """Runs on a worker. If that dies, Dask runs it on another, which goes on from the checkpoint."""
    from effbench.survey import Survey
    from effbench.workshop import Workshop

    needs = {other.name for other in order.candidate.needs}
    if any(failure.variant in needs for failures in before for failure in failures or ()):
        return [Failure(order.candidate.name, None, "What it builds on failed.")]
    task, quiet, previous = order.task, Progress(quiet=True), Path.cwd()
    os.chdir(order.directory)
    try:
        failures = Workshop(task, quiet).make(order.candidate, order.export)
        if not order.export:
            return failures or None
        files = list(filter(task.is_finished, task.files(order.candidate) or ()))
        for device, kernels in order.kernels if task.dataset else ():
            with suppress(DeviceError), connect(replace(device, meter="none")) as station:
                if station.kernels == kernels:
                    Survey(replace(task, stations=[station]), quiet, remeasure=False).score(files, station)
        return failures
    finally:
        os.chdir(previous)
