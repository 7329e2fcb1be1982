"""Turns the options that name the data and the model into what a run starts from.

What only torch can tell about a model is kept in the cache, so that a repeated run need not import it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from effbench import atomic, keys
from effbench.arguments import channel_values, image_size
from effbench.errors import InputError
from effbench.progress import Progress
from effbench_devices.files import HashedFile
from effbench_devices.folders import cache_folder
from effbench_methods import backbones
from effbench_methods.backbones import downloads
from effbench_methods.backbones.cards import Findings, Listing
from effbench_methods.plain import Framing, ImageSpec

if TYPE_CHECKING:
    from effbench.data.dataset import Dataset
    from effbench.data.source import Shape

Values = float | Sequence[float] | None
Card = TypeVar("Card")

NO_WEIGHTS = "none"
FOR_PHOTOS = "resnet18"
_PHOTO_SIDE = 224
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

    dataset: "Dataset | None"
    data: str | None  # As the user named it.
    shape: "Shape"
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
    def training(self) -> dict[str, Any]:
        return self.training_defaults

    @property
    def key(self) -> str:
        """Of everything here that a training depends on."""
        inputs = {
            "data": self.dataset and self.dataset.fingerprint,
            "images": [self.shape, self.framing, self.mean, self.std],
            "model": [self.model, self.factory_digest, self.trained, self.new_head],
            "weights": self.weights and self.weights.sha256,
            "libraries": None if self.model != "small-vit" and backbones.is_built_in(self.model) else _libraries(),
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
) -> Start:
    from effbench.data import open_dataset
    from effbench.data.source import Shape

    check(model, weights, mean, std)
    size, notes = image_size(resolution, "--resolution"), []
    file = None if weights is None or _is_none(weights) else HashedFile.read(Path(weights))
    # The default images have nothing to do with someone's checkpoint, so it gets none unless they are named.
    dataset = None if file and data is None else open_dataset(data, pretrained=False)
    if model is None:
        photos = dataset is not None and file is None and _holds_photos(dataset, size)
        model = FOR_PHOTOS if photos else backbones.DEFAULT
        if data is not None and file is None:
            notes.append(f"{model} was chosen to suit {'photos' if photos else 'small images'}. --model names another.")

    listing = None if backbones.is_built_in(model) or backbones.is_factory(model) else _listing(model)
    published = listing if weights is None else None
    side = listing.height if listing else backbones.SMALL_SIDE if backbones.is_built_in(model) else _PHOTO_SIDE
    shape = dataset.shape_for(side) if dataset else Shape(side, side, 3)
    if published:
        file = _published_file(published, progress)
        shape = Shape(published.height, published.width, len(published.mean))
    if size:
        shape = shape._replace(height=size[0], width=size[1])
    if published:
        found = Findings(channels=shape.channels, class_count=published.class_count, has_batch_norm=True)
    else:
        found = _findings(model, shape, dataset.classes if dataset else ("0", "1"), file)
    shape = shape._replace(channels=found.channels)
    if known := published or found.listing:
        mean, std = known.mean if mean is None else mean, known.std if std is None else std
    if found.class_count is not None and (mean is None or std is None):
        raise InputError(f"{model} brings trained weights, and so {_NORMALISATION}")

    classes = dataset.classes if dataset else tuple(map(str, range(found.class_count or 0)))
    trained = found.class_count == len(classes) > 0 and (not published or classes[0].startswith(_IMAGENET_FIRST_CLASS))
    new_head = found.class_count is not None and not trained
    if new_head and dataset and dataset.has_training_images:
        origin = f"the published weights {published.name}" if published else file.path.name if file else model
        notes.append(f"The reference is {origin} with a new head for {len(classes)} classes, fine-tuned.")
    elif new_head and dataset:
        raise InputError(
            f"{model} was not trained for the {len(classes)} classes of {dataset.name}, which has no training images "
            "to fine-tune it on. Add a train split, or give --weights for these classes."
        )
    # A library's crop is for photos, not for images that someone has already cut to the network's size.
    prepared = dataset is not None and max(dataset.shape_for(side)[:2]) < side and not published
    framing = source.framing if (source := listing or found.listing) and not prepared else Framing()
    if dataset and (trained or framing != Framing()):
        dataset = open_dataset(data, pretrained=trained)
    for note in notes:
        progress.say(note)
    return Start(
        dataset=dataset,
        data=dataset and str(data or dataset.name),
        shape=shape,
        classes=classes or ("0", "1"),
        framing=framing,
        model=model,
        weights=file,
        published=published and published.name,
        factory_digest=found.digest,
        mean=channel_values(mean, "--mean", shape.channels),
        std=channel_values(std, "--std", shape.channels),
        trained=trained,
        new_head=new_head,
        training_defaults=_training_defaults(model, found) | ({"tune_reference": True} if new_head else {}),
        notes=tuple(notes),
    )


def _is_none(weights: str | Path) -> bool:
    return str(weights).lower() == NO_WEIGHTS


def _holds_photos(dataset: "Dataset", size: tuple[int, int] | None) -> bool:
    return max(size or dataset.shape_for(_PHOTO_SIDE)[:2]) > 2 * backbones.SMALL_SIDE


def _training_defaults(model: str, found: Findings) -> dict[str, Any]:
    """The usual rates are for small networks with batch norm. AdamW is safe for any other."""
    if found.class_count is not None and not backbones.is_built_in(model):
        return dict(_FINE_TUNING)
    return {} if found.has_batch_norm else {"adam_rate": _ADAM_RATE}


def _published_file(listing: Listing, progress: Progress) -> HashedFile:
    if (path := downloads.downloaded(listing)) is None:
        with progress.stage(f"Downloading {listing.name}"):
            path = downloads.download(listing)
    return HashedFile.read(path)


def _listing(model: str) -> Listing:
    def look_up() -> Listing:
        from effbench_methods.backbones import libraries

        return libraries.look_up(model)

    return _remembered(Listing, model, look_up)


def _findings(model: str, shape: "Shape", classes: tuple[str, ...], file: HashedFile | None) -> Findings:
    def examine() -> Findings:
        from effbench_methods.backbones import inspection

        spec = ImageSpec(**shape._asdict(), classes=classes, mean=(0.0,), std=(1.0,))
        return inspection.examine(model, spec, file and file.path)

    if backbones.is_factory(model):  # It may read any file, so only running it shows whether it has changed.
        return examine()
    if backbones.is_built_in(model) and file is None:
        return Findings(channels=shape.channels, class_count=None, has_batch_norm=model != "small-vit")
    return _remembered(Findings, [model, shape, file and file.sha256], examine)


def _remembered(kind: type[Card], inputs: object, make: Callable[[], Card]) -> Card:
    code = keys.code_digest(Path(backbones.__file__).parent)
    path = cache_folder() / "models" / f"{keys.digest([inputs, _libraries(), code])}.json"
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        card = make()
    atomic.write(path, msgspec.json.encode(card))
    return card


def _libraries() -> list[str]:
    return [version("timm"), version("torchvision")]
