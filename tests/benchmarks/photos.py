"""The adaptive-depth suite on 500 photos with a pretrained ResNet-18, from an empty cache but for the weights.

The photos are CIFAR-10 images, enlarged to 1600 x 1200 and saved as JPEGs. Further arguments go to `bench run`.
"""

import subprocess
import sys
import time

from PIL import Image

import effbench
from effbench.data import open_dataset
from tests.benchmarks.support import public_data, scratch

COUNT, SIZE = 500, (1600, 1200)


def write_photos(folder):
    dataset = open_dataset(public_data() / "cifar10", pretrained=False)
    images, labels = dataset.validation(dataset.shape)
    for index in range(COUNT):
        path = folder / dataset.classes[labels[index]] / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[index]).resize(SIZE, Image.Resampling.BICUBIC).save(path, quality=90)


if __name__ == "__main__":
    with scratch() as folder:
        write_photos(folder / "photos")
        options = [
            "--suite",
            "adaptive-depth",
            "--data",
            folder / "photos",
            "--model",
            "resnet18",
            "--out",
            folder / "out",
        ]
        started_s = time.perf_counter()
        subprocess.run([sys.executable, "-m", "effbench", "run", *options, *sys.argv[1:]], check=True)
        print(f"The command took {time.perf_counter() - started_s:.0f} s.")
        print(*effbench.load(folder / "out").notes, sep="\n")
