"""The layer that gives a network's class scores: finding it and replacing it."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from effbench_methods.errors import MethodError
from effbench_methods.plain import ImageSpec

Layer = nn.Conv2d | nn.Linear
_TRIAL_IMAGES = 2


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0].rstrip(".: ")


def trial(network: nn.Module, spec: ImageSpec, model: str) -> tuple[list[str], int]:
    """Run it once. Returns its convolutions and linear layers in the order of their use, and its number of outputs."""
    used: list[str] = []
    modes = {module: module.training for module in network.modules()}
    with ExitStack() as hooks, torch.no_grad():
        for name, layer in network.named_modules():
            if isinstance(layer, Layer):
                hooks.enter_context(layer.register_forward_pre_hook(lambda *_, name=name: used.append(name)))
        try:
            scores = network.eval()(torch.zeros(_TRIAL_IMAGES, spec.channels, spec.height, spec.width))
        except Exception as error:  # The user's code may raise anything.
            raise MethodError(
                f"{model} fails on images of {spec.width} x {spec.height} with {spec.channels} channel(s) "
                f"({first_line(error)}). Give the --resolution that it is made for."
            ) from error
    for module, training in modes.items():
        module.training = training
    if not (isinstance(scores, Tensor) and scores.ndim == 2 and len(scores) == _TRIAL_IMAGES and used):
        got = f"a tensor of shape {list(scores.shape)}" if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
        raise MethodError(
            f"{model} returns {got} for {_TRIAL_IMAGES} images. It must return one tensor, with a row of class scores "
            "for each image, from a Linear or Conv2d layer."
        )
    return used, scores.shape[1]


def for_classes(network: nn.Module, spec: ImageSpec, model: str) -> nn.Module:
    """Give it a new head, in place, unless it has an output for each class."""
    used, outputs = trial(network, spec, model)
    vars(network)["head_name"] = used[-1]  # It need not be the last layer that the network defines.
    if outputs == len(spec.classes):
        return network
    old = network.get_submodule(used[-1])
    assert isinstance(old, Layer)
    if len(old.weight) == outputs:
        count, bias = len(spec.classes), old.bias is not None
        network.set_submodule(
            used[-1],
            nn.Linear(old.in_features, count, bias)
            if isinstance(old, nn.Linear)
            else nn.Conv2d(old.in_channels, count, old.kernel_size, old.stride, old.padding, bias=bias),  # type: ignore[arg-type]
        )
        try:
            if trial(network, spec, model)[1] == count:
                return network
        except MethodError:
            pass
    raise MethodError(
        f"{model} has {outputs} outputs for {len(spec.classes)} classes, and replacing its last layer, {used[-1]}, "
        "does not change that. Let the factory take num_classes."
    )
