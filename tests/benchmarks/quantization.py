"""Checks a finished run of quantization_widths.toml, whose folder is the argument.

It gives how often each file predicts what its PyTorch network does, and W8A8's speed beside ONNX Runtime's quantizer.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import effbench
from effbench.data import open_dataset
from effbench.folder import RunFolder
from effbench_methods.backbones.weights import load_pretrained
from effbench_methods.interface import Variant
from effbench_methods.plain import Recipe
from effbench_methods.quantization import Quantization
from effbench_methods.training.batches import NoImages
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.loop import Trainer
from tests.benchmarks.export import cifar_pixels, quantize_with_onnxruntime
from tests.benchmarks.support import public_data, scratch
from tests.methods.support import CIFAR, session

IMAGES = 2000

run = Path(sys.argv[1])
points = {point.variant: point for point in effbench.load(run).sections[0].points}
dataset = open_dataset(public_data() / "cifar10", pretrained=True)
pixels = (
    torch.tensor(np.load(dataset.scored_images(dataset.shape).path)[:IMAGES]).permute(0, 3, 1, 2).contiguous() / 255
)
normalised = (pixels - torch.tensor(CIFAR.mean).view(-1, 1, 1)) / torch.tensor(CIFAR.std).view(-1, 1, 1)
spec = replace(CIFAR, classes=dataset.classes)  # As in the run, so that its synthetic images are found.
teacher = Variant(load_pretrained("resnet20", CIFAR, public_data() / "checkpoints" / "resnet20.safetensors"))

for candidate in json.loads((run / "settings.json").read_text())["suite"]["candidates"]:
    if not candidate["name"].startswith("hast"):
        continue
    # Given the run's checkpoint, fitting only loads what was trained.
    record = RunFolder(run).record_path(RunFolder(run).manifest().trainings[candidate["name"]])
    checkpoint = run / "checkpoints" / f"{json.loads(record.read_text())['inputs']['training']}.pt"
    recipe, method = Recipe(**candidate["recipe"]), Quantization(**candidate["options"])
    student = method.build(teacher)
    method.fit(
        student, Trainer(batches=NoImages(spec), recipe=recipe, hardware=Hardware.best(None), checkpoint=checkpoint)
    )
    with torch.no_grad():
        trained = torch.cat([student.graph(batch)[0] for batch in normalised.split(25)]).argmax(1).numpy()
    for optimised in (True, False):
        runner = session(points[candidate["name"]].path.read_bytes(), optimised)
        shipped = np.concatenate([runner.run(None, {"image": batch.numpy()})[0] for batch in pixels.split(25)]).argmax(
            1
        )
        print(f"{candidate['name']}, optimisation {optimised}: {(shipped == trained).mean():.2%} the same")

with scratch() as folder:
    quantize_with_onnxruntime(points["dense"].path, folder / "onnxruntime.onnx", cifar_pixels())
    files = [
        folder / "onnxruntime.onnx",
        *(points[name].path for name in ("hast-w8a8", "hast-w4a4", "hast-w3a3", "dense")),
    ]
    table = effbench.profile(files, out=folder / "out", quiet=True).table
    print(table[["variant", "latency_ms", "speedup", "speedup_low", "speedup_high", "integer_convs_pct"]].to_string())
