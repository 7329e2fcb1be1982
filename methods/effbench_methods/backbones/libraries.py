"""The networks that timm and torchvision define."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from torch import Tensor, nn

from effbench_methods import backbones
from effbench_methods.backbones import heads
from effbench_methods.backbones.cards import Listing
from effbench_methods.errors import MethodError
from effbench_methods.plain import Framing, ImageSpec

_ALIASES = {"vit-tiny": "vit_tiny_patch16_224"}
_WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")


def look_up(name: str) -> Listing:
    """A name that both libraries have is timm's, unless it begins with torchvision/."""
    library, architecture, tag = _parts(name)
    if library == "timm":
        import timm

        tags = [full.partition(".")[2] for full in timm.list_pretrained(f"{architecture}.*")]
        _check_tag(name, tag, tags)
        settings = timm.models.get_pretrained_cfg(f"{architecture}.{tag}" if tag else architecture)
        return timm_listing((settings or timm.models.PretrainedCfg()).to_dict() | {"architecture": architecture})
    import torchvision

    offered = torchvision.models.get_model_weights(architecture).__members__
    _check_tag(name, tag.upper(), list(offered))
    weights = offered[tag.upper() or "DEFAULT"]
    steps = weights.transforms()
    return Listing(
        name=f"torchvision/{architecture}.{weights.name}",
        height=steps.crop_size[0],
        width=steps.crop_size[-1],
        mean=tuple(steps.mean),
        std=tuple(steps.std),
        framing=_framing(steps.interpolation.value, steps.crop_size[0] / steps.resize_size[0]),
        class_count=len(weights.meta["categories"]),
        url=weights.url,
    )


def timm_listing(settings: Mapping[str, Any]) -> Listing:
    squeezed = settings.get("crop_mode") == "squash"
    return Listing(
        name=f"timm/{settings['architecture']}" + (f".{settings['tag']}" if settings.get("tag") else ""),
        height=settings["input_size"][1],
        width=settings["input_size"][2],
        mean=tuple(map(float, settings["mean"])),
        std=tuple(map(float, settings["std"])),
        framing=_framing(settings["interpolation"], None if squeezed else settings["crop_pct"]),
        class_count=settings["num_classes"],
        repository=settings.get("hf_hub_id"),
    )


def create(name: str, spec: ImageSpec, published: Mapping[str, Tensor] | None = None, **settings: Any) -> nn.Module:
    """`published` is the content of the name's own weights file, which its library adapts to today's layers."""
    library, architecture, tag = _parts(name)
    with _building(name, spec):
        if library == "timm":
            return _timm_network(f"{architecture}.{tag}" if tag else architecture, spec, published, settings)
        return heads.for_classes(_torchvision_network(architecture, tag, spec, published is not None), spec, name)


def _timm_network(
    name: str, spec: ImageSpec, published: Mapping[str, Tensor] | None, settings: dict[str, Any]
) -> nn.Module:
    import timm
    from timm.layers.patch_embed import PatchEmbed

    usual = timm.models.get_pretrained_cfg(name)
    if usual and usual.fixed_input_size:
        settings = settings | {"img_size": (spec.height, spec.width)}
    if published is not None:
        # With its own head first, since timm stops loading strictly when it has to drop one.
        settings = settings | {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": dict(published)}}
    else:
        settings = settings | {"num_classes": len(spec.classes)}
    network: Any = timm.create_model(name, in_chans=spec.channels, **settings)
    if network.num_classes != len(spec.classes):
        network.reset_classifier(len(spec.classes))
    for layer in network.modules():
        if isinstance(layer, PatchEmbed) and any(
            side % patch for side, patch in zip((spec.height, spec.width), layer.patch_size, strict=True)
        ):
            raise MethodError(
                f"This network cuts images into patches of {layer.patch_size[0]} pixels. "
                "Give a --resolution that divides."
            )
    built: nn.Module = network
    return built


def _torchvision_network(architecture: str, tag: str, spec: ImageSpec, published: bool) -> nn.Module:
    import torchvision

    settings: dict[str, Any] = {"weights": tag.upper() or "DEFAULT"} if published else {}
    if not published and architecture.startswith("vit_"):
        settings["image_size"] = spec.height
    if not published and architecture in _WITH_AUXILIARY_HEADS:
        settings |= {"aux_logits": False, "init_weights": True}
    network: nn.Module = torchvision.models.get_model(architecture, **settings)
    if architecture == "inception_v3":  # In training it would return a pair.
        network.aux_logits, network.AuxLogits = False, None  # type: ignore[assignment]
    return network


@contextmanager
def _building(name: str, spec: ImageSpec) -> Iterator[None]:
    try:
        yield
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise MethodError(
            f"{name} cannot be built for images of {spec.width} x {spec.height} ({heads.first_line(error)}). "
            "Try its usual --resolution."
        ) from error


def _parts(name: str) -> tuple[str, str, str]:
    """The library, the architecture, and which of its weights."""
    library, _, rest = _ALIASES.get(name, name).rpartition("/")
    architecture, _, tag = rest.partition(".")
    known = []
    for candidate in [library] if library else ["timm", "torchvision"]:
        if architecture in (names := _architectures(candidate)):
            return candidate, architecture, tag
        known += names
    raise backbones.unknown(name, get_close_matches(architecture, dict.fromkeys([*known, *backbones.NAMES]), 2))


def _architectures(library: str) -> list[str]:
    if library == "timm":
        import timm

        return timm.list_models()
    import torchvision

    return list(torchvision.models.list_models(torchvision.models))


def _check_tag(name: str, tag: str, tags: list[str]) -> None:
    if tag and tag not in tags:
        raise MethodError(f"{name} names no published weights. After the dot, choose from: {', '.join(tags)}.")


def _framing(interpolation: str, crop_share: float | None) -> Framing:
    return Framing(
        interpolation="bilinear" if interpolation == "bilinear" else "bicubic",
        crop_share=crop_share and min(crop_share, 1.0),
    )
