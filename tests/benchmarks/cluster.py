"""Eight trainings on one Dask worker and on two, with one thread each. A first, tiny run has them import torch."""

import time

import effbench
from effbench.cluster import Cluster
from tests.bench.cluster import cluster
from tests.benchmarks.support import scratch

SUITE = "training = { seed = [0, 1, 2, 3, 4, 5, 6, 7], epochs = 2 }"
WARM_UP = "training = { seed = [0, 1], epochs = 1, max_images = 256 }"
times_s, trainings_s, make = [], [], Cluster.make


def timed(*arguments):
    started_s = time.perf_counter()
    outcomes = make(*arguments)
    times_s.append(time.perf_counter() - started_s)
    return outcomes


Cluster.make = timed
with scratch() as folder:
    for workers in (1, 2):
        with cluster(folder, workers) as (address, _):
            for name, text in {"warm-up": WARM_UP, "grid": SUITE}.items():
                (suite := folder / f"{name}.toml").write_text(text)
                results = effbench.run(suite, scheduler=address, out=folder / f"{name}-{workers}", quiet=True)
        trainings_s.append(sum(training.time_s for _, training in results.trainings) / workers)
        print(f"{workers} worker(s): {times_s[-1]:.1f} s to train, export and score; {trainings_s[-1]:.1f} s of epochs")
    print(f"{times_s[1] / times_s[3]:.2f}x, and {trainings_s[0] / trainings_s[1]:.2f}x in the epochs alone")
