"""Builds a network once, before any training, to learn what it takes and what its weights are for."""

import hashlib
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from effbench_methods import backbones
from effbench_methods.backbones import adaptive_checkpoints, factory, heads, libraries, weights
from effbench_methods.backbones.cards import Findings
from effbench_methods.errors import MethodError, VariantError
from effbench_methods.export import float_graph
from effbench_methods.export.classifier import Classifier
from effbench_methods.plain import ImageSpec
from effbench_methods.training.loop import seeded


def examine(model: str, spec: ImageSpec, checkpoint: Path | None) -> Findings:
    """`spec` has the images' channels, which give way to those that the network or the checkpoint needs."""
    try:
        network, used, outputs = _working(model, spec)
    except MethodError as error:
        spec = replace(spec, channels=1 if spec.channels == 3 else 3)
        try:
            network, used, outputs = _working(model, spec)
        except MethodError:
            raise error from error.__cause__
    found = Findings(
        channels=spec.channels,
        class_count=None,
        has_batch_norm=any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()),
    )
    if backbones.is_factory(model):
        digest = hashlib.sha256(repr(network).encode())
        for source in factory.sources(model, network):
            digest.update(source)
        for tensor in network.state_dict().values():
            digest.update(tensor.detach().reshape(-1).view(torch.uint8).numpy())
        found = replace(found, digest=digest.hexdigest())
        if checkpoint is None and (loaded := _loaded_by_factory(model, spec, network, used)):
            settings = getattr(network, "pretrained_cfg", None)
            listing = libraries.timm_listing(settings) if settings else None
            return replace(found, class_count=outputs if used[-1] in loaded else 0, listing=listing)
    if checkpoint is None:
        return found
    state, _ = adaptive_checkpoints.split(weights.read(checkpoint))
    first, last = (state.get(f"{layer}.weight") for layer in (used[0], used[-1]))
    if first is not None and first.ndim == 4 and first.shape[1] in (1, 3):
        found = replace(found, channels=first.shape[1])
    weights.load_pretrained(model, replace(spec, channels=found.channels), checkpoint, new_head=True)
    return replace(found, class_count=len(last) if last is not None and last.ndim else 0)


def require_export(model: str, spec: ImageSpec) -> None:
    with seeded(0):
        classifier = Classifier(backbones.create(model, spec), spec).eval()
        heads.trial(classifier, spec, model)
        try:
            float_graph.trace(classifier, torch.rand(3, spec.channels, spec.height, spec.width))
        except VariantError as error:
            raise MethodError(f"{model} cannot be used at {spec.width} x {spec.height}. {error}") from error


def _working(model: str, spec: ImageSpec) -> tuple[nn.Module, list[str], int]:
    with seeded(0):
        network = factory.call(model, spec) if backbones.is_factory(model) else backbones.create(model, spec)
        return network, *heads.trial(network, spec, model)


def _loaded_by_factory(model: str, spec: ImageSpec, network: nn.Module, used: list[str]) -> set[str]:
    """The layers that hold trained weights, if most do. Those are the same whatever the seed."""
    with seeded(1):
        other, afterwards = factory.call(model, spec), torch.get_rng_state()
    with seeded(0):
        factory.call(model, spec)
        seeds_itself = torch.equal(afterwards, torch.get_rng_state())
    has_run = any(getattr(layer, "num_batches_tracked", 0) for layer in network.modules())
    if seeds_itself and not has_run:
        return set()
    pairs = {name: [each.get_parameter(f"{name}.weight") for each in (network, other)] for name in used}
    same = {name for name, (one, two) in pairs.items() if torch.equal(one, two) and one.min() < one.max()}
    return same if 2 * len(same) >= len(pairs) else set()
