"""What only torch can tell about a model, kept in the cache so that a repeated run need not import it."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from effbench import keys
from effbench.progress import Progress
from effbench.remembering import remembered
from effbench_devices.files import HashedFile
from effbench_methods import backbones, registry
from effbench_methods.backbones import downloads
from effbench_methods.backbones.cards import Findings, Listing
from effbench_methods.plain import ImageSpec

Card = TypeVar("Card")


def listing(model: str) -> Listing | None:
    """None unless a library defines the model."""

    def look_up() -> Listing:
        from effbench_methods.backbones import libraries

        return libraries.look_up(model)

    is_listed = not (backbones.is_built_in(model) or backbones.is_factory(model))
    return _remembered(Listing, model, look_up) if is_listed else None


def published_weights(listed: Listing, progress: Progress) -> HashedFile:
    if (path := downloads.downloaded(listed)) is None:
        with progress.stage(f"Downloading {listed.name}"):
            path = downloads.download(listed)
    return HashedFile.read(path)


def findings(model: str, spec: ImageSpec, checkpoint: HashedFile | None) -> Findings:
    def examine() -> Findings:
        from effbench_methods.backbones import inspection

        return inspection.examine(model, spec, checkpoint.path if checkpoint else None)

    if backbones.is_factory(model):  # It may read any file, so only running it shows whether it has changed.
        return examine()
    if backbones.is_built_in(model) and checkpoint is None:
        return Findings(channels=spec.channels, class_count=None, has_batch_norm=model != backbones.SMALL_VIT)
    return _remembered(Findings, [model, spec, checkpoint and checkpoint.sha256], examine)


def require_export(model: str, spec: ImageSpec, factory_digest: str) -> None:
    """Refuse a network that would be trained and then give no file."""

    def exports() -> bool:
        from effbench_methods.backbones import inspection

        inspection.require_export(model, spec)
        return True

    if not backbones.is_built_in(model):
        _remembered(bool, [model, spec, factory_digest, keys.code_digest(registry.EXPORT_CODE)], exports)


def library_versions() -> list[str]:
    return [version("timm"), version("torchvision")]


def _remembered(kind: type[Card], inputs: object, make: Callable[[], Card]) -> Card:
    return remembered(kind, [inputs, library_versions(), keys.code_digest(Path(backbones.__file__).parent)], make)
