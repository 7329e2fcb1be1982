"""Measures pruning against its baselines on CIFAR-10, from the exported files.

    python -m tests.benchmarks.pruning sparse [--epochs 12] [--rules incremental feedback]
    python -m tests.benchmarks.pruning channels [--epochs 6]
    python -m tests.benchmarks.pruning size
    python -m tests.benchmarks.pruning step

EFFBENCH_TEST_DATA names the folder with cifar10/ and checkpoints/. Run again, a training resumes from --out.
"""

import argparse
import json
import os
import statistics
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import effbench
from effbench import keys
from effbench.data import open_dataset
from effbench_methods import backbones, registry
from effbench_methods.backbones.weights import load_pretrained
from effbench_methods.dense import Dense
from effbench_methods.export import CALIBRATION_IMAGES, Exporter
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat, Recipe
from effbench_methods.pruning import Pruning
from effbench_methods.training.batches import Batches
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.loop import Trainer, seeded
from tests.benchmarks.export import CIFAR, INT8

FORMATS = {"float32": FileFormat(), "int8": INT8}


class Bench:
    """Does what `bench run` does, but without training a dense reference, which would take as long again."""

    def __init__(self, out, pretrained):
        self.out, self.data = out, Path(os.environ["EFFBENCH_TEST_DATA"])
        dataset = open_dataset(self.data / "cifar10", pretrained)
        self.images, self.labels = dataset.training(dataset.shape)
        out.mkdir(parents=True, exist_ok=True)

    def start(self, model, trained):
        if trained:
            return Variant(load_pretrained(model, CIFAR, self.data / "checkpoints" / f"{model}.safetensors"))
        with seeded(0):
            return Variant(backbones.create(model, CIFAR), trained=False)

    def trainer(self, method, source, recipe):
        hardware = Hardware.best(None)
        key = keys.digest(
            [repr(method), recipe, keys.code_digest(*registry.SHARED_CODE, registry.method_code("pruning"))]
        )
        return Trainer(
            batches=Batches(self.images, self.labels, CIFAR, recipe, hardware.device),
            recipe=recipe,
            hardware=hardware,
            checkpoint=self.out / f"{key}.pt",
            fine_tuning=source.trained,
            teacher=source.network if source.trained else None,
        )

    def files(self, name, method, source, recipe):
        """By precision."""
        trainer, network = self.trainer(method, source, recipe), method.build(source)
        method.fit(network, trainer)
        exporter = Exporter(method.extract(network, "", trainer), CIFAR, trainer.batches.pixels(CALIBRATION_IMAGES), {})
        paths = {precision: self.out / f"{name}-{precision}.onnx" for precision in FORMATS}
        for precision, path in paths.items():
            path.write_bytes(exporter.file(FORMATS[precision]))
        print(f"{name}: {sum(epoch['time_s'] for epoch in trainer.history):.0f} s of training", flush=True)
        return paths

    def compare(self, *variants):
        """Each against the first, at the same precision."""
        for precision in FORMATS:
            paths = [variant[precision] for variant in variants]
            results = effbench.profile(
                paths, data=self.data / "cifar10", out=self.out / precision, remeasure=True, quiet=True
            )
            first = results.sections[0].points[0]
            for point in results.sections[0].points:
                top1, speedup, size_bytes = point.top1_pct.value, point.speedup, point.file.size_bytes
                print(
                    f"{point.variant:22} top-1 {top1:.2f}% ({top1 - first.top1_pct.value:+.2f})  "
                    f"{point.latency_ms.value:.3f} ms, {speedup.value:.2f}x ({speedup.low:.2f} to {speedup.high:.2f})  "
                    f"{size_bytes:,} bytes ({size_bytes / first.file.size_bytes:.3f})  {point.file.macs:,} MACs"
                )


def sparse(bench, arguments):
    source, recipe = bench.start("resnet20", trained=False), Recipe(epochs=arguments.epochs or 12, **arguments.training)
    methods = {rule: Pruning(rule=rule, sparsity=0.95, **arguments.options) for rule in arguments.rules}
    bench.compare(*(bench.files(rule, method, source, recipe) for rule, method in methods.items()))


def channels(bench, arguments):
    source = bench.start("resnet56", trained=True)
    recipe = Recipe(epochs=arguments.epochs or 6, **{"teacher_share": 0.5} | arguments.training)
    pruning = Pruning(granularity="channels", sparsity=0.4)
    bench.compare(bench.files("dense", Dense(), source, recipe), bench.files("channels", pruning, source, recipe))


def size(bench, arguments):
    source, recipe = bench.start("resnet20", trained=True), Recipe(epochs=arguments.epochs or 0)
    pruning = Pruning(rule="one-shot", sparsity=0.9)
    bench.compare(bench.files("dense", Dense(), source, recipe), bench.files("sparse-90", pruning, source, recipe))


def step(bench, arguments, rounds=30):
    """Very short trainings in turn, so that a drifting machine slows both alike. The default rule refreshes always."""
    source, recipe = bench.start(arguments.model, trained=False), Recipe(epochs=1, max_images=6 * 128)
    steps_ms = {Dense(): [], Pruning(sparsity=0.95): []}
    for index in range(rounds):
        for method in list(steps_ms)[:: 1 if index % 2 else -1]:
            stamps = []
            trainer = replace(
                bench.trainer(method, source, recipe), on_step=lambda *_, to=stamps: to.append(time.perf_counter())
            )
            method.fit(method.build(source), trainer)
            trainer.checkpoint.unlink()
            steps_ms[method].append(1000 * statistics.median(after - before for before, after in pairwise(stamps)))
    dense, pruned = steps_ms.values()
    low, middle, high = statistics.quantiles(ours / theirs for ours, theirs in zip(pruned, dense, strict=True))
    print(
        f"A step takes {statistics.median(pruned):.1f} ms, and a dense one {statistics.median(dense):.1f} ms: "
        f"a ratio of {middle:.3f} (quartiles {low:.3f} and {high:.3f} over {rounds} rounds)"
    )


def main():
    cases = {case.__name__: case for case in (sparse, channels, size, step)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--training", type=json.loads, default={}, help="settings, as JSON")
    parser.add_argument("--options", type=json.loads, default={}, help="the method's, as JSON, for sparse")
    parser.add_argument("--rules", nargs="+", default=["incremental", "feedback"], help="for sparse")
    parser.add_argument("--model", default="resnet20", help="for step")
    parser.add_argument("--out", type=Path, default=Path("results", "benchmarks", "pruning"))
    arguments = parser.parse_args()
    bench = Bench(arguments.out / arguments.case, pretrained=arguments.case in ("channels", "size"))
    cases[arguments.case](bench, arguments)


if __name__ == "__main__":
    main()
