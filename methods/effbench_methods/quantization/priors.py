"""What a trained network remembers of its images: losses that are low when a batch looks like them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from effbench_methods.errors import MethodError

Prior = Callable[[Tensor], Tensor]  # Of the images that the network has just seen.

_DENSITY_POINTS = 10
_MOST_PATCHES = 64  # Memory grows with their square.
_BANDWIDTH = 0.1
# The wanted root mean square difference of neighbouring pixels. Unlike a total variation, it suits any image size.
_NEIGHBOUR_DIFFERENCE = 0.3


class _Moments(torch.autograd.Function):
    """Each channel's mean and biased variance, in one pass each way."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        unused = torch.zeros(2, x.shape[1], device=x.device)  # Float32 buffers get float32 results from bfloat16.
        mean, variance = torch.batch_norm_update_stats(x, unused[0], unused[1], 0.0)
        context.save_for_backward(x, mean)
        return mean, variance

    @staticmethod
    def backward(context: Any, mean_gradient: Tensor, variance_gradient: Tensor) -> Tensor:
        x, mean = context.saved_tensors
        count = x.numel() / len(mean)
        slope = 2 * variance_gradient / count
        offset = mean_gradient / count - slope * mean
        return torch.addcmul(offset.to(x.dtype).view(-1, 1, 1), x, slope.to(x.dtype).view(-1, 1, 1))


def statistics_loss(x: Tensor, norm: Any, standardised: bool) -> Tensor:
    """MSE(mean, running mean) + MSE(variance, running variance), as in ZeroQ (Cai et al., 2020).

    Standardised, it is the same on the norm's own scale, so that no layer counts for more by having larger values.
    """
    mean, variance = _Moments.apply(x)
    if not standardised:
        return functional.mse_loss(mean, norm.running_mean) + functional.mse_loss(variance, norm.running_var)
    spread = (norm.running_var + norm.eps).sqrt()
    errors: Tensor = ((mean - norm.running_mean) / spread).square() + (
        (variance + norm.eps).sqrt() / spread - 1
    ).square()
    return errors.mean()


def patch_entropy(attended: Tensor, heads: int) -> Tensor:
    """The entropy of the cosine similarities between an image's patches, as in PSAQ-ViT (Li et al., 2022)."""
    tokens = attended.flatten(1, -2)[:, 1:]
    tokens = tokens[:, :: -(-tokens.shape[1] // _MOST_PATCHES)]
    patches = functional.normalize(tokens.float().unflatten(2, (heads, -1)).mean(2), dim=2)
    similarities = (patches @ patches.mT).float().flatten(1)
    points = torch.linspace(-1, 1, _DENSITY_POINTS, device=attended.device)
    kernels = ((similarities[:, :, None] - points) / _BANDWIDTH).square().mul(-0.5).exp()
    density = kernels.mean(1) / (_BANDWIDTH * (2 * torch.pi) ** 0.5) + 1e-6
    return torch.trapezoid(-density * density.log(), points).mean()


def norms_of(network: nn.Module) -> list[nn.BatchNorm2d]:
    return [module for module in network.modules() if isinstance(module, nn.BatchNorm2d) and module.track_running_stats]


def require_prior(network: nn.Module) -> None:
    if not norms_of(network) and not _attentions(network):
        raise MethodError(
            "Images are synthesised from batch-norm statistics or from a vision transformer's attention, and this "
            'network has neither. Calibrate it with images = "real" or images = "noise".'
        )


@contextmanager
def listening(network: nn.Module, standardised: bool) -> Iterator[Prior]:
    terms: list[Tensor] = []
    norms = norms_of(network)

    def prior(images: Tensor) -> Tensor:
        stacked = torch.stack(terms)
        terms.clear()
        if norms:
            return stacked.mean()
        roughness = (images.diff(dim=2).square().mean() + images.diff(dim=3).square().mean()).div(2).sqrt()
        return (roughness - _NEIGHBOUR_DIFFERENCE).abs() * len(stacked) - stacked.sum()

    with ExitStack() as hooks:
        for norm in norms:
            hook = norm.register_forward_pre_hook(lambda m, x: terms.append(statistics_loss(x[0], m, standardised)))
            hooks.enter_context(hook)
        for attention in [] if norms else _attentions(network):
            hooks.enter_context(_on_attended(attention, lambda x, heads: terms.append(patch_entropy(x, heads))))
        yield prior


def _on_attended(attention: Any, listen: Callable[[Tensor, int], None]) -> Any:
    """Before the projection, or after it where that is no module call, as in torch's and torchvision's attention."""
    heads = attention.num_heads
    if isinstance(attention, nn.MultiheadAttention):
        batch = 0 if attention.batch_first else 1
        return attention.register_forward_hook(lambda _, __, y: listen(y[0].movedim(batch, 0), heads))
    if type(attention).__module__.startswith("torchvision."):
        return attention.register_forward_hook(lambda _, __, y: listen(y, heads))
    return attention.proj.register_forward_pre_hook(lambda _, x: listen(x[0], heads))


def _attentions(network: nn.Module) -> list[Any]:
    with_heads = (module for module in network.modules() if hasattr(module, "num_heads"))
    return [
        m for m in with_heads if isinstance(m, nn.MultiheadAttention) or isinstance(getattr(m, "proj", 0), nn.Linear)
    ]
