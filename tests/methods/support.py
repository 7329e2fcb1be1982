"""Small real inputs for the methods' tests."""

from functools import cache
from importlib.resources import files

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from effbench_methods import backbones
from effbench_methods.interface import Variant
from effbench_methods.plain import ImageSpec, Recipe
from effbench_methods.training.batches import Batches
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.loop import Trainer, seeded

needs_bfloat16 = pytest.mark.skipif(not Hardware.best(None).bfloat16, reason="emulated bfloat16 is too slow")

FASHION = ImageSpec(channels=1, height=28, width=28, classes=tuple("abcdefghij"), mean=(0.29,), std=(0.35,))
CIFAR = ImageSpec(
    channels=3, height=32, width=32, classes=tuple("abcdefghij"), mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
)


@cache
def fashion(split="train"):
    with np.load(files("effbench.data.fashion_mnist") / "subset.npz") as arrays:
        return arrays[f"{split}_images"], arrays[f"{split}_labels"].astype(np.int64)


def pixels(count=16, split="test"):
    return torch.from_numpy(fashion(split)[0][:count]).permute(0, 3, 1, 2) / 255


def trainer(folder, **settings):
    recipe = Recipe(**{"epochs": 1, "batch_size": 16, "max_images": 64, "bfloat16": False, **settings})
    hardware = Hardware(torch.device("cpu"), recipe.bfloat16)
    batches = Batches(*fashion(), FASHION, recipe, hardware.device)
    return Trainer(batches=batches, recipe=recipe, hardware=hardware, checkpoint=folder / "checkpoint.pt")


def fresh(name="small-resnet", spec=FASHION):
    with seeded(0):
        return Variant(backbones.create(name, spec), trained=False)


def scramble_norms(network):
    """Fresh norms are all alike, so a wrong one would pass unnoticed."""
    with seeded(1), torch.no_grad():
        for norm in network.modules():
            if isinstance(norm, nn.BatchNorm2d):
                for values in (norm.weight, norm.running_var):
                    values.uniform_(0.5, 1.5)
                for values in (norm.bias, norm.running_mean):
                    values.normal_(0, 0.2)
    return network


def session(content, optimised=True, saved=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(saved or "")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def kernels(content, folder):
    """The operators that ONNX Runtime really runs."""
    session(content, saved=folder / "optimised.onnx")
    return [node.op_type for node in onnx.load(folder / "optimised.onnx").graph.node]


def run_onnx(content, images):
    return torch.from_numpy(session(content).run(None, {"image": images.numpy()})[0])


def same_state(a, b):
    ours, theirs = a.state_dict(), b.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)
