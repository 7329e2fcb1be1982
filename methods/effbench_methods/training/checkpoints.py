"""The state of a training after its last finished epoch."""

import logging
from pathlib import Path

import torch
from torch import nn

FORMAT_VERSION = 1
History = list[dict[str, float]]  # An entry for each finished epoch.


def save(path: Path, network: nn.Module, optimiser: torch.optim.Optimizer, history: History) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    state = {"network": network.state_dict(), "optimiser": optimiser.state_dict(), "history": history}
    # Given a path, torch would report a full disk as an internal error.
    with partial.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION, **state}, file)
    partial.replace(path)


def restore(path: Path, network: nn.Module, optimiser: torch.optim.Optimizer) -> History:
    """Load the checkpoint, if there is a sound one."""
    if not path.exists():
        return []
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # Damaged pickles raise errors of any type.
        logging.getLogger("effbench").warning("%s is damaged, so this training starts again.", path)
        return []
    network.load_state_dict(state["network"])
    optimiser.load_state_dict(state["optimiser"])
    history: History = state["history"]
    return history
