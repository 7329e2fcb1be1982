"""Data sets by name or path."""

import re
from collections.abc import Sequence
from pathlib import Path

from effbench.data import classics, fashion_mnist
from effbench.data.dataset import Dataset
from effbench.data.labels import read_class_file
from effbench.data.layouts import read_source
from effbench.data.source import ImageList, printable
from effbench.errors import InputError
from effbench_methods.plain import Framing

DEFAULT = fashion_mnist.NAME


def open_dataset(
    data: str | Path | ImageList | None,
    pretrained: bool,
    *,
    framing: Framing = Framing(),  # noqa: B008 (frozen)
    classes: str | Path | Sequence[str] | None = None,
    trains: bool = False,
) -> Dataset:
    """Lists the images and makes the splits, and decodes nothing.

    `pretrained` says that the model has already seen the training images, so none of them can validate it. Images that
    come without splits are then all test images, unless `trains` asks for some to train on.
    `classes` are the names of the model's outputs, or a file of them.
    """
    given = read_class_file(Path(classes)) if isinstance(classes, str | Path) else tuple(classes or ())
    listing = data if isinstance(data, ImageList) else list_images(data)
    return Dataset(listing, pretrained=pretrained, trains=trains, classes=given, framing=framing)


def list_images(data: str | Path | None) -> ImageList:
    """For whoever opens the same images in several ways, since listing a large folder takes seconds."""
    path = Path(data or DEFAULT)
    known = next((name for name in classics.NAMES if _letters(name) == _letters(data)), None)
    if data is None or data == DEFAULT:
        name, path = DEFAULT, fashion_mnist.FILE
    elif data != "" and path.exists():
        name = path.resolve().name
    elif known:
        name, path = known, classics.download(known)
    else:
        hint = "ImageNet cannot be downloaded: name your copy's folder" if _letters(data) == "imagenet" else ""
        choices = f"Name a folder or a file, or one of {', '.join([DEFAULT, *classics.NAMES])}"
        raise InputError(f"The data {data} does not exist. {hint or choices}.")
    return ImageList(printable(name), path, read_source(path))


def _letters(name: object) -> str:
    return re.sub("[-_ ]", "", name.lower()) if isinstance(name, str) else ""
