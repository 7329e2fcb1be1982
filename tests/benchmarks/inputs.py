"""Inputs of several sizes for the benchmark `sizes`. The images are noise around a colour for each class."""

import numpy as np
import torch
from PIL import Image

from effbench_methods import backbones
from effbench_methods.export import Exporter
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat, ImageSpec
from effbench_methods.training.loop import seeded

CLASSES = tuple(f"class{number}" for number in range(10))


def write_pictures(folder, count, side):
    generator = np.random.default_rng(0)
    colours = generator.integers(96, size=(len(CLASSES), 3), dtype=np.uint8)
    for name in CLASSES:
        (folder / name).mkdir(parents=True)
    for index in range(count):
        label = index % len(CLASSES)
        picture = Image.fromarray(generator.integers(160, size=(16, 16, 3), dtype=np.uint8) + colours[label])
        picture.resize((side, side)).save(folder / CLASSES[label] / f"{index}.jpg")


def write_files(folder, model, side, count):
    """One network, with other metadata in each file so that none is a copy."""
    spec = ImageSpec(channels=3, height=side, width=side, classes=CLASSES, mean=(0.5,), std=(0.25,))
    with seeded(0):
        variant = Variant(backbones.create(model, spec).eval())
    content = Exporter(variant, spec, torch.rand(4, 3, side, side), {"variant": "0000"}).file(FileFormat())
    folder.mkdir(parents=True)
    for index in range(count):
        (folder / f"{index}.onnx").write_bytes(content.replace(b'"0000"', b'"%04d"' % index))
