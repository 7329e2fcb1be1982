"""Eight trainings on one Dask worker and on two, with one thread each."""

import time

import effbench
from effbench.cluster import Cluster
from tests.bench.cluster import cluster
from tests.benchmarks.support import scratch

SUITE = "training = { seed = [0, 1, 2, 3, 4, 5, 6, 7], epochs = 2 }"
times_s, make = [], Cluster.make


def timed(*arguments):
    started_s = time.perf_counter()
    outcomes = make(*arguments)
    times_s.append(time.perf_counter() - started_s)
    return outcomes


Cluster.make = timed
with scratch() as folder:
    (folder / "grid.toml").write_text(SUITE)
    for workers in (1, 2):
        with cluster(folder, workers) as (address, _):
            effbench.run(folder / "grid.toml", scheduler=address, out=folder / str(workers), quiet=True)
        print(f"{workers} worker(s): {times_s[-1]:.1f} s to train, export and score, their imports included")
    print(f"{times_s[0] / times_s[1]:.2f}x")
