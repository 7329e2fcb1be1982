"""The time and size of the switchable file beside the static ones, for each backbone named. The weights are random."""

import sys
from dataclasses import replace

import numpy as np
import torch

import effbench
from effbench import switching
from effbench_methods.adaptive_depth import AdaptiveDepth
from effbench_methods.export import Exporter
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat
from effbench_methods.training.batches import Batches
from tests.benchmarks.support import scratch
from tests.methods import support

SPEC = replace(support.CIFAR, height=224, width=224)


def compare(model, folder):
    trainer = support.trainer(folder, batch_size=2)
    noise = np.random.default_rng(0).integers(256, size=(2, 224, 224, 3), dtype=np.uint8)
    trainer.batches = Batches(noise, np.zeros(2, int), SPEC, trainer.recipe, torch.device("cpu"))
    method, pixels, whole = AdaptiveDepth(), trainer.batches.pixels(2), folder / "switchable.onnx"
    network = method.build(support.fresh(model, SPEC))
    with torch.no_grad():  # As after a training, no two norms are alike and no block is idle.
        for values in (values for values in network.parameters() if values.ndim == 1):
            values.uniform_(0.1, 0.5)
    count = len(network.stages)
    whole.write_bytes(Exporter(Variant(method.switchable(network, trainer)), SPEC, pixels, {}).switchable_file(count))
    for skips in ("F" * count, "T" * count):
        static, switched = folder / "static.onnx", folder / "switched.onnx"
        static.write_bytes(Exporter(method.extract(network, skips, trainer), SPEC, pixels, {}).file(FileFormat()))
        switched.write_bytes(switching.with_default_skip(whole, skips))
        table = effbench.profile([switched, static], out=folder / "out", quiet=True).table.set_index("variant")
        row = table.loc["static"]
        print(
            f"{model} {skips}: {row.speedup:.2f}x ({row.speedup_low:.2f} to {row.speedup_high:.2f}) the static file's "
            f"{row.latency_ms:.1f} ms; {whole.stat().st_size / 1e6:.1f} MB against {row.size_bytes / 1e6:.1f} MB"
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["resnet50", "mobilenetv2_100", "vit_tiny_patch16_224"]:
        with scratch() as scratch_folder:
            compare(name, scratch_folder)
