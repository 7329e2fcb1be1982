"""Turns a published Once-for-All architecture into a file that can be timed."""

from importlib.util import find_spec
from pathlib import Path

from effbench.errors import InputError
from effbench_methods.once_for_all import configs
from effbench_methods.plain import FileFormat, ImageSpec

NOTE = "Its weights are random, since a net.config holds none."
_CHECKED_IMAGES = 4


def is_architecture(path: Path) -> bool:
    return path.suffix.lower() == ".config"


def name_of(path: Path) -> str:
    """They are published as NAME/net.config."""
    return path.absolute().parent.name if path.stem == "net" else path.stem.removesuffix(".net")


def exported(path: Path, size: tuple[int, int] | None) -> bytes:
    blocks = configs.read_blocks(path)
    if size is None:
        if (side := configs.published_side(path)) is None:
            raise InputError(f"{path} does not say how large its images are. Give --resolution, such as 224.")
        size = side, side
    if find_spec("torch") is None:
        raise InputError(f"Building {path} needs PyTorch, which this environment lacks. Install torch.")
    import torch

    from effbench_methods.export import Exporter
    from effbench_methods.interface import Variant
    from effbench_methods.once_for_all.layers import module_of
    from effbench_methods.training.loop import seeded

    channels, classes = blocks[0].inputs, tuple(map(str, range(blocks[-1].outputs)))
    spec = ImageSpec(channels=channels, height=size[0], width=size[1], classes=classes, mean=(0.5,), std=(0.25,))
    with seeded(0), torch.no_grad():
        network = torch.nn.Sequential(*map(module_of, blocks)).eval()
        for norm in network.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.bias.normal_(0, 0.1)  # Equal biases would be stored once, and make the file too small.
        pixels = torch.rand(_CHECKED_IMAGES, channels, *size)
    return Exporter(Variant(network), spec, pixels, {"architecture": name_of(path)}).file(FileFormat())
