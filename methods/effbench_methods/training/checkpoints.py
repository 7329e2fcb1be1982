"""The state of a training after its last finished epoch."""

import logging
from pathlib import Path

import torch
from torch import nn

FORMAT_VERSION = 1
History = list[dict[str, float]]  # An entry for each finished epoch.


def save(path: Path, network: nn.Module, optimisers: list[torch.optim.Optimizer], history: History) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    state = {"network": network.state_dict(), "optimisers": [each.state_dict() for each in optimisers]}
    # Given a path, torch would report a full disk as an internal error.
    with partial.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION, "history": history, **state}, file)
    partial.replace(path)


def restore(path: Path, network: nn.Module, optimisers: list[torch.optim.Optimizer]) -> History | None:
    """Load the checkpoint, if there is a sound one."""
    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # Damaged pickles raise errors of any type.
        logging.getLogger("effbench").warning("%s is damaged, so this training starts again.", path)
        return None
    network.load_state_dict(state["network"])
    for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
        optimiser.load_state_dict(saved)
    history: History = state["history"]
    return history
