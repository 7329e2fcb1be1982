"""Fine-tuning on 500 upscaled CIFAR-10 images, beside the fitted head alone and a random head.

python -m tests.benchmarks.fine_tuning CIFAR10_FOLDER resnet18 [--side 96] [--plain] [--rates 0.001 0.01]
"""

import argparse
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from effbench.data import open_dataset
from effbench.fitting import Lesson
from effbench.materials import Materials
from effbench.progress import Progress
from effbench.starting import find_start
from effbench_methods.dense import Dense
from effbench_methods.plain import Recipe
from effbench_methods.training.batches import Batches

TRAINING_IMAGES, TEST_IMAGES, EPOCHS = 500, 1000, 5


def write_photos(cifar, folder):
    dataset = open_dataset(cifar, pretrained=False)
    splits = {"train": dataset.training(dataset.shape), "val": dataset.validation(dataset.shape)}
    for split, count in (("train", TRAINING_IMAGES), ("val", TEST_IMAGES)):
        for index, (image, label) in enumerate(islice(zip(*splits[split], strict=True), count)):
            for name in ("train",) if split == "train" else ("val", "test"):
                path = folder / name / dataset.classes[label] / f"{index}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(np.asarray(image)).save(path)


def top1_pct(network, start, spec):
    recipe = Recipe(epochs=1, batch_size=50, shift_px=0, flip=False)
    batches = Batches(*start.dataset.validation(start.shape), spec, recipe, torch.device("cpu"))
    with torch.no_grad():
        return 100 * torch.cat([network.eval()(x).argmax(1) == y for x, y in batches.epoch(0)]).float().mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--side", type=int, default=96)
    parser.add_argument("--rates", type=float, nargs="*", default=[], help="other values of adam_rate to try")
    parser.add_argument("--plain", action="store_true", help="also fine-tune in the ordinary way")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_photos(options.cifar, Path(scratch, "photos"))
        for model in options.models:
            start = find_start(Path(scratch, "photos"), model, None, None, None, options.side, Progress(quiet=True))
            materials, recipe = Materials(start), Recipe(epochs=EPOCHS, **start.training_defaults)
            unfitted = materials.network(recipe)
            materials.read_images(Progress(quiet=True))
            fitted = materials.network(recipe)
            print(f"{model}, the fitted head alone: {top1_pct(fitted.network, start, materials.spec):.1f}%", flush=True)
            cases = {"as in bench run": (fitted, recipe)}
            cases |= {f"adam_rate {rate}": (fitted, replace(recipe, adam_rate=rate)) for rate in options.rates}
            cases |= {"from a random head and the old statistics": (unfitted, recipe)} if options.plain else {}
            for name, (source, own) in cases.items():
                checkpoint, started_s = Path(scratch, model, f"{name}.pt"), time.process_time()
                lesson = Lesson(method=Dense(), recipe=own, source=source, teacher=None, checkpoint=checkpoint)
                network = lesson.fit(materials.batches).variant("").network
                spent_s = time.process_time() - started_s
                print(f"{model}, {name}: {top1_pct(network, start, materials.spec):.1f}% ({spent_s:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
