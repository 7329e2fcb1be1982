"""Readies a pretrained network for other images in one pass over them, before any training."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from effbench_methods.backbones.heads import Layer, trial
from effbench_methods.plain import ImageSpec
from effbench_methods.training.hardware import Hardware

_STATISTICS_BATCHES = 16
_FITTING_STEPS = 100
_PENALTY = 1 / 64  # On the squared weights, for each feature of unit variance, against the loss summed over images.
_SMOOTHING = 0.1


def adapt(network: nn.Module, spec: ImageSpec, batches: Iterable[tuple[Tensor, Tensor]], hardware: Hardware) -> None:
    """Give the batch norms the statistics of these images, and set the head by logistic regression on the features.

    A random head's first gradients would damage the pretrained layers (Kumar et al., 2022), and a short training has
    too few steps to learn one.
    """
    head = network.get_submodule(trial(network, spec, "The network")[0][-1])
    assert isinstance(head, Layer)
    norms = (m for m in network.modules() if isinstance(m, nn.BatchNorm2d) and m.affine and m.track_running_stats)
    moments: dict[nn.Module, list[Tensor]] = {norm: [] for norm in norms}
    features: list[Tensor] = []
    labels: list[Tensor] = []

    def keep_features(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0].movedim(1, -1) if isinstance(head, nn.Conv2d) else inputs[0]
        features.append(values.reshape(len(values), -1, values.shape[-1]).float().mean(1).cpu())

    def keep_moments(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if len(labels) < _STATISTICS_BATCHES:
            unused = torch.zeros(2, inputs[0].shape[1], device=inputs[0].device)  # They make the results float32.
            moments[norm].append(torch.stack(torch.batch_norm_update_stats(inputs[0], unused[0], unused[1], 0.0)).cpu())

    with hardware.holding(network), hardware.autocast(), ExitStack() as hooks, torch.no_grad():
        hooks.enter_context(head.register_forward_pre_hook(keep_features))
        for norm in moments:
            hooks.enter_context(norm.register_forward_pre_hook(keep_moments))
        for images, batch_labels in batches:
            network.eval()(images)
            labels.append(batch_labels.cpu())
    for norm, seen in moments.items():
        if seen:
            means, variances = torch.stack(seen).unbind(1)
            _restate(norm, means.mean(0), variances.mean(0) + means.var(0, correction=0))
    # A head that is used twice, or is a wide filter, is left to the training.
    if len(features) == len(labels) and head.weight[0].numel() == features[0].shape[1]:
        weight, bias = _regression(torch.cat(features), torch.cat(labels), len(spec.classes), head.bias is not None)
        head.load_state_dict({"weight": weight.view_as(head.weight), "bias": bias}, strict=False)


@torch.no_grad()
def _restate(norm: Any, mean: Tensor, variance: Tensor) -> None:
    """Other statistics, with the weight and bias that keep the norm's function.

    Training normalises by each batch's statistics. Where those are not the stored ones, its very first step would see
    another network than the pretrained one.
    """
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    norm.bias.add_(gain * (mean - norm.running_mean))
    norm.weight.copy_(gain * (variance + norm.eps).sqrt())
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance)


def _regression(features: Tensor, labels: Tensor, class_count: int, with_bias: bool) -> tuple[Tensor, Tensor]:
    centre = features.mean(0) * with_bias
    # One scale for all, so that a feature that is nearly constant here does not get a huge weight.
    scale = (features - centre).square().mean().sqrt().clamp_min(1e-12)
    scaled = (features - centre) / scale
    weight = torch.zeros(class_count, features.shape[1], requires_grad=True)
    bias = torch.zeros(class_count, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=_FITTING_STEPS, line_search_fn="strong_wolfe")
    penalty = _PENALTY * features.shape[1] / len(labels)

    def loss() -> Tensor:
        optimiser.zero_grad()
        scores = functional.linear(scaled, weight, bias * with_bias)
        total = functional.cross_entropy(scores, labels, label_smoothing=_SMOOTHING) + penalty * weight.square().sum()
        total.backward()
        return total.detach()

    optimiser.step(loss)
    unscaled = weight.detach() / scale
    return unscaled, bias.detach() - unscaled @ centre
