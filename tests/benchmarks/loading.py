"""Loading JPEGs beside torchvision's ImageFolder, and how time and memory grow with the number of images.

python -m tests.benchmarks.loading speed PHOTOS    # PHOTOS: a folder with some large JPEGs to cut pictures from
python -m tests.benchmarks.loading growth PHOTOS --counts 10000 100000
"""

import argparse
import io
import os
import shutil
import statistics
import time
from pathlib import Path

import numpy as np
from PIL import Image

from tests.benchmarks import support

SIDE, BATCH, CLASSES = 224, 32, 10
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZES = {(500, 375): 1000, (1920, 1080): 240, (4000, 3000): 80}  # With the number of pictures.


def write_folder(folder, photos, size, count, distinct=40):
    """Parts of the photos. Each file ends in bytes of its own, so none is a copy."""
    rng, contents = np.random.default_rng(0), []
    for index in range(distinct):
        with Image.open(photos[index % len(photos)]) as photo:
            left, top = rng.uniform(0, 0.4, 2) * photo.size
            box = (left, top, left + 0.6 * photo.width, top + 0.6 * photo.height)
            photo.resize(size, box=box).save(content := io.BytesIO(), "jpeg", quality=92)
        contents.append(content.getvalue())
    for label in range(CLASSES):
        (folder / f"class{label}").mkdir(parents=True)
    for index in range(count):
        path = folder / f"class{index % CLASSES}" / f"{index}.jpg"
        path.write_bytes(contents[index % distinct] + str(index).encode())
    return statistics.mean(map(len, contents))


def speed(photos, rounds):
    """Each side delivers augmented, normalised batches. Our first pass includes all that precedes a training."""
    import torch
    from torchvision import datasets, transforms

    from effbench.data import open_dataset
    from effbench.data.source import Shape
    from effbench_methods.plain import Framing, ImageSpec, Recipe
    from effbench_methods.training.batches import Batches
    from effbench_methods.training.hardware import Hardware

    cores, shape = len(os.sched_getaffinity(0)), Shape(SIDE, SIDE, 3)
    torch.set_num_threads(cores)
    framing = Framing(interpolation="bicubic", crop_share=0.95)  # That of timm's resnet18.
    crop = transforms.RandomResizedCrop(SIDE, (0.6, 1), interpolation=transforms.InterpolationMode.BICUBIC)
    steps = [crop, transforms.RandomHorizontalFlip(), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]

    def each_ms(batches):
        started_s = time.perf_counter()
        return sum(len(labels) for _, labels in batches) ** -1 * (time.perf_counter() - started_s) * 1000

    def one_round(folder, count):
        pictures = datasets.ImageFolder(folder, transforms.Compose(steps))
        loader = torch.utils.data.DataLoader(pictures, BATCH // 4, True, num_workers=cores, persistent_workers=True)
        theirs_ms = each_ms(loader), each_ms(loader)
        started_s = time.perf_counter()
        dataset = open_dataset(folder, False, framing=framing)
        dataset.scored_images(shape)
        spec = ImageSpec(**shape._asdict(), classes=dataset.classes, mean=MEAN, std=STD)
        batches = Batches(*dataset.training(shape), spec, Recipe(epochs=1, batch_size=BATCH), torch.device("cpu"))
        reading_ms = (time.perf_counter() - started_s) * 1000 / count
        with Hardware(torch.device("cpu"), False).holding(torch.nn.Identity()):
            first_ms = reading_ms + each_ms(batches.epoch(0))
            return *theirs_ms, first_ms, statistics.median(each_ms(batches.epoch(epoch)) for epoch in (1, 2, 3))

    for size, count in SIZES.items():
        with support.scratch() as scratch:
            file_bytes, results = write_folder(scratch / "photos", photos, size, count, len(photos)), []
            for _ in range(rounds):
                shutil.rmtree(scratch / "cache", ignore_errors=True)
                results.append(one_round(scratch / "photos", count))
        their_first, their_later, first, later = np.median(results, axis=0)
        print(
            f"{size[0]} x {size[1]}, {file_bytes / 1000:.0f} kB. ms an image, ImageFolder against effbench: "
            f"first pass {their_first:.2f}, {first:.2f} ({their_first / first:.1f}x); "
            f"later {their_later:.2f}, {later:.3f} ({their_later / later:.0f}x)",
            flush=True,
        )


def growth(photos, counts, side):
    """The whole command, from an empty cache: reading, one epoch, export, scoring and timing."""
    for count in counts:
        with support.scratch() as scratch:
            write_folder(scratch / "photos", photos, (side, side), count)
            options = ["--model", "small-resnet", "--resolution", side, "--epochs", 1, "--out", scratch / "out"]
            before_s = sum(os.times()[2:4])
            time_s, peak_gb = support.command_s_and_gb(
                "run", "--suite", "dense", "--data", scratch / "photos", *options
            )
        print(
            f"{count:,} images, {count * side * side * 3 / 1e9:.2f} GB decoded: {time_s:.1f} s "
            f"({sum(os.times()[2:4]) - before_s:.1f} s of processor time), {peak_gb:.2f} GB"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "growth"])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--side", type=int, default=96)
    arguments = parser.parse_args()
    found = sorted(arguments.photos.glob("*.jpg"))
    if arguments.what == "speed":
        speed(found, arguments.rounds)
    else:
        growth(found, arguments.counts, arguments.side)
