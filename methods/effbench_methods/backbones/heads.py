"""The layer that gives a network's class scores: finding it, replacing it, and fitting it to new classes."""

from collections.abc import Iterable
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional

from effbench_methods.errors import MethodError
from effbench_methods.plain import ImageSpec
from effbench_methods.training.hardware import Hardware

Layer = nn.Conv2d | nn.Linear
_TRIAL_IMAGES = 2
_FITTING_STEPS = 100
_PENALTY = 1.0  # On the squared weights, against the loss summed over images, for features of unit variance.
_SMOOTHING = 0.1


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


def fit(network: nn.Module, spec: ImageSpec, batches: Iterable[tuple[Tensor, Tensor]], hardware: Hardware) -> None:
    """Set the head by logistic regression on what the other layers, unchanged, make of the images.

    A random head's first gradients would damage the pretrained layers (Kumar et al., 2022), and a short training has
    too few steps to learn one.
    """
    head = network.get_submodule(trial(network, spec, "The network")[0][-1])
    assert isinstance(head, Layer)
    features, labels = [], []

    def keep(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0].movedim(1, -1) if isinstance(head, nn.Conv2d) else inputs[0]
        features.append(values.reshape(len(values), -1, values.shape[-1]).float().mean(1).cpu())

    with hardware.holding(network), hardware.autocast(), head.register_forward_pre_hook(keep), torch.no_grad():
        for images, batch_labels in batches:
            network.eval()(images)
            labels.append(batch_labels.cpu())
    if len(features) != len(labels) or head.weight[0].numel() != features[0].shape[1]:
        return  # It is used twice, or is a wide filter. Training alone must do.
    weight, bias = _regression(torch.cat(features), torch.cat(labels), len(spec.classes), head.bias is not None)
    with torch.no_grad():
        head.weight.copy_(weight.view_as(head.weight))
        if head.bias is not None:
            head.bias.copy_(bias)


def _regression(features: Tensor, labels: Tensor, class_count: int, with_bias: bool) -> tuple[Tensor, Tensor]:
    centre = features.mean(0) * with_bias
    # One scale for all, so that a feature that is nearly constant here does not get a huge weight.
    scale = (features - centre).square().mean().sqrt().clamp_min(1e-12)
    scaled = (features - centre) / scale
    weight = torch.zeros(class_count, features.shape[1], requires_grad=True)
    bias = torch.zeros(class_count, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=_FITTING_STEPS, line_search_fn="strong_wolfe")
    penalty = _PENALTY * features.shape[1] / 64 / len(labels)

    def loss() -> Tensor:
        optimiser.zero_grad()
        scores = functional.linear(scaled, weight, bias * with_bias)
        total = functional.cross_entropy(scores, labels, label_smoothing=_SMOOTHING) + penalty * weight.square().sum()
        total.backward()
        return total.detach()

    optimiser.step(loss)
    unscaled = weight.detach() / scale
    return unscaled, bias.detach() - unscaled @ centre
