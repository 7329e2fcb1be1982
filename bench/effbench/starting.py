"""Turns the options that name the data and the model into what a run starts from. Needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from effbench import keys
from effbench.arguments import channel_values, image_size
from effbench.errors import InputError
from effbench.progress import Progress
from effbench_devices.files import HashedFile
from effbench_methods import backbones
from effbench_methods.backbones import library

if TYPE_CHECKING:
    from effbench.data.dataset import Dataset
    from effbench.data.source import Shape

Values = float | Sequence[float] | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Start:
    """The images and the network that every candidate of a run begins with."""

    dataset: "Dataset | None"
    data: str | None  # As the user named it.
    shape: "Shape"
    model: str
    weights: HashedFile | None  # The user's, or the published ones.
    mean: tuple[float, ...] | None  # None: that of the training images.
    std: tuple[float, ...] | None
    trained: bool  # For these very classes, so the reference needs no training.
    training_defaults: dict[str, Any] = field(default_factory=dict)  # Of the recipe, below all that a suite sets.
    notes: tuple[str, ...] = ()  # For the report, beside the data set's own.

    @property
    def key(self) -> str:
        """Of everything here that a training depends on."""
        inputs = {
            "data": self.dataset and self.dataset.fingerprint,
            "shape": self.shape,
            "model": self.model,
            "weights": self.weights and self.weights.sha256,
            "mean": self.mean,
            "std": self.std,
            "trained": self.trained,
            "code": keys.code_digest(Path(__file__).with_name("materials.py")),
        }
        return keys.digest(inputs)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "data": self.data,
            "model": self.model,
            "weights": self.weights and str(self.weights.path),
            "mean": self.mean,
            "std": self.std,
            "shape": self.shape._asdict(),
        }


def check(model: str | None, weights: str | Path | None, mean: Values, std: Values) -> None:
    """Refuse what is plainly wrong, before any device is reached."""
    backbones.check_name(model or backbones.DEFAULT)
    if weights is None:
        return
    if not Path(weights).is_file():
        raise InputError(f"The weights {weights} do not exist. Name a safetensors or PyTorch file.")
    if mean is None or std is None:
        # A guess would lower every accuracy without a sign.
        raise InputError(
            "--weights needs the --mean and --std that they were trained with, on a scale of 0 to 1. Many use "
            "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225; for none, give --mean 0 --std 1."
        )


def find_start(
    data: str | Path | None,
    model: str | None,
    weights: str | Path | None,
    mean: Values,
    std: Values,
    resolution: int | Sequence[int] | None,
    progress: Progress,
) -> Start:
    from effbench.data import open_dataset
    from effbench.data.source import Shape

    check(model, weights, mean, std)
    model = model or backbones.DEFAULT
    checkpoint = None if weights is None else HashedFile.read(Path(weights))
    # The default images have nothing to do with someone's checkpoint, so it gets none unless they are named.
    dataset = None if checkpoint and data is None else open_dataset(data, pretrained=checkpoint is not None)
    side = library.usual_side(model)
    shape = dataset.shape_for(side) if dataset else Shape(side, side, 3)
    height, width = image_size(resolution, "--resolution") or shape[:2]
    return Start(
        dataset=dataset,
        data=dataset and str(data or dataset.name),
        shape=shape._replace(height=height, width=width),
        model=model,
        weights=checkpoint,
        mean=channel_values(mean, "--mean", shape.channels),
        std=channel_values(std, "--std", shape.channels),
        trained=checkpoint is not None,
    )
