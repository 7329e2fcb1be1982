"""Builds a network once, before any training, to learn what it takes and what its weights are for."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from effbench_methods import backbones
from effbench_methods.backbones import adaptive_checkpoints, factory, heads, libraries, weights
from effbench_methods.backbones.cards import Findings
from effbench_methods.backbones.examples import example_image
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
        found = replace(found, digest=_digest(model, network))
        if checkpoint is None and (loaded := _loaded_by_factory(model, spec, network, used)):
            settings = getattr(network, "pretrained_cfg", None)
            has_own_head = settings and used[-1] in loaded and outputs != settings["num_classes"]
            listing = libraries.timm_listing(settings) if settings and not has_own_head else None
            return replace(found, class_count=outputs if used[-1] in loaded else 0, listing=listing)
    if checkpoint is None:
        return found
    state, _ = adaptive_checkpoints.split(weights.as_named_in(network, weights.read(checkpoint)))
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


def _working(model: str, spec: ImageSpec, seed: int = 0) -> tuple[nn.Module, list[str], int]:
    with seeded(seed):
        network = factory.call(model, spec) if backbones.is_factory(model) else backbones.create(model, spec)
        return backbones.sized(network, spec), *heads.trial(network, spec, model)


class _Calls(TorchFunctionMode):
    """Lists the operators that run, with their plain arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[object] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        plain = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, int | float | str)]
        self.seen.append((getattr(func, "__name__", ""), plain))
        return func(*args, **kwargs or {})


def _digest(model: str, network: nn.Module) -> str:
    """Its code is not enough, since that may read its weights or its settings from other files."""
    image = example_image(network)
    with torch.no_grad(), _Calls() as calls:
        network.eval()(image)
    digest = hashlib.sha256(repr(calls.seen).encode())
    for source in factory.sources(model, network):
        digest.update(source)
    attributes = (value for layer in network.modules() for value in vars(layer).values() if isinstance(value, Tensor))
    for tensor in (*network.parameters(), *network.buffers(), *attributes):
        digest.update(tensor.detach().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _loaded_by_factory(model: str, spec: ImageSpec, network: nn.Module, used: list[str]) -> set[str]:
    """The layers that hold trained weights, if most do. Those are the same whatever the seed."""
    other = _working(model, spec, seed=1)[0]
    pairs: dict[str, Any] = {name: [each.get_submodule(name).weight for each in (network, other)] for name in used}
    same = {name for name, (one, two) in pairs.items() if torch.equal(one, two) and one.min() < one.max()}
    if 2 * len(same) < len(pairs):
        return set()
    with seeded(1):
        ours = torch.initial_seed()
        factory.call(model, spec)
        seeds_itself = torch.initial_seed() != ours
    has_trained = any(getattr(layer, "num_batches_tracked", 0) for layer in network.modules())
    if not seeds_itself:
        return same
    return same - {used[-1]} if has_trained else set()  # Under its own seed, a new head looks as a loaded one does.
