"""A Dask cluster on loopback, in processes of its own."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from tests.devices.processes import eventually

_DASK = [sys.executable, "-m", "dask"]
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def cluster(folder, workers, threads=1):
    """The scheduler's address, and the workers' processes. A killed one stays dead."""
    from distributed import Client

    file = folder / "scheduler.json"
    file.unlink(missing_ok=True)
    with ExitStack() as stack:

        def start(*arguments):
            environment = os.environ | {"OMP_NUM_THREADS": "1"}
            process = subprocess.Popen(
                [*_DASK, *arguments, *_LOOPBACK], stderr=subprocess.DEVNULL, env=environment, cwd="/"
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0", "--scheduler-file", file)
        options = ("--scheduler-file", file, "--nthreads", str(threads), "--no-nanny", "--memory-limit", "0")
        started = [start("worker", *options) for _ in range(workers)]
        eventually(lambda: file.exists() and file.read_text().rstrip().endswith("}"), 120)
        address = json.loads(file.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120) if workers else None
        yield address, started
