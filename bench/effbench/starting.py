"""Turns the options that name the data and the model into what a run starts from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from effbench import keys, model_cards
from effbench.arguments import channel_values, image_size
from effbench.errors import InputError
from effbench.progress import Progress
from effbench_devices.files import HashedFile
from effbench_methods import backbones
from effbench_methods.backbones.cards import Findings, Listing
from effbench_methods.plain import Framing, ImageSpec

if TYPE_CHECKING:
    from effbench.data.dataset import Dataset
    from effbench.data.source import Shape

Values = float | Sequence[float] | None

NO_WEIGHTS = "none"
FOR_PHOTOS = "resnet18"
_IMAGENET_FIRST_CLASS = ("n01440764", "tench")
_ADAM_RATE = 1e-3
_FINE_TUNING = {"batch_size": 32, "adam_rate": 3e-3}
_NORMALISATION = (
    "needs the --mean and --std that they were trained with, on a scale of 0 to 1. Many use "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225; for none, give --mean 0 --std 1."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Start:
    """The images and the network that every candidate of a run begins with."""

    dataset: Dataset | None
    data: str | None  # As the user named it.
    shape: Shape
    classes: tuple[str, ...]
    framing: Framing
    model: str
    weights: HashedFile | None  # The user's, or the published ones.
    published: str | None  # The full name of the latter.
    factory_digest: str
    mean: tuple[float, ...] | None  # None: that of the training images.
    std: tuple[float, ...] | None
    trained: bool  # For these very classes, so the reference needs no training.
    new_head: bool  # Trained for other classes, so the reference is fine-tuned.
    training_defaults: dict[str, Any] = field(default_factory=dict)  # Of the recipe, below all that a suite sets.
    notes: tuple[str, ...] = ()  # For the report, beside the data set's own.

    @property
    def key(self) -> str:
        """Of everything here that a training depends on."""
        inputs = {
            "data": self.dataset and self.dataset.fingerprint,
            "images": [self.shape, self.classes, self.framing, self.mean, self.std],
            "model": [self.model, self.factory_digest, self.trained, self.new_head],
            "weights": self.weights and self.weights.sha256,
            "libraries": model_cards.library_versions(),
            "code": keys.code_digest(Path(__file__).with_name("materials.py")),
        }
        return keys.digest(inputs)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "data": self.data,
            "model": self.model,
            "weights": self.published or (self.weights and str(self.weights.path)),
            "weights_sha256": self.weights and self.weights.sha256,
            "mean": self.mean,
            "std": self.std,
            "shape": self.shape._asdict(),
            "framing": self.framing,
        }


def check(model: str | None, weights: str | Path | None, mean: Values, std: Values) -> None:
    """Refuse what is plainly wrong, before any device is reached."""
    backbones.check_name(backbones.DEFAULT if model is None else model)
    if weights is None or _is_none(weights):
        return
    if not Path(weights).is_file():
        raise InputError(f"The weights {weights} do not exist. Name a safetensors or PyTorch file.")
    if mean is None or std is None:  # A guess would lower every accuracy without a sign.
        raise InputError(f"--weights {_NORMALISATION}")


def find_start(
    data: str | Path | None,
    model: str | None,
    weights: str | Path | None,
    mean: Values,
    std: Values,
    resolution: int | Sequence[int] | None,
    progress: Progress,
    classes: str | Path | None = None,
) -> Start:
    """`classes` is a file with the names of the model's outputs."""
    from effbench.data import list_images, open_dataset
    from effbench.data.labels import read_class_file

    check(model, weights, mean, std)
    size, notes = image_size(resolution, "--resolution"), []
    names = read_class_file(Path(classes)) if classes else ()
    file = None if weights is None or _is_none(weights) else HashedFile.read(Path(weights))
    # The default images have nothing to do with someone's checkpoint, so it gets none unless they are named.
    images = None if file and data is None else list_images(data)
    dataset = open_dataset(images, pretrained=False, classes=names, trains=True) if images else None
    if model is None and dataset and data is not None and file is None:
        photos = max(size or dataset.usual_size[:2]) > 2 * backbones.SMALL_SIDE
        model = FOR_PHOTOS if photos else backbones.DEFAULT
        notes.append(f"{model} was chosen to suit {'photos' if photos else 'small images'}. --model names another.")
    model = model or backbones.DEFAULT

    listed = model_cards.listing(model)
    published = listed if weights is None else None
    shape, names = _shape(model, listed, published is not None, dataset, size), dataset.classes if dataset else names
    if published:
        file = model_cards.published_weights(published, progress)
        found = Findings(channels=shape.channels, class_count=published.class_count, listing=published)
    else:
        found = model_cards.findings(model, _bare_spec(shape, names), file)
    if weights is not None and file is None:  # Whatever a factory seems to bring.
        found = replace(found, class_count=None, listing=None)
    if found.listing:  # The weights are a library's, whose preprocessing is known.
        listed, shape = found.listing, _shape(model, found.listing, True, dataset, size)
        mean, std = listed.mean if mean is None else mean, listed.std if std is None else std
    if found.class_count is not None and (mean is None or std is None):
        raise InputError(f"{model} brings trained weights, and so {_NORMALISATION}")
    shape, names = shape._replace(channels=found.channels), names or tuple(map(str, range(found.class_count or 0)))
    model_cards.require_export(model, _bare_spec(shape, names), found.digest)

    trained = found.class_count == len(names) > 0 and (not found.listing or names[0].startswith(_IMAGENET_FIRST_CLASS))
    new_head = found.class_count is not None and not trained
    origin = found.listing.name if found.listing else file.path.name if file else model
    if new_head and not (dataset and dataset.has_training_images):
        has = f"has a head for {found.class_count} other classes" if found.class_count else "has no head"
        raise InputError(f"{origin} {has}, and there are no images to train a new one. Give --data with a train split.")
    if new_head:
        notes.append(f"The reference is {origin} with a new head for {len(names)} classes, fine-tuned.")
    if trained and dataset:
        if data is None:
            raise InputError(f"{model} brings trained weights. Name the --data that they are for.")
        dataset = open_dataset(images, pretrained=True, classes=classes, trains=True)
        if dataset.classes != names:  # Numbers with gaps, which the weights' outputs do not have.
            dataset = open_dataset(images, pretrained=True, classes=names, trains=True)
    # A library's crop is for photos, not for images that someone has already cut to the network's size.
    is_cut = dataset and not found.listing and dataset.usual_size[:2] == shape[:2]
    framing = listed.framing if listed and not is_cut else Framing()
    for note in notes:
        progress.say(note)
    return Start(
        dataset=dataset and dataset.framed(framing),
        data=str(data or dataset.name) if dataset else None,
        shape=shape,
        classes=names,
        framing=framing,
        model=model,
        weights=file,
        published=published.name if published else None,
        factory_digest=found.digest,
        mean=channel_values(mean, "--mean", shape.channels),
        std=channel_values(std, "--std", shape.channels),
        trained=trained,
        new_head=new_head,
        training_defaults=_training_defaults(model, found, dataset, new_head),
        notes=tuple(notes),
    )


def _is_none(weights: str | Path) -> bool:
    return str(weights).lower() == NO_WEIGHTS


def _shape(
    model: str, listed: Listing | None, published: bool, dataset: Dataset | None, size: tuple[int, int] | None
) -> Shape:
    """Published weights get the size that they were trained at. Others may be made for images that are smaller."""
    from effbench.data.source import Shape

    side = listed.height if listed else backbones.usual_side(model)
    shape = dataset.shape_for(side) if dataset else Shape(side, side, 3)
    if listed and (published or max(shape[:2]) > side):
        shape = Shape(listed.height, listed.width, len(listed.mean) if published else shape.channels)
    return shape._replace(height=size[0], width=size[1]) if size else shape


def _bare_spec(shape: Shape, classes: tuple[str, ...]) -> ImageSpec:
    """Enough to build the network."""
    numbers = tuple(map(str, range(len(classes) or 2)))
    return ImageSpec(**shape._asdict(), classes=numbers, mean=(0.0,), std=(1.0,))


def _training_defaults(model: str, found: Findings, dataset: Dataset | None, new_head: bool) -> dict[str, Any]:
    defaults: dict[str, Any] = {"tune_reference": True} if new_head else {}
    if dataset and dataset.usual_size.channels < found.channels:
        defaults["flip"] = False  # The training would take these grey images for colour ones.
    # The usual rates are for small networks with batch norm. AdamW is safe for any other.
    if found.class_count is not None and not backbones.is_built_in(model):
        return defaults | _FINE_TUNING
    return defaults if found.has_batch_norm else defaults | {"adam_rate": _ADAM_RATE}
