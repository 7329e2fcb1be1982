"""Fresh batch-norm statistics for a network whose layers have changed."""

import torch
from torch import nn

from effbench_methods.training.loop import Trainer


def reestimate_norms(network: nn.Module, trainer: Trainer, images: int = 2048) -> None:
    """Replace every running mean and variance by a plain average over training images. No weight changes.

    The images are augmented, since the weights expect those statistics. Black borders shift them enough to cost points.
    """
    norms = {norm: norm.momentum for norm in network.modules() if isinstance(norm, nn.BatchNorm2d)}
    with trainer.hardware.holding(network), trainer.hardware.autocast(), torch.no_grad():
        network.eval()  # Dropout would inflate the variances.
        for norm in norms:
            norm.train().reset_running_stats()
            norm.momentum = None
        for batch in trainer.batches.as_trained(images) if norms else ():
            network(batch)
        for norm, momentum in norms.items():
            norm.momentum = momentum
