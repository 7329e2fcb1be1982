"""Images a second when training ResNet-20 on CIFAR-10, beside a plain PyTorch loop. Uses a GPU if there is one."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median

import torch
from PIL import Image
from torch.nn import functional
from torchvision import transforms

from effbench.data import open_dataset
from effbench_methods import backbones
from effbench_methods.plain import Recipe
from effbench_methods.training.batches import Batches
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.loop import Trainer
from effbench_methods.training.objective import Objective
from tests.benchmarks.support import public_data, scratch
from tests.methods.support import CIFAR

DEVICE = Hardware.best(None).device
IMAGES = 128 * (16 if DEVICE.type == "cpu" else 200)
ROUNDS = 3


class Pictures(torch.utils.data.Dataset):
    """As torchvision's CIFAR10 serves them."""

    def __init__(self, images, labels):
        self.images, self.labels = images, labels
        augment = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
        self.transform = transforms.Compose(
            [*augment, transforms.ToTensor(), transforms.Normalize(CIFAR.mean, CIFAR.std)]
        )

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def plain(images, labels):
    network = backbones.create("resnet20", CIFAR).to(DEVICE)
    optimiser = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    # Loader processes help a GPU, and only take cores from a CPU.
    workers = {"num_workers": 4, "persistent_workers": True} if DEVICE.type == "cuda" else {}
    loader = torch.utils.data.DataLoader(Pictures(images, labels), 128, shuffle=True, **workers)
    for _ in range(2):
        started_s = time.perf_counter()
        for batch, targets in loader:
            optimiser.zero_grad()
            loss = functional.cross_entropy(network(batch.to(DEVICE)), targets.to(DEVICE))
            loss.backward()
            optimiser.step()
        loss.item()
    return IMAGES / (time.perf_counter() - started_s)


def ours(images, labels, bfloat16):
    recipe, hardware = Recipe(epochs=2), Hardware.best(bfloat16)
    with scratch() as folder:
        batches = Batches(images, labels, CIFAR, recipe, DEVICE)
        trainer = Trainer(batches=batches, recipe=recipe, hardware=hardware, checkpoint=folder / "checkpoint.pt")
        trainer.train(Objective(backbones.create("resnet20", CIFAR), recipe))
    return IMAGES / trainer.history[-1]["time_s"]


def alone(loop, *arguments):
    """In a process of its own, since one loop's allocator settings would carry over to the next."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(loop, *arguments).result()


if __name__ == "__main__":
    dataset = open_dataset(public_data() / "cifar10", pretrained=False)
    data = [array[:IMAGES].copy() for array in dataset.training(dataset.shape)]
    rounds = [(alone(plain, *data), alone(ours, *data, None), alone(ours, *data, False)) for _ in range(ROUNDS)]
    print(f"plain loop on {DEVICE.type}: {median(r[0] for r in rounds):.0f} images/s, each in its second epoch")
    for column, name in [(1, Hardware.best(None)), (2, Hardware.best(False))]:
        print(
            f"{name}: {median(r[column] for r in rounds):.0f} images/s, {median(r[column] / r[0] for r in rounds):.2f}x"
        )
