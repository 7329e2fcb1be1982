"""Accuracy models as files: effbench's own, and the released predictor."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from effbench_methods.errors import MethodError
from effbench_methods.once_for_all import spaces
from effbench_methods.once_for_all.accuracy import Models, Predictor, Samples
from effbench_methods.once_for_all.space import Images

FORMAT_VERSION = 1
RELEASED_SPACE = "mobilenetv3-w1.2"
_RELEASED_INPUTS, _RELEASED_BLOCK_INPUTS = 128, 120
_ERRORS = ("predictor_error_points", "table_error_points")


def encoded(models: Models) -> bytes:
    """A safetensors file whose layers are named as the released one's."""
    space, tensors = models.predictor.space, dict[str, Any]()
    for index, layer in enumerate(models.predictor.layers):
        tensors |= dict(zip((f"{2 * index}.weight", f"{2 * index}.bias"), layer, strict=True))
    if models.samples:
        tensors |= {"genes": models.samples.genes, "top1_pct": models.samples.top1_pct}
    facts = {"format_version": FORMAT_VERSION, "space": space.name, "images": space.images}
    facts |= {name: getattr(models, name) for name in _ERRORS}
    contiguous = {name: np.ascontiguousarray(values) for name, values in tensors.items()}
    return safetensors.numpy.save(contiguous, {"effbench": json.dumps(facts)})


def read(path: Path) -> Models:
    if not path.is_file():
        raise MethodError(f"The predictor {path} does not exist. Name the file that --suite once-for-all leaves.")
    try:
        tensors, facts = _contents(path)
        layers = [
            (tensors[f"{i}.weight"], tensors[f"{i}.bias"])
            for i in range(0, 2 * len(tensors), 2)
            if f"{i}.bias" in tensors
        ]
        models = _released(layers) if facts is None else _own(path, layers, tensors, facts)
        if not (layers[-1][1].shape == (1,) and np.isfinite(models.predictor(models.predictor.space.largest[None]))):
            raise ValueError
    except (safetensors.SafetensorError, KeyError, IndexError, TypeError, ValueError) as error:
        raise MethodError(
            f"{path} is damaged, or is no accuracy predictor. Name the released one, or the file that "
            "--suite once-for-all leaves in its search folder."
        ) from error
    return models


def _contents(path: Path) -> tuple[dict[str, Any], dict[str, Any] | None]:
    if path.suffix.lower() in (".pth", ".pt"):
        from effbench_methods.backbones import weights  # Only torch can read its own files.

        return {name: values.numpy() for name, values in weights.read(path).items()}, None
    with safetensors.safe_open(path, "numpy") as file:
        facts = (file.metadata() or {}).get("effbench")
        return {name: file.get_tensor(name) for name in file.keys()}, facts and json.loads(facts)  # noqa: SIM118


def _released(layers: list[tuple[Any, Any]]) -> Models:
    """It has eight inputs for resolutions, of which five were trained."""
    space, ((weight, bias), *rest) = spaces.space(RELEASED_SPACE), layers
    if weight.shape[1] != _RELEASED_INPUTS:
        raise ValueError
    used = [*range(_RELEASED_BLOCK_INPUTS), *(_RELEASED_BLOCK_INPUTS + (r - 112) // 16 for r in space.resolutions)]
    return Models(predictor=Predictor(space, [(weight[:, used], bias), *rest]))


def _own(path: Path, layers: list[tuple[Any, Any]], tensors: dict[str, Any], facts: dict[str, Any]) -> Models:
    if facts["format_version"] > FORMAT_VERSION:
        raise MethodError(
            f"{path} has format version {facts['format_version']}, and this effbench reads up to {FORMAT_VERSION}. "
            "Upgrade effbench."
        )
    space = spaces.space(facts["space"], Images(*facts["images"]))
    samples = Samples(tensors["genes"], tensors["top1_pct"]) if "genes" in tensors else None
    if samples and not ((samples.genes >= 0) & (samples.genes < space.counts)).all():
        raise ValueError
    return Models(predictor=Predictor(space, layers), samples=samples, **{name: facts[name] for name in _ERRORS})
