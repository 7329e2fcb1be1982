"""Subnets of the small space against the same architectures trained alone, on the packaged images.

Usage: python -m tests.benchmarks.once_for_all_accuracy EPOCHS [alone] [shrinking] [frozen] [sandwich] [random]
"""

import sys
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from effbench.data import open_dataset
from effbench_methods.once_for_all import OnceForAll
from effbench_methods.once_for_all.layers import chain, module_of
from effbench_methods.once_for_all.space import LANDMARKS
from effbench_methods.once_for_all.supernet import Supernet
from effbench_methods.plain import Recipe
from effbench_methods.training.batches import Batches
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.loop import Trainer, seeded
from effbench_methods.training.norms import reestimate_norms
from effbench_methods.training.objective import Objective
from effbench_methods.training.resizing import resized
from tests.benchmarks.support import scratch
from tests.methods.support import FASHION, fashion


def trainer_for(checkpoint, epochs, size=(28, 28)):
    dataset, recipe, hardware = open_dataset(None, pretrained=False), Recipe(epochs=epochs), Hardware.best(None)
    images, labels = dataset.training(dataset.shape._replace(height=size[0], width=size[1]))
    batches = Batches(images, labels, FASHION, recipe, hardware.device)
    return Trainer(batches=batches, recipe=recipe, hardware=hardware, checkpoint=checkpoint)


def top1_pct(network, size):
    images, labels = fashion("test")
    pixels = resized(torch.tensor(images).permute(0, 3, 1, 2), size) / 255
    with torch.no_grad():
        classes = torch.cat([network((batch - FASHION.mean[0]) / FASHION.std[0]) for batch in pixels.split(200)])
    return 100 * np.mean(classes.argmax(1).numpy() == labels)


@cache
def trained_alone(name, epochs):
    """The network, and the size of its images."""
    space = Supernet("small", 1, 10).space()
    genes = space.genes_of(name)
    with seeded(0):
        network = chain({slot: module_of(block) for slot, block in space.blocks(genes).items()})
    with tempfile.TemporaryDirectory() as folder:
        trainer = trainer_for(Path(folder, "alone.pt"), epochs, space.size(genes[0]))
        trainer.train(Objective(network, trainer.recipe))
    reestimate_norms(network, trainer)
    return network, space.size(genes[0])


def alone(epochs):
    return (top1_pct(*trained_alone(name, epochs)) for name in LANDMARKS)


def shared(folder, epochs, way):
    """Taught by the largest subnet trained alone, as in the suite. `frozen` shrinks under its own first phase."""
    method, trainer = OnceForAll(), trainer_for(folder / "supernet.pt", epochs)
    if way != "frozen":
        method, trainer.teacher = OnceForAll(schedule=way), trained_alone("largest", epochs)[0]
        trainer.recipe = replace(trainer.recipe, teacher_share=0.5)
    with seeded(0):
        supernet = Supernet("small", 1, 10)
    method.fit(supernet, trainer)
    for name in LANDMARKS:
        variant = method.extract(supernet, name, trainer)
        yield top1_pct(variant.network, variant.resolution or (28, 28))


def main(epochs, *ways):
    print(f"Top-1 % of: {', '.join(LANDMARKS)}")
    for way in ways or ("alone", "shrinking", "sandwich", "random"):
        with scratch() as folder:
            started_s = time.process_time()
            scores = list(alone(int(epochs)) if way == "alone" else shared(folder, int(epochs), way))
            print(f"{way}: {np.round(scores, 2)} in {time.process_time() - started_s:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
